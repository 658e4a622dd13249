"""The generative belief net on MNIST: as a classifier, and as a source of digits."""

import numpy as np

from dbnrun.io.image_grid import save_image_grid
from dbnrun.runs.serialization import load_model
from dbnrun.studies.study import Overrides, Study, get_accuracy

_CONFIG = "mnist/generative"
_CLASSIFIER_OVERRIDES: Overrides = {"layers": [500, 250], "finetune.max_epochs": 10}
_SAMPLES_PER_LABEL, _UNCONDITIONAL_SAMPLES, _GRID_COLUMNS = 30, 1000, 20


def report_belief_net(study: Study) -> str:
    runs = study.train_runs(
        {
            "pre-trained": (_CONFIG, {}),
            "control": (_CONFIG, {"pretrain": None}),
            "judge": ("mnist/dropout-control", _CLASSIFIER_OVERRIDES),
        }
    )
    classifier_run = runs.pop("judge")
    classifier, steps, rows = load_model(classifier_run.directory), study.size.chain_steps // 10, []
    for name, run in runs.items():
        model = load_model(run.directory)
        conditional = [
            model.sample(_SAMPLES_PER_LABEL, label, steps=steps) for label in model.classes
        ]
        is_correct = classifier.predict(np.concatenate(conditional)) == np.repeat(
            model.classes, _SAMPLES_PER_LABEL
        )
        unconditional = model.sample(_UNCONDITIONAL_SAMPLES, steps=steps)
        frequencies = (classifier.predict(unconditional)[:, None] == np.array(model.classes)).mean(
            axis=0
        )
        frequency_range = f"{frequencies.min():.1%} to {frequencies.max():.1%}"
        rows.append(
            [name, f"{100 - get_accuracy(run):.2f}", f"{is_correct.mean():.1%}", frequency_range]
        )
        rows[-1].append(f"{run.seconds:.0f}")
        images = np.concatenate(
            [
                *(samples[:_GRID_COLUMNS] for samples in conditional),
                unconditional[: 2 * _GRID_COLUMNS],
            ]
        )
        save_image_grid(study.directory / f"{name}.png", images, _GRID_COLUMNS)
    header = ["model", "test error %", "requested label", "each digit's frequency", "seconds"]
    return (
        f"# The generative belief net on MNIST\n\nA separately trained classifier, with "
        f"{get_accuracy(classifier_run):.1f}% accuracy, judges {_SAMPLES_PER_LABEL} samples of "
        f"each label and {_UNCONDITIONAL_SAMPLES:,} "
        f"free ones.\n\n{study.write_table('generative', header, rows)}\n"
        "![A row for each label, and two of free samples](pre-trained.png)\n"
    )
