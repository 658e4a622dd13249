"""The presets, which give a value to each setting that a config leaves to the data.

A preset maps dotted keys to values, or to functions of the `DataProfile` and of other preset
values. None reads the user's settings, so overriding one setting cannot change another.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Preset = Mapping[str, Any]


@dataclass(frozen=True)
class DataProfile:
    """The properties of the data on which presets depend."""

    pretraining_row_count: int  # labelled or not
    finetuning_row_count: int
    validation_row_count: int
    input_count: int
    class_sizes: Sequence[int] = ()
    image_shape: Sequence[int] = ()  # height, width and channels
    max_label_length: int = 0
    missing_fraction: float = 0.0  # of the cells
    independent_input_count: int = 0  # a number's bins count once
    effective_row_count: float = 0.0  # the sum of the pre-training rows' weights


class PresetValues:
    """The values of `presets` for the profile `data`. Later presets override earlier ones."""

    def __init__(self, presets: Sequence[Preset], data: DataProfile) -> None:
        self._rules, self.data = {key: rule for p in presets for key, rule in p.items()}, data

    def __getitem__(self, key: str) -> Any:
        return rule(self) if callable(rule := self._rules[key]) else rule

    def get_row_count(self, stage: str) -> int:
        data = self.data
        return data.pretraining_row_count if stage == "pretrain" else data.finetuning_row_count


def count_epochs(update_count: int, batch_size: int, row_count: int, low: int, high: int) -> int:
    """Return the number of epochs, from `low` to `high`, that is closest to `update_count`."""
    return max(low, min(high, round(update_count * min(batch_size, row_count) / row_count)))


def limit_updates(stage: str, update_count: int, low: int, high: int) -> Preset:
    def get_max_epochs(values: PresetValues) -> int:
        batch_size, row_count = values[f"{stage}.batch_size"], values.get_row_count(stage)
        return count_epochs(update_count, batch_size, row_count, low, high)

    return {f"{stage}.max_epochs": get_max_epochs}


def _scale_batch_size(stage: str, batch_count: int = 64, low: int = 16) -> Preset:
    return {
        f"{stage}.batch_size": lambda v: max(low, min(128, v.get_row_count(stage) // batch_count))
    }


def keep_best_from(min_validation_rows: int) -> Callable[[PresetValues], str]:
    """With fewer validation rows, the best epoch would be selected by chance."""
    return lambda v: "best" if v.data.validation_row_count >= min_validation_rows else "last"


def _get_patience(values: PresetValues) -> int | None:
    keeps_best = values["finetune.keep"] == "best"
    return max(10, int(values["finetune.max_epochs"]) // 3) if keeps_best else None


def _get_label_smoothing(values: PresetValues) -> float:
    """Calibration undoes the smoothing of many balanced classes, but not a rare class's gain."""
    sizes = values.data.class_sizes
    is_balanced = len(sizes) >= 5 and max(sizes) < 3 * min(sizes)
    return 0.05 if is_balanced and values.data.validation_row_count >= 500 else 0.0


def _get_table_weight_decay(values: PresetValues) -> float:
    """It is proportional to the inputs per bit in the labels, and yields to the group lasso."""
    data = values.data
    label_bits = data.finetuning_row_count * math.log2(max(2, len(data.class_sizes)))
    decay = min(1e-3, 3e-3 * data.input_count / label_bits)
    return float(f"{decay * (1 - _get_sparsity(values)):.1g}")


def _get_sparsity(values: PresetValues) -> float:
    """Return 0 for up to 10 columns, of which most are relevant, and 1 from 30."""
    return min(1.0, max(0.0, (values.data.independent_input_count - 10) / 20))


def _get_group_lasso(values: PresetValues) -> float:
    """It is proportional to the sampling error of a gradient."""
    return float(f"{0.4 * _get_sparsity(values) / math.sqrt(values.data.finetuning_row_count):.2g}")


