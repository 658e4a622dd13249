"""Labels that `dbnrun suggest` chose, against as many drawn at random."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dbnrun.arrays import Array, RowView
from dbnrun.data.splits import compute_digest
from dbnrun.io import files
from dbnrun.runs.serialization import load_model
from dbnrun.studies.few_labels import format_cell, train_label_draws
from dbnrun.studies.study import Overrides, Study, compute_mean_accuracy
from dbnrun.sweep.compare import Run

CASES: dict[str, tuple[str, Overrides, int]] = {
    "MNIST": ("mnist/pool", {"finetune.max_epochs": 8}, 30),
    "captcha": ("letters/captcha-pool", {}, 260),
}


def report_suggestions(study: Study) -> str:
    rows, seeds = [], range(study.size.reduced_seed_count)
    for name, (config, overrides, count) in CASES.items():
        cells = {(name, ""): (config, {**overrides, "data.labels": count})}
        (random,) = train_label_draws(study, cells, len(seeds)).values()
        (stack,) = study.train_directories({name: (config, {})}, finetune=False).values()
        test = study.get_test_file(config, {})
        model, pool = load_model(stack), test.with_name("train.npz")
        settings = {
            **overrides,
            "pretrained": str(stack),
            "data.labels": None,
            "data.test": str(test),
        }
        suggested = _train_on_selections(
            study, config, settings, pool, [model.suggest(pool, count, s) for s in seeds]
        )
        errors = (100 - compute_mean_accuracy(suggested).value) / (
            100 - compute_mean_accuracy(random).value
        )
        rows.append([name, count, format_cell(random), format_cell(suggested), f"{errors:.2f}"])
    header = ["data", "labels", "random", "suggested", "errors ÷ random's"]
    return (
        f"# Suggested labels\n\nTest accuracy in per cent: the mean of {len(seeds)} draws, with "
        "the worst in brackets. Suggestions come from pre-training alone. The random labels hold "
        f"every class in its share.\n\n{study.write_table('suggest', header, rows)}"
    )


def _train_on_selections(
    study: Study, config: str, overrides: Overrides, pool: Path, selections: Sequence[Array]
) -> list[Run]:
    """Return one run for each of the `selections` of rows that keep their labels."""
    with np.load(pool) as arrays:
        x, y = arrays["x"], arrays["y"]
    requested = {}
    for number, rows in enumerate(selections):
        path = (
            study.directory
            / f"labels-{compute_digest(RowView.from_array(rows[:, None]), [pool.parent.name])}.npz"
        )
        files.write_arrays(path, {"x": x, "y": np.where(np.isin(np.arange(len(y)), rows), y, "")})
        requested[number] = config, {**overrides, "data.train": str(path)}
    return list(study.train_runs(requested).values())
