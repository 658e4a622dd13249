"""Learning-rate schedules, and the rate of the exponential moving average (EMA) of the weights."""

import math
from collections.abc import Callable

_WARMUP_FRACTION = 0.02


def compute_cosine_factor(progress: float) -> float:
    """Return the factor for linear warm-up and cosine decay, at `progress` from 0 to 1."""
    return min(1.0, progress / _WARMUP_FRACTION) * (1 + math.cos(math.pi * progress)) / 2


SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda _: 1.0,
    "cosine": compute_cosine_factor,
}
"""Each maps the completed fraction of training to a factor on the learning rate."""


def compute_ema_rate(span_epochs: float, completed_epochs: float, step_epochs: float) -> float:
    """Return the EMA rate of a step that lasts `step_epochs`.

    The average spans `span_epochs`, or half of `completed_epochs` if that is less.
    """
    return min(1.0, step_epochs / min(span_epochs, completed_epochs / 2))
