"""Optimisers. Each moves a parameter w in place, against g = gradient + weight_decay·w."""

from typing import NamedTuple, Protocol

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import ops

OptimizerState = dict[str, Array]
"""The state for one parameter, under the names that checkpoints store."""


class Optimizer(Protocol):
    def init_state(self, w: Array) -> OptimizerState:
        """Return the initial state for the parameter `w`."""

    def update(
        self,
        w: Array,
        gradient: Array,
        state: OptimizerState,
        learning_rate: float,
        weight_decay: float,
    ) -> None:
        """Update `w` and `state` in place. `gradient` has the shape of `w`."""


class SGD(NamedTuple):
    """Stochastic gradient descent with momentum μ and, optionally, an adaptive gain per weight.

    gain ← clip(gain + bonus if g and v agree in sign, else gain·penalty, low, high)
    v ← μv + g
    w ← w − learning_rate·gain·v
    """

    momentum: float
    gain_rule: tuple[float, float, float, float] | None = None  # low, high, bonus, penalty

    def init_state(self, w: Array) -> OptimizerState:
        state = {"velocity": np.zeros_like(w)} if self.momentum or self.gain_rule else {}
        return state | ({"gain": np.ones_like(w)} if self.gain_rule else {})

    def update(
        self,
        w: Array,
        gradient: Array,
        state: OptimizerState,
        learning_rate: float,
        weight_decay: float,
    ) -> None:
        velocity, gain, rule = (
            state.get("velocity"),
            state.get("gain"),
            self.gain_rule or (1.0,) * 4,
        )
        ops.update_sgd(
            w, gradient, velocity, gain, learning_rate, weight_decay, self.momentum, rule
        )


class Adam(NamedTuple):
    """Adam (Kingma and Ba, 2015), with β₂ = 0.999 and ε = 10⁻⁸.

    m ← β₁m + (1 − β₁)g
    s ← β₂s + (1 − β₂)g²
    w ← w − learning_rate·√(1 − β₂ᵗ)/(1 − β₁ᵗ) · m/(√s + ε)
    """

    beta1: float

    def init_state(self, w: Array) -> OptimizerState:
        return {
            "mean": np.zeros_like(w),
            "square": np.zeros_like(w),
            "steps": np.zeros(1, np.int64),
        }

    def update(
        self,
        w: Array,
        gradient: Array,
        state: OptimizerState,
        learning_rate: float,
        weight_decay: float,
    ) -> None:
        mean, square, steps = state["mean"], state["square"], state["steps"]
        ops.update_adam(w, gradient, mean, square, steps, learning_rate, weight_decay, self.beta1)
