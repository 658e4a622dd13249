"""The layers of convolutional networks. A feature map is one flat row, with channels last."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import NamedTuple, Self

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.geometry import Geometry
from dbnrun.nn.activations import IDENTITY, Activation
from dbnrun.nn.layers import Dense, Passes, Saved
from dbnrun.nn.onnx import GraphBuilder
from dbnrun.nn.parameter import ArrayDict, Parameter


class Convolution(NamedTuple):
    """A `Layer` that convolves and then max-pools: z = pool(x ∗ W + b).

    A trained one is linear and has no bias, because `BatchNorm` follows it. One that computes the
    features of an RBM has a bias for each position, and is never trained.
    """

    weights: Array  # W, shape geometry.weight_shape
    geometry: Geometry
    bias: Array | None = None
    activation: Activation = IDENTITY

    @classmethod
    def initialize(cls, geometry: Geometry, filters: Array) -> Self:
        """Return a layer with the orthogonal filters that are nearest to the columns of `filters`.

        Those of an RBM are highly correlated, and would give the network redundant channels.
        """
        u, _, vt = np.linalg.svd(filters, full_matrices=False)
        return cls(u @ vt, geometry)

    @classmethod
    def deserialize(cls, number: int, arrays: ArrayDict, activation: Activation) -> Self:
        geometry, bias = arrays[f"geometry_{number}"].tolist(), arrays.get(f"bias_{number}")
        activation = IDENTITY if bias is None else activation
        return cls(arrays[f"weights_{number}"], Geometry(*map(int, geometry)), bias, activation)

    def serialize(self, number: int) -> ArrayDict:
        arrays = {"layer": "convolution", "weights": self.weights, "geometry": self.geometry}
        arrays |= {} if self.bias is None else {"bias": self.bias}
        return {f"{key}_{number}": np.asarray(value) for key, value in arrays.items()}

    @property
    def has_input_dropout(self) -> bool:
        return False  # neighbouring inputs are correlated, so it would add noise and nothing else

    @property
    def output_count(self) -> int:
        return self.geometry.output_count

    @property
    def multiply_add_count(self) -> int:
        return self.geometry.multiply_add_count

    def forward(self, x: Array) -> tuple[Array, Saved]:
        z, switches = ops.convolve(x, self.weights, self.bias, self.geometry)
        return z, Saved(x, switches)

    def compute_input_gradient(self, saved: Saved, delta: Array, mask: Array | None) -> Array:
        """Each δ goes to the position of its maximum, and then through the transposed filter."""
        return ops.convolve_transposed(delta, saved.cache, self.weights, self.geometry)

    def compute_gradients(self, number: int, passes: Passes) -> ArrayDict:
        """dE/dW = Σ patchᵀδ, over the positions of the maxima."""
        terms = [
            ops.correlate(x, delta, switches, self.geometry) for (x, switches), delta in passes
        ]
        return {f"weights_{number}": reduce(add, terms)}

    def get_parameters(
        self, number: int, learning_rate_factor: float = 1.0
    ) -> dict[str, Parameter]:
        use_count = self.geometry.position_count
        return {f"weights_{number}": Parameter(self.weights, True, learning_rate_factor, use_count)}

    def load_parameters(self, number: int, values: ArrayDict) -> Self:
        return self._replace(weights=values[f"weights_{number}"])

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        bias = None if self.bias is None else function(self.bias)
        return self._replace(weights=function(self.weights), bias=bias)

    def add_onnx_node(self, graph: GraphBuilder, x: str) -> str:
        """ONNX puts the channels first. Runtimes cancel the transposes between layers."""
        g, add_node = self.geometry, graph.add_node
        kernel, pool = [g.kernel_height, g.kernel_width], [g.pool_height, g.pool_width]
        filters = self.weights.reshape(*kernel, g.channels, -1).transpose(3, 2, 0, 1)
        x = add_node("Reshape", x, np.array([-1, g.height, g.width, g.channels]))
        x = add_node("Transpose", x, perm=[0, 3, 1, 2])
        z = add_node("Conv", x, filters, pads=[g.pad_height, g.pad_width] * 2)
        z = add_node("MaxPool", z, kernel_shape=pool, strides=pool, ceil_mode=1)
        return add_node("Flatten", add_node("Transpose", z, perm=[0, 2, 3, 1]))


class TimeDistributed(NamedTuple):
    """A `Layer` that applies one dense layer to each of `frame_count` frames of its input."""

    dense: Dense
    frame_count: int

    @classmethod
    def deserialize(cls, number: int, arrays: ArrayDict, activation: Activation) -> Self:
        return cls(Dense.deserialize(number, arrays, activation), int(arrays[f"frames_{number}"]))

    def serialize(self, number: int) -> ArrayDict:
        fields = {f"layer_{number}": "time_distributed", f"frames_{number}": self.frame_count}
        return {**self.dense.serialize(number), **{k: np.asarray(v) for k, v in fields.items()}}

    @property
    def activation(self) -> Activation:
        return self.dense.activation

    @property
    def has_input_dropout(self) -> bool:
        return True

    @property
    def output_count(self) -> int:
        return self.frame_count * self.dense.output_count

    @property
    def multiply_add_count(self) -> int:
        return self.frame_count * self.dense.multiply_add_count

    def _split_frames(self, x: Array) -> Array:
        return x.reshape(len(x) * self.frame_count, -1)

    def forward(self, x: Array) -> tuple[Array, Saved]:
        return self.dense.forward(self._split_frames(x))[0].reshape(len(x), -1), Saved(x)

    def compute_input_gradient(self, saved: Saved, delta: Array, mask: Array | None) -> Array:
        gradient = self.dense.compute_input_gradient(saved, self._split_frames(delta), None)
        return gradient.reshape(len(delta), -1)

    def compute_gradients(self, number: int, passes: Passes) -> ArrayDict:
        split = self._split_frames
        frames = [(Saved(split(saved.inputs)), split(delta)) for saved, delta in passes]
        return self.dense.compute_gradients(number, frames)

    def get_parameters(
        self, number: int, learning_rate_factor: float = 1.0
    ) -> dict[str, Parameter]:
        return self.dense.get_parameters(number, learning_rate_factor)

    def load_parameters(self, number: int, values: ArrayDict) -> Self:
        return self._replace(dense=self.dense.load_parameters(number, values))

    def map_arrays(self, function: Callable[[Array], Array]) -> Self:
        return self._replace(dense=self.dense.map_arrays(function))

    def add_onnx_node(self, graph: GraphBuilder, x: str) -> str:
        frames = graph.add_node("Reshape", x, np.array([-1, len(self.dense.weights)]))
        z = self.dense.add_onnx_node(graph, frames)
        return graph.add_node("Reshape", z, np.array([-1, self.output_count]))
