"""Trainable parameters."""

from collections.abc import Mapping
from typing import NamedTuple

from dbnrun.arrays import Array

ArrayDict = Mapping[str, Array]
"""Parameter values, their gradients, or state, by the names that checkpoints store."""


class Parameter(NamedTuple):
    """A trainable array, and how the optimiser treats it."""

    value: Array  # at the start of training
    is_weight: bool = False  # only weights have weight decay, and count in the weight change
    learning_rate_factor: float = 1.0
    use_count: int = 1  # the positions of one row at which a shared weight is applied
