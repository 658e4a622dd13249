"""The presets of convolutional networks. See `presets.py` for their form."""

import math

from dbnrun.config.layers import (
    ConvolutionSettings,
    LayerSettings,
    compute_shapes,
    count_multiply_adds,
)
from dbnrun.config.presets import (
    IMAGE,
    Preset,
    PresetValues,
    count_epochs,
    keep_best_from,
    limit_updates,
)
from dbnrun.config.stages import AugmentSettings


def _get_image_layers(values: PresetValues) -> list[LayerSettings]:
    """Each block halves the image and doubles the filters, until about 4×4 positions remain."""
    height, width, channels = values.data.image_shape
    block_count = max(2, min(5, round(math.log2(math.sqrt(height * width) / 4))))
    first, kernel = (16, 5) if channels == 1 else (32, 3)
    blocks = [
        ConvolutionSettings(conv=min(128, first * 2**index), kernel=3 if index else kernel)
        for index in range(block_count)
    ]
    return [*blocks, 128]


def _get_text_layers(values: PresetValues) -> list[LayerSettings]:
    """The height is halved until 3 or 4 rows remain. The width is halved up to twice, while two
    frames remain for each character.
    """
    height, width = values.data.image_shape[:2]
    halvings = min(2, math.log2(width / (2 * max(1, values.data.max_label_length))))
    filter_counts, first_kernel = ([16, 32, 64, 64], 3) if height >= 40 else ([16, 32, 64], 5)
    blocks = [
        ConvolutionSettings(
            conv=count,
            kernel=3 if index else first_kernel,
            pool=2 if index + 1 <= halvings else [2, 1],
        )
        for index, count in enumerate(filter_counts)
    ]
    return [*blocks, 128]


def _limit_work(values: PresetValues, cost_per_row: float, max_updates: int) -> int:
    """Return the epochs that fit the budget, if a row costs `cost_per_row` forward passes."""
    data, batch_size = values.data, values["finetune.batch_size"]
    shapes = compute_shapes(values["layers"], data.image_shape, values["has_frames"])
    cost = cost_per_row * batch_size * count_multiply_adds(data.input_count, shapes)
    update_count = min(max_updates, round(values["multiply_add_budget"] / cost))
    return count_epochs(
        update_count, batch_size, data.finetuning_row_count, 1, values["epoch_limit"]
    )


def _get_image_augmentation(values: PresetValues) -> AugmentSettings | None:
    """A number to predict, such as an angle or a size, may not survive a transformation."""
    is_colour, side = values.data.image_shape[2] > 1, min(values.data.image_shape[:2])
    settings = AugmentSettings(
        shift=float(round(side / (8 if is_colour else 10))),
        rotation=10.0,
        scale=0.12,
        shear=0.15,
        cutout=0.3 * is_colour,
    )
    return settings if values.data.class_sizes else None


# The keys without a stage are not settings: they size the training.
CONVOLUTIONAL: Preset = {
    **IMAGE,
    "has_frames": False,
    "multiply_add_budget": 9e12,
    "epoch_limit": 150,
    "self_training_cost": 7,
    "layers": _get_image_layers,
    "pretrain.max_layers": 1,
    "pretrain.batch_size": 32,
    **limit_updates("pretrain", 150, 1, 20),
    "finetune.augment": _get_image_augmentation,
    "finetune.unlabelled.adversarial": 0.0,
    "finetune.batch_size": lambda v: max(16, min(64, v.data.finetuning_row_count // 16)),
    "finetune.dropout": 0.1,
    "finetune.input_dropout": 0.0,
    "finetune.l2": 1e-4,
    "finetune.keep": keep_best_from(500),
    "finetune.patience": None,
    "finetune.max_epochs": lambda v: _limit_work(v, 3, 6000),
}
CONVOLUTIONAL_FEW_LABELS: Preset = {
    "finetune.max_epochs": lambda v: _limit_work(v, v["self_training_cost"], 7000)
}
# Colour images vary more, so that a network overfits them sooner, above all with few labels.
COLOUR: Preset = {
    "finetune.dropout": 0.2,
    "finetune.l2": lambda v: float(f"{min(2e-2, 5 / v.data.finetuning_row_count):.1g}"),
}
TRANSCRIPTION: Preset = {
    "has_frames": True,
    "multiply_add_budget": 1.4e13,
    "self_training_cost": 6,
    "epoch_limit": 300,
    "layers": _get_text_layers,
    "finetune.augment": AugmentSettings(
        shift=1.5, rotation=2.0, scale=0.05, shear=0.1, elastic=0.5
    ),
    "finetune.batch_size": lambda v: max(16, min(32, v.data.finetuning_row_count // 16)),
    "finetune.learning_rate": 6e-3,
    "finetune.dropout": 0.0,
    "finetune.l2": lambda v: float(f"{min(2e-3, 2 / v.data.finetuning_row_count):.1g}"),
    "finetune.label_smoothing": 0.0,
}
