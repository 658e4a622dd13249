"""The article's tables and figures, from one run of each of its experiments."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dbnrun.backend.numpy.elementwise import sigmoid
from dbnrun.config.stage_names import FINETUNE
from dbnrun.nn.activations import SIGMOID
from dbnrun.nn.layers import Dense
from dbnrun.nn.network import Network
from dbnrun.reporting import curves, images
from dbnrun.runs import serialization
from dbnrun.runs.history import read_history
from dbnrun.studies.study import Study, get_accuracy
from dbnrun.sweep.compare import Run


class PublishedResult(NamedTuple):
    title: str
    wins: str = ""
    accuracy: str = ""
    error: str = ""
    epochs: str = ""
    seconds: str = ""


NETS = {
    "shallow": PublishedResult("shallow", "231", "74.03", "1.3935", "", "35"),
    "deep": PublishedResult("deep", "about 3", "about 1", "3.2571 (training)", "2000", "4300"),
    "deep-control": PublishedResult("control"),
    "dbn": PublishedResult("pre-trained deep", "267", "85.57", "1.4016", "17", "36"),
}
_RBM_SECONDS = (1274, 2095, 1300)
_EXAMPLE_WEIGHTS = (1.0, -2.0, -2.0, -2.0, 1.0)
_EXAMPLE_OUTPUTS = (
    0.731058578630005,
    0.188143725087062,
    0.407022630083087,
    0.307029145835665,
    0.576159944190332,
)


def _train_runs(study: Study, names: Sequence[str]) -> dict[str, Run]:
    slowest_first = sorted(names, key=lambda name: name != "dbn")
    runs = study.train_runs({name: (f"paper/{name}", {}) for name in slowest_first})
    return {name: runs[name] for name in names}


def _write_results(study: Study, runs: dict[str, Run]) -> str:
    rows: list[list[object]] = []
    for name, published in NETS.items():
        run = runs[name]
        test, stage = run.metrics["test"], run.manifest.stages[FINETUNE]
        if published.wins:
            rows.append([published.title, "article", *published[1:], ""])
        scores = [test["correct"], f"{get_accuracy(run):.2f}", f"{test['cross_entropy']:.4f}"]
        costs = [stage.epochs, f"{stage.seconds:.2f}", stage.stopped_by]
        rows.append([published.title, "dbnrun", *scores, *costs])
    header = ["net", "source", "wins of 312", "accuracy %", "error", "epochs", "seconds"]
    return (
        "## Test results\n\nThe control is the deep net with the fine-tuning settings and no "
        "pre-training. Epochs and seconds are those of backpropagation.\n\n"
        + study.write_table("table", [*header, "stopped by"], rows)
    )


def _write_fonts(study: Study, runs: dict[str, Run]) -> str:
    by_net = {NETS[name].title: runs[name].metrics["test"]["by_font"] for name in NETS}
    fonts = list(by_net["shallow"])
    rows = [
        [net, *(f"{100 * s[font]['accuracy']:.1f}" for font in fonts)] for net, s in by_net.items()
    ]
    return (
        "## Test accuracy by font, %\n\nDejaVu Sans Condensed is not in the training set. "
        "Validation and test share their glyphs, so the test score is not independent of early "
        "stopping.\n\n" + study.write_table("fonts", ["net", *fonts], rows)
    )


def _write_rbms(study: Study, runs: dict[str, Run]) -> str:
    run, rows = runs["dbn"], []
    history = read_history(run.directory)
    for name, published in zip(run.manifest.list_finished_rbms(), _RBM_SECONDS, strict=False):
        stage, last = run.manifest.stages[name], history[name][-1]
        shape = "–".join(map(str, serialization.load_rbm(run.directory, name).weights.shape))
        errors = [f"{last.train_loss:.1f}", f"{last.validation_loss:.1f}"]
        seconds = [f"{stage.seconds:.1f}", published]
        rows.append([shape, stage.epochs, stage.stopped_by, *errors, *seconds])
    header = ["RBM", "epochs", "stopped by", "training Hamming error", "validation Hamming error"]
    return "## The three RBMs\n\n" + study.write_table(
        "rbms", [*header, "seconds", "article's seconds"], rows
    )


def compute_worked_example() -> tuple[list[float], list[float]]:
    """Return the outputs and dE/dw of five chained sigmoid neurons, for x = 1, E = ½(y − ½)²."""
    network = Network([Dense(np.array([[w]]), np.zeros(1), SIGMOID) for w in _EXAMPLE_WEIGHTS])
    trace, z = network.forward(np.ones((1, 1)))
    inputs, y = [saved.inputs for saved in trace], sigmoid(z)
    deltas = network.backward(trace, (y - 0.5) * y * (1 - y))
    gradients = [(below.T @ delta).item() for below, delta in zip(inputs, deltas, strict=True)]
    return [output.item() for output in [*inputs[1:], y]], gradients


def _write_example(study: Study, _: dict[str, Run]) -> str:
    columns = zip(_EXAMPLE_WEIGHTS, _EXAMPLE_OUTPUTS, *compute_worked_example(), strict=True)
    rows = [
        [number, f"{weight:g}", published, f"{output:.15f}", f"{gradient:.6e}"]
        for number, (weight, published, output, gradient) in enumerate(columns, 1)
    ]
    header = ["neuron", "weight", "article's output", "output", "dE/dw"]
    return (
        "## The worked example\n\nFive logistic neurons in a chain, with x = 1, t = 0.5 and "
        "E = ½(y − t)².\n\n" + study.write_table("example", header, rows)
    )


def _write_curves(study: Study, runs: dict[str, Run]) -> str:
    nets = {NETS[name].title: read_history(runs[name].directory)[FINETUNE] for name in NETS}
    rbms = {k: v for k, v in read_history(runs["dbn"].directory).items() if k != FINETUNE}
    curves.plot_compared_curves(study.directory / "curves.png", nets)
    curves.plot_learning_curves(study.directory / "rbm-curves.png", rbms)
    return "## Learning curves\n\n![The four nets](curves.png)\n\n![The RBMs](rbm-curves.png)\n"


def _write_filters(study: Study, runs: dict[str, Run]) -> str:
    inputs, rbms = serialization.load_stack(runs["dbn"].directory)
    images.plot_filters(study.directory / "filters.png", rbms[0].weights, inputs.schema)
    return "## The first RBM's filters\n\nWhite is positive.\n\n![Filters](filters.png)\n"


def _write_gradients(study: Study, runs: dict[str, Run]) -> str:
    by_name, rows = {}, []
    for name in ("vanishing", "exploding"):
        epochs = read_history(runs[name].directory)[FINETUNE]
        deviation = runs[name].config["finetune"]["init"]
        by_name[f"{name}: initial weights of deviation {deviation:g}"] = epochs
        changes = np.mean([epoch.weight_change for epoch in epochs], axis=0)
        rows.append([name, *(f"{change:.1e}" for change in changes)])
    curves.plot_weight_change(study.directory / "gradients.png", by_name)
    header = ["gradient", *(f"layer {n}" for n in range(1, len(rows[0]) - 1)), "output"]
    return (
        "## Weight change by layer\n\nThe mean absolute change in an epoch. Layer 1 is next to "
        "the input.\n\n![Weight change](gradients.png)\n\n"
        + study.write_table("gradients", header, rows)
    )


PARTS: dict[str, tuple[Callable[[Study, dict[str, Run]], str], Sequence[str]]] = {
    "table": (_write_results, list(NETS)),
    "fonts": (_write_fonts, list(NETS)),
    "rbms": (_write_rbms, ["dbn"]),
    "example": (_write_example, []),
    "curves": (_write_curves, list(NETS)),
    "filters": (_write_filters, ["dbn"]),
    "gradients": (_write_gradients, ["vanishing", "exploding"]),
}


def write_sections(study: Study, parts: Sequence[str]) -> dict[str, str]:
    """Return the Markdown of `parts`, after training only the runs that they need."""
    names = list(dict.fromkeys(name for part in parts for name in PARTS[part][1]))
    runs = _train_runs(study, names) if names else {}
    return {part: PARTS[part][0](study, runs) for part in parts}
