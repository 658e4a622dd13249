"""Layers. Each owns its parameters, forward and backward passes, serialisation and ONNX node."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.nn.activations import Activation
from dbnrun.nn.onnx import GraphBuilder
from dbnrun.nn.parameter import ArrayDict, Parameter


class Saved(NamedTuple):
    """What a layer's forward pass saves for its backward pass."""

    inputs: Array  # x
    cache: Any = None  # the layer's own intermediate values


Passes = list[tuple[Saved, Array]]
"""For each term of the loss, what the forward pass saved, and δ = dE/dz."""


class Layer(Protocol):
    """Computes f(z) from its inputs x. Rows are samples, and `number` is its depth from 1."""

    @property
    def activation(self) -> Activation: ...

    @property
    def has_input_dropout(self) -> bool:
        """Whether dropout applies to the hidden units that this layer reads."""

    @property
    def output_count(self) -> int: ...

    @property
    def multiply_add_count(self) -> int:
        """The cost of the forward pass for one row."""

    def forward(self, x: Array) -> tuple[Array, Saved]:
        """Return z, shape (n_samples, n_outputs), for `x`, shape (n_samples, n_inputs)."""

    def compute_input_gradient(self, saved: Saved, delta: Array, mask: Array | None) -> Array:
        """Return dE/dx from `delta` = dE/dz. It is not needed where `mask` is zero."""

    def compute_gradients(self, number: int, passes: Passes) -> ArrayDict:
        """Return dE/dθ for each parameter, summed over the `passes`."""

    def serialize(self, number: int) -> ArrayDict:
        """Return the layer as a model file stores it."""

    def get_parameters(
        self, number: int, learning_rate_factor: float = 1.0
    ) -> dict[str, Parameter]:
        """Return the trainable parameters, under the names that checkpoints store."""

    def load_parameters(self, number: int, values: ArrayDict) -> Self:
        """Return a copy that holds `values`, which are named as by `get_parameters`."""

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        """Return a copy with `function` applied to each parameter."""

    def add_onnx_node(self, graph: GraphBuilder, x: str) -> str:
        """Add the pre-activation of the value `x` to `graph`, and return its name."""


class Dense(NamedTuple):
    """A fully connected `Layer`: z = xW + b."""

    weights: Array  # W, shape (n_inputs, n_outputs)
    bias: Array  # b, shape (n_outputs,)
    activation: Activation

    @classmethod
    def initialize(
        cls,
        shape: Sequence[int],
        activation: Activation,
        std: float | None,
        rng: np.random.Generator,
    ) -> Self:
        """Return a layer with zero bias and normal weights of `shape` (n_inputs, n_outputs).

        Their standard deviation is `std` or, if that is None, Glorot's √(2 / (inputs + outputs)).
        """
        weights = (std or (2 / sum(shape)) ** 0.5) * rng.standard_normal(tuple(shape), np.float32)
        return cls(weights, np.zeros(shape[1], np.float32), activation)

    @classmethod
    def deserialize(cls, number: int, values: ArrayDict, activation: Activation) -> Self:
        """Return layer `number` of a network whose parameters are `values`."""
        return cls(values[f"weights_{number}"], values[f"bias_{number}"], activation)

    def serialize(self, number: int) -> ArrayDict:
        return {f"weights_{number}": self.weights, f"bias_{number}": self.bias}

    @property
    def has_input_dropout(self) -> bool:
        return True

    @property
    def multiply_add_count(self) -> int:
        return len(self.weights) * len(self.bias)

    @property
    def output_count(self) -> int:
        return len(self.bias)

    def forward(self, x: Array) -> tuple[Array, Saved]:
        return ops.linear(x, self.weights, self.bias), Saved(x)

    def compute_input_gradient(self, saved: Saved, delta: Array, mask: Array | None) -> Array:
        """dE/dx = δWᵀ"""
        return ops.matmul_transposed(delta, self.weights, mask)

    def compute_gradients(self, number: int, passes: Passes) -> ArrayDict:
        """dE/dW = xᵀδ and dE/db = Σδ"""
        return {
            f"weights_{number}": ops.sum_outer_products([(x, delta) for (x, _), delta in passes]),
            f"bias_{number}": reduce(add, [ops.sum_rows(delta) for _, delta in passes]),
        }

    def get_parameters(
        self, number: int, learning_rate_factor: float = 1.0
    ) -> dict[str, Parameter]:
        return {
            f"weights_{number}": Parameter(self.weights, True, learning_rate_factor),
            f"bias_{number}": Parameter(self.bias, False, learning_rate_factor),
        }

    def load_parameters(self, number: int, values: ArrayDict) -> Self:
        return self.deserialize(number, values, self.activation)

    def shift_inputs(self, offset: Array) -> Self:
        """Return the layer that computes from x what this one computes from x + `offset`."""
        return self._replace(bias=self.bias + offset @ self.weights)

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        return self._replace(weights=function(self.weights), bias=function(self.bias))

    def add_onnx_node(self, graph: GraphBuilder, x: str) -> str:
        return graph.add_node("Gemm", x, self.weights, self.bias)
