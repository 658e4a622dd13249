"""Batch normalisation (Ioffe and Szegedy, 2015)."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import NamedTuple, Self

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.ops import get_namespace
from dbnrun.nn.activations import Activation
from dbnrun.nn.layers import Passes, Saved
from dbnrun.nn.onnx import GraphBuilder
from dbnrun.nn.parameter import ArrayDict, Parameter

_EPSILON = 1e-5


class BatchNorm(NamedTuple):
    """A `Layer` that standardises each channel: z = γx̂ + β, where x̂ = (x − μ)/σ.

    In training, μ and σ are the batch's, over its rows and positions. `freeze` fixes them.
    """

    scale: Array  # γ, shape (n_channels,)
    shift: Array  # β
    position_count: int
    activation: Activation
    is_frozen: bool = False  # μ and σ have been folded into γ and β

    @classmethod
    def initialize(cls, shape: tuple[int, int, int], activation: Activation) -> Self:
        """Return the layer with γ = 1 and β = 0 for maps of `shape`: height, width, channels."""
        ones = np.ones(shape[2], np.float32)
        return cls(ones, 0 * ones, shape[0] * shape[1], activation)

    @classmethod
    def deserialize(cls, number: int, arrays: ArrayDict, activation: Activation) -> Self:
        scale, shift = arrays[f"scale_{number}"], arrays[f"shift_{number}"]
        return cls(scale, shift, int(arrays[f"positions_{number}"]), activation, is_frozen=True)

    def serialize(self, number: int) -> ArrayDict:
        assert self.is_frozen
        arrays = {"layer": "batch_norm", "positions": self.position_count}
        arrays |= {"scale": self.scale, "shift": self.shift}
        return {f"{key}_{number}": np.asarray(value) for key, value in arrays.items()}

    @property
    def has_input_dropout(self) -> bool:
        return False

    @property
    def output_count(self) -> int:
        return self.position_count * len(self.scale)

    @property
    def multiply_add_count(self) -> int:
        return self.output_count

    def forward(self, x: Array) -> tuple[Array, Saved]:
        if self.is_frozen:
            return self._combine([(x, self.scale)], self.shift), Saved(x)
        statistics = self._compute_statistics(x)
        return self._fold(*statistics).forward(x)[0], Saved(x, statistics)

    def freeze(self, x: Array) -> Self:
        """Return the layer that always uses the μ and σ of the sample `x`."""
        return self._fold(*self._compute_statistics(x))

    def compute_input_gradient(self, saved: Saved, delta: Array, mask: Array | None) -> Array:
        """dE/dx = γ/σ · (δ − ⟨δ⟩ − x̂⟨δx̂⟩), where the last two terms come through μ and σ."""
        x, (mean, std) = saved
        delta_mean, product_mean = self._compute_gradient_means(saved, delta)
        gain = self.scale / std
        x_factor = -gain * product_mean / std
        return self._combine([(delta, gain), (x, x_factor)], -gain * delta_mean - x_factor * mean)

    def compute_gradients(self, number: int, passes: Passes) -> ArrayDict:
        """dE/dβ = Σδ and dE/dγ = Σδx̂"""
        terms = [
            [len(delta) * self.position_count * m for m in self._compute_gradient_means(x, delta)]
            for x, delta in passes
        ]
        shift, scale = (reduce(add, sums) for sums in zip(*terms, strict=True))
        return {f"scale_{number}": scale, f"shift_{number}": shift}

    def _compute_statistics(self, x: Array) -> tuple[Array, Array]:
        """Return μ and σ."""
        mean, mean_square = self._compute_channel_means(x, x)
        return mean, ((mean_square - mean**2).clip(0) + _EPSILON) ** 0.5

    def _compute_gradient_means(self, saved: Saved, delta: Array) -> tuple[Array, Array]:
        """Return ⟨δ⟩ and ⟨δx̂⟩."""
        x, (mean, std) = saved
        delta_mean, product_mean = self._compute_channel_means(delta, x)
        return delta_mean, (product_mean - mean * delta_mean) / std

    def _compute_channel_means(self, a: Array, b: Array) -> list[Array]:
        """Return ⟨a⟩ and ⟨ab⟩, each of shape (n_channels,)."""
        sums = ops.sum_row_products(a, b)
        return [ops.mean_rows(s.reshape(self.position_count, -1)) / len(a) for s in sums]

    def _fold(self, mean: Array, std: Array) -> Self:
        gain = self.scale / std
        return self._replace(scale=gain, shift=self.shift - gain * mean, is_frozen=True)

    def _combine(self, terms: list[tuple[Array, Array]], offset: Array) -> Array:
        """Return Σ x ⊙ factor + `offset`, with one factor and offset for each channel."""
        if any(x.shape[1] != self.position_count * len(factor) for x, factor in terms):
            raise ValueError(f"batch normalisation expects {self.output_count} inputs")
        tile, repeats = get_namespace(offset).tile, (self.position_count,)
        tiled_terms = [(x, tile(factor, repeats)) for x, factor in terms]
        return ops.combine_linearly(tiled_terms, tile(offset, repeats))

    def get_parameters(
        self, number: int, learning_rate_factor: float = 1.0
    ) -> dict[str, Parameter]:
        return {
            f"scale_{number}": Parameter(self.scale, False, learning_rate_factor),
            f"shift_{number}": Parameter(self.shift, False, learning_rate_factor),
        }

    def load_parameters(self, number: int, values: ArrayDict) -> Self:
        return self._replace(scale=values[f"scale_{number}"], shift=values[f"shift_{number}"])

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        return self._replace(scale=function(self.scale), shift=function(self.shift))

    def add_onnx_node(self, graph: GraphBuilder, x: str) -> str:
        scale, shift = (np.tile(a, self.position_count) for a in (self.scale, self.shift))
        return graph.add_node("Add", graph.add_node("Mul", x, scale), shift)