BASE: Preset = {
    "layers": [800, 500],
    "pretrain.max_layers": None,
    "pretrain.equilibrium": False,
    "pretrain.missing": "sample",
    "pretrain.optimiser": "adam",
    "pretrain.init": 0.01,
    "pretrain.patience": None,
    "pretrain.learning_rate": 2e-3,
    "pretrain.gibbs_steps": 1,
    "pretrain.persistent": False,
    "pretrain.sample_visible": True,
    "pretrain.augment": None,
    "pretrain.l1": 0.0,
    "pretrain.l2": 1e-4,
    "pretrain.monitor": "reconstruction",
    **_scale_batch_size("pretrain"),
    **limit_updates("pretrain", 4000, 5, 50),
    "finetune.learning_rate": 3e-3,
    "finetune.augment": None,
    "finetune.unlabelled.adversarial": 0.45,
    "finetune.dropout": 0.2,
    "finetune.input_dropout": 0.3,
    "finetune.drop_to": "zero",
    "finetune.l2": 0.0,
    "finetune.group_lasso": 0.0,
    "finetune.label_smoothing": _get_label_smoothing,
    "finetune.keep": keep_best_from(20),
    "finetune.patience": _get_patience,
    **_scale_batch_size("finetune"),
    **limit_updates("finetune", 9000, 10, 150),
}
# Mean-field visible units give good image features, but would teach a table wrong imputations.
IMAGE: Preset = {"pretrain.sample_visible": False}
TABLE: Preset = {
    "layers": lambda v: [256, 128] if v.data.finetuning_row_count < 2000 else [512, 256],
    "finetune.dropout": lambda v: 0.2 if v.data.class_sizes else 0.05,
    "finetune.input_dropout": 0.0,
    "finetune.l2": _get_table_weight_decay,
    **limit_updates("finetune", 9000, 20, 100),
}
# On a table a second RBM finds no further structure, and the first converges quickly.
LABELLED_TABLE: Preset = {
    "pretrain.max_layers": 1,
    **limit_updates("pretrain", 1000, 2, 20),
    "finetune.group_lasso": _get_group_lasso,
}
# From many rows, two classes are learnt in few epochs, and later ones overfit.
LARGE_BINARY_TABLE: Preset = {
    "finetune.learning_rate": 5e-3,
    "finetune.batch_size": 256,
    **limit_updates("pretrain", 250, 1, 2),
    **limit_updates("finetune", 2500, 10, 100),
}
# Where every row has a label, pre-training only initialises fine-tuning.
FULLY_LABELLED: Preset = {"finetune.drop_to": "usual", **limit_updates("pretrain", 900, 2, 50)}
# Many labels need less dropout, so fewer and larger batches reach the same accuracy.
MANY_LABELS: Preset = {
    "finetune.learning_rate": 2e-3,
    "finetune.batch_size": 256,
    "finetune.dropout": 0.1,
    "finetune.input_dropout": 0.2,
    **limit_updates("finetune", 3600, 10, 150),
}
# Self-training, in which an epoch is a pass over the unlabelled rows too.
FEW_LABELS: Preset = {
    "finetune.keep": keep_best_from(500),
    "finetune.patience": None,
    **limit_updates("finetune", 5000, 3, 50),
}
# A pre-trained model's features are almost linearly separable, so the network stays shallow.
ENCODED: Preset = {
    "layers": [512],
    **limit_updates("finetune", 9000, 10, 50),
    "finetune.drop_to": "zero",
    "finetune.keep": keep_best_from(500),
}
# Without labels, contrastive divergence aims at a good likelihood too.
DENSITY: Preset = {
    "pretrain.sample_visible": True,
    "pretrain.persistent": True,
    "pretrain.monitor": "likelihood",
}
# Persistent chains do not mix between the sharp modes of a table.
TABLE_DENSITY: Preset = {
    **DENSITY,
    "layers": lambda v: [128 if v.data.pretraining_row_count < 1000 else 256],
    "pretrain.persistent": False,
    "pretrain.learning_rate": 1e-2,
    "pretrain.gibbs_steps": 3,
    "pretrain.l1": lambda v: float(f"{min(1e-3, 0.8 / v.data.pretraining_row_count):.1g}"),
    "pretrain.l2": 0.0,
    **_scale_batch_size("pretrain", batch_count=8, low=32),
    **limit_updates("pretrain", 3000, 3, 300),
}
# A network that models all of its inputs does not overfit as a classifier does.
AUTOENCODER: Preset = {
    "pretrain.max_layers": None,
    "finetune.drop_to": "zero",
    **{
        f"finetune.{key}": 0.0
        for key in ("dropout", "input_dropout", "label_smoothing", "l2", "group_lasso")
    },
}
# Its samples keep improving long after its validation loss has stopped.
GENERATIVE: Preset = {**AUTOENCODER, "finetune.keep": "last"}
