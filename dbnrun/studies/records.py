"""Our best recipes beside the published records, each with a control that has no pre-training."""

from collections.abc import Sequence
from statistics import fmean

from dbnrun.runs import serialization
from dbnrun.studies.study import Overrides, Study, compute_mean_accuracy, get_accuracy
from dbnrun.sweep.compare import Run
from dbnrun.sweep.intervals import MeanEstimate

RECIPES = {"pre-trained": "", "control": "-control"}  # config name suffixes
_NEW_FONTS = ["OpenSans-Regular", "Caladea-Regular"]


def _format_seconds(runs: Sequence[Run]) -> str:
    return f"{fmean(run.seconds for run in runs):.0f}"


def report_letters(study: Study) -> str:
    runs = study.train_runs(
        {
            (recipe, seed): (f"letters/best{suffix}", {"seed": seed})
            for recipe, suffix in RECIPES.items()
            for seed in range(study.size.seed_count)
        }
    )
    new_fonts: Overrides = {"data.generate.test": {"fonts": _NEW_FONTS, "noise": [0.05, 0.1, 0.15]}}
    files = [
        study.get_test_file("letters/best", {"seed": s, **new_fonts})
        for s in range(study.size.seed_count)
    ]
    rows = [["the article, on its own data", "85.57", "", "", "", "4705"]]
    for recipe in RECIPES:
        group = [runs[recipe, seed] for seed in range(study.size.seed_count)]
        unseen_font = [run.metrics["test"]["by_font"]["DejaVuSansCondensed"] for run in group]
        scores = [
            serialization.load_model(run.directory).evaluate(file)["by_font"]
            for run, file in zip(group, files, strict=True)
        ]
        font_scores = [unseen_font, *([score[font] for score in scores] for font in _NEW_FONTS)]
        means = [
            MeanEstimate.from_values([100 * entry["accuracy"] for entry in font])
            for font in font_scores
        ]
        cells = [f"{compute_mean_accuracy(group):.2f}", *(f"{mean:.1f}" for mean in means)]
        rows.append([recipe, *cells, _format_seconds(group)])
    header = ["recipe", "test", "DejaVu alone", "Open Sans", "Caladea", "seconds"]
    return (
        f"# The best recipe on the article's letters\n\nAccuracy in per cent over "
        f"{study.size.seed_count} seeds, ± its 95% interval. Open Sans and Caladea played no part "
        "in "
        "tuning.\n\n" + study.write_table("letters", header, rows)
    )


def report_mnist(study: Study) -> str:
    configs = {
        "dropout": "no augmentation, dropout",
        "best": "no augmentation, adversarial",
        "augmented": "augmented",
    }
    runs = study.train_runs(
        {(r, c): (f"mnist/{c}{suffix}", {}) for r, suffix in RECIPES.items() for c in configs}
    )
    rows = [["record", "0.92 (DBN); 0.79 (DBM)", "", ""]]
    for recipe in RECIPES:
        recipe_runs = (runs[recipe, config] for config in configs)
        rows.append(
            [
                recipe,
                *(f"{100 - get_accuracy(run):.2f} in {run.seconds:.0f} s" for run in recipe_runs),
            ]
        )
    return "# MNIST test error, %\n\nOne run each.\n\n" + study.write_table(
        "mnist", ["recipe", *configs.values()], rows
    )
