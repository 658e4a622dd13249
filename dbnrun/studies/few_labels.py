"""The effect of unlabelled examples: in pre-training, in fine-tuning, and in both."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from dbnrun.reporting.images import plot_contact_sheet
from dbnrun.runs.serialization import load_model
from dbnrun.studies.study import Overrides, Study, compute_mean_accuracy, get_accuracy
from dbnrun.sweep.compare import Run

SUPERVISED, PRETRAINED, SELF_TRAINING, BOTH = (
    "labels alone",
    "pre-training",
    "self-training",
    "both",
)

_CAPTCHA_CONFIG, _SHOWN_CAPTCHAS = "letters/whole-captcha", 6
_CAPTCHA_SETTINGS: Overrides = {  # half of default's width, at which a run takes a few minutes
    "layers": [{"conv": 8, "kernel": 5}, {"conv": 16}, {"conv": 32, "pool": [2, 1]}, 64],
    "finetune.batch_size": 64,
}

TableCells = Mapping[tuple[str, str], tuple[str, Overrides]]
"""The config and overrides for each row and column of a table."""


def train_label_draws(
    study: Study, cells: TableCells, draw_count: int
) -> dict[tuple[str, str], list[Run]]:
    """Return, for each of `cells`, one run for each draw of the labels."""
    requested = {
        (key, draw): (config, {"data.split_seed": draw, **overrides})
        for key, (config, overrides) in cells.items()
        for draw in range(draw_count)
    }
    runs = study.train_runs(requested)
    return {key: [runs[key, draw] for draw in range(draw_count)] for key in cells}


def format_cell(runs: Sequence[Run]) -> str:
    seconds = fmean(run.seconds for run in runs)
    return (
        f"{compute_mean_accuracy(runs).value:.2f} ({min(map(get_accuracy, runs)):.2f}) in "
        f"{seconds:.0f} s"
    )


def _format_page(study: Study, title: str, groups: Mapping[tuple[str, str], Sequence[Run]]) -> str:
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*groups, strict=True))
    table = [
        [r, *(format_cell(groups[r, c]) if (r, c) in groups else "" for c in columns)] for r in rows
    ]
    draw_count = len(next(iter(groups.values())))
    return (
        f"# {title}\n\nTest accuracy in per cent: the mean of {draw_count} draws of the labels, "
        f"with the worst in brackets.\n\n{study.write_table('labels', ['labels', *columns], table)}"
    )


def _build_overrides(count: int, epochs: int, **finetune: float) -> Overrides:
    settings = {f"finetune.{name}": value for name, value in finetune.items()}
    return {"data.labels": count, "finetune.max_epochs": epochs, **settings}


def report_mnist_labels(study: Study) -> str:
    """Fewer labels need more epochs, and a lower pretrained_rate_factor."""
    cells = {}
    for config, suffix, epochs, factors in [
        ("mnist/labels", "", (100, 60, 30), (0, 0.02, 0.1)),
        ("mnist/labels-augmented", ", augmented", (600, 250, 40), (0.01, 0.05, 0.1)),
    ]:
        for count, epoch_count, factor in zip((100, 1000, 10_000), epochs, factors, strict=True):
            overrides = _build_overrides(count, epoch_count, pretrained_rate_factor=factor)
            cells[f"{count:,}", SUPERVISED + suffix] = f"{config}-control", overrides
            cells[f"{count:,}", PRETRAINED + suffix] = config, overrides
    return _format_page(
        study,
        "MNIST with few labels",
        train_label_draws(study, cells, study.size.reduced_seed_count),
    )


def report_mnist_pool(study: Study) -> str:
    cells: TableCells = {
        ("100", SELF_TRAINING): ("mnist/pool", {"pretrain": None}),
        ("100", BOTH): ("mnist/pool", {}),
        ("100", f"{BOTH}, balanced"): ("mnist/pool-balanced", {}),
        ("100", f"{BOTH}, augmented"): ("mnist/pool-augmented", {}),
        ("100", "convolutional"): ("mnist/pool-convolutional", {}),
        ("1,000", BOTH): ("mnist/pool", _build_overrides(1000, 24, learning_rate=5e-3)),
    }
    return _format_page(
        study,
        "MNIST with self-training",
        train_label_draws(study, cells, study.size.label_draw_count),
    )


def report_default(study: Study) -> str:
    overrides: Overrides = {"data.mnist": {}, "data.labels": 100}
    groups = train_label_draws(
        study, {("100", "default"): ("default", overrides)}, study.size.label_draw_count
    )
    return _format_page(study, "The untouched `default` config on MNIST", groups)


def report_captcha(study: Study) -> str:
    """Every method takes as many updates as one pass over the 100,000 captchas."""
    cells = dict[tuple[str, str], tuple[str, Overrides]]()
    for count in (1000, 10_000):
        supervised = {**_build_overrides(count, 100_000 // count), "finetune.unlabelled": None}
        self_training = _build_overrides(count, 1)
        methods: dict[str, Overrides] = {
            SUPERVISED: {**supervised, "pretrain": None},
            PRETRAINED: supervised,
            SELF_TRAINING: {**self_training, "pretrain": None},
            BOTH: self_training,
        }
        for name, overrides in methods.items():
            cells[f"{count:,}", name] = _CAPTCHA_CONFIG, {**overrides, **_CAPTCHA_SETTINGS}
    groups = train_label_draws(study, cells, 1)
    model = load_model(groups["10,000", BOTH][0].directory)
    test = model.read_data(study.get_test_file(_CAPTCHA_CONFIG, {}))
    shown = test.x[:_SHOWN_CAPTCHAS]
    captions = [[f"read as {text}"] for text in model.predict(shown).tolist()]
    plot_contact_sheet(study.directory / "captcha.png", shown, model.encoder.schema, captions)
    page = _format_page(study, "Whole captchas", groups)
    return f"{page}\n![The first test captchas, and how they were read](captcha.png)\n"
