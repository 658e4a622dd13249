"""The presets of runs in which the RBM is the result. See `presets.py` for their form."""

import math

from dbnrun.config.presets import Preset, PresetValues, limit_updates

UPDATES_PER_EPOCH = 25  # in equilibrium, where each epoch has new chains
_MULTIPLY_BUDGET = 2e11  # weights × rows, over all updates


def _get_layers(values: PresetValues) -> list[int]:
    row_count, input_count = values.data.effective_row_count, values.data.input_count
    is_large = row_count >= 10_000 and input_count >= 100
    return [64 if row_count < 1000 else 256 if is_large else 128]


def _get_max_epochs(values: PresetValues) -> int:
    """Training grows with the square root of the data's size, up to a fixed amount of work."""
    data = values.data
    epoch_cost = data.input_count * values["layers"][0] * values["pretrain.batch_size"]
    limit = min(80, _MULTIPLY_BUDGET / (UPDATES_PER_EPOCH * epoch_cost))
    size = data.effective_row_count * data.independent_input_count
    requested = max(20, min(3 * data.independent_input_count, math.sqrt(size) / 8))
    return round(max(10, min(limit, requested)))


def _get_l1(values: PresetValues) -> float:
    """A third of the sampling error of a gradient, or less where there are few inputs."""
    data = values.data
    factor = min(1.0, data.independent_input_count / 100)
    return float(f"{0.17 * factor / math.sqrt(data.effective_row_count):.2g}")


# Only the first RBM is scored, so a stack would be neither measured nor checked.
SINGLE_RBM: Preset = {"layers": _get_layers}
EQUILIBRIUM: Preset = {
    "pretrain.equilibrium": True,
    "pretrain.optimiser": "momentum",
    "pretrain.learning_rate": 3e-3,
    "pretrain.init": 0.05,
    "pretrain.gibbs_steps": 1,
    "pretrain.persistent": True,
    "pretrain.l1": _get_l1,
    "pretrain.l2": 0.0,
    "pretrain.batch_size": 256,
    "pretrain.max_epochs": _get_max_epochs,
    "pretrain.patience": lambda v: max(15, v["pretrain.max_epochs"] // 4),
}
MOSTLY_MISSING: Preset = {
    "layers": [100],
    "pretrain.missing": "omit",
    "pretrain.monitor": "reconstruction",
    "pretrain.persistent": False,
    "pretrain.gibbs_steps": 1,
    "pretrain.learning_rate": 3e-3,
    "pretrain.l1": 0.0,
    "pretrain.l2": lambda v: float(f"{min(0.1, 2 / v.data.effective_row_count):.1g}"),
    "pretrain.batch_size": 128,
    **limit_updates("pretrain", 2000, 10, 300),
}
