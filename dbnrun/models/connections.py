"""The connection between an RBM's layers: a linear map W, and its transpose."""

from functools import reduce
from operator import add
from typing import Protocol

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.geometry import Geometry
from dbnrun.nn.activations import Activation
from dbnrun.nn.convolution import Convolution
from dbnrun.nn.layers import Dense, Layer


class Connection(Protocol):
    """v has shape (n_samples, n_visible), and h has shape (n_samples, n_hidden)."""

    @property
    def geometry(self) -> Geometry | None:
        """That of the convolution, or None if the connection is dense."""

    @property
    def position_count(self) -> int:
        """The number of hidden units that share each weight and bias."""

    def propagate_up(self, v: Array, weights: Array, hidden_bias: Array) -> Array:
        """Return the hidden pre-activations."""

    def propagate_down(self, h: Array, weights: Array, visible_bias: Array) -> Array:
        """Return the visible pre-activations."""

    def compute_weight_gradient(self, pairs: list[tuple[Array, Array]]) -> Array:
        """Return −dE/dW, summed over all rows of the `pairs` (v, h), as a mean over positions."""

    def map_up(self, v: Array, weights: Array) -> Array:
        """Return vW for one vector `v`, shape (n_hidden,)."""

    def map_down(self, h: Array, weights: Array) -> Array:
        """Return hWᵀ for one vector `h`, shape (n_visible,)."""

    def repeat_bias(self, bias: Array) -> Array:
        """Return the bias of every hidden unit, from the `bias` that positions share."""

    def average_positions(self, values: Array) -> Array:
        """Return the mean of `values`, shape (n_hidden,), over the units that share a bias."""

    def build_layer(self, weights: Array, hidden_bias: Array, activation: Activation) -> Layer:
        """Return the feed-forward layer whose pre-activation is `propagate_up`, pooled."""


class DenseConnection:
    """Connects every visible unit to every hidden unit. W has shape (n_visible, n_hidden)."""

    geometry, position_count = None, 1

    def propagate_up(self, v: Array, weights: Array, hidden_bias: Array) -> Array:
        """vW + c"""
        return ops.linear(v, weights, hidden_bias)

    def propagate_down(self, h: Array, weights: Array, visible_bias: Array) -> Array:
        """hWᵀ + b"""
        return ops.linear(h, weights.T, visible_bias)

    def compute_weight_gradient(self, pairs: list[tuple[Array, Array]]) -> Array:
        """Σ vᵀh"""
        return ops.sum_outer_products(pairs)

    def map_up(self, v: Array, weights: Array) -> Array:
        return ops.matvec(v, weights)

    def map_down(self, h: Array, weights: Array) -> Array:
        return ops.matvec(weights, h)

    def repeat_bias(self, bias: Array) -> Array:
        return bias

    def average_positions(self, values: Array) -> Array:
        return values

    def build_layer(self, weights: Array, hidden_bias: Array, activation: Activation) -> Layer:
        return Dense(weights, hidden_bias, activation)


class ConvolutionalConnection:
    """Connects each hidden unit to one patch, with shared weights (Lee et al., 2009).

    The hidden units are feature maps. The pooling of `geometry` is not part of the RBM: it applies
    to the features that it passes up the stack.
    """

    def __init__(self, geometry: Geometry) -> None:
        self.geometry, self._unpooled = geometry, geometry.without_pooling()
        self.position_count = geometry.position_count

    def propagate_up(self, v: Array, weights: Array, hidden_bias: Array) -> Array:
        """v ∗ W + c"""
        return ops.convolve(v, weights, hidden_bias, self._unpooled)[0]

    def propagate_down(self, h: Array, weights: Array, visible_bias: Array) -> Array:
        """h ∗ Wᵀ + b, where ∗ Wᵀ is the transposed convolution."""
        return ops.convolve_transposed(h, None, weights, self._unpooled) + visible_bias

    def compute_weight_gradient(self, pairs: list[tuple[Array, Array]]) -> Array:
        """Σ patchᵀh. The mean over positions makes a step independent of the image's size."""
        total = reduce(add, [ops.correlate(v, h, None, self._unpooled) for v, h in pairs])
        return total / self.position_count

    def map_up(self, v: Array, weights: Array) -> Array:
        return ops.convolve(v[None], weights, None, self._unpooled)[0].reshape(-1)

    def map_down(self, h: Array, weights: Array) -> Array:
        return ops.convolve_transposed(h[None], None, weights, self._unpooled).reshape(-1)

    def repeat_bias(self, bias: Array) -> Array:
        return ops.get_namespace(bias).tile(bias, (self.position_count,))

    def average_positions(self, values: Array) -> Array:
        return ops.mean_rows(values.reshape(self.position_count, -1))

    def build_layer(self, weights: Array, hidden_bias: Array, activation: Activation) -> Layer:
        return Convolution(weights, self.geometry, hidden_bias, activation)


DENSE = DenseConnection()
