"""The fused ops that the maths uses besides the Array API.

Each is declared here and implemented under the same name in `numpy/ops.py` and `torch/ops.py`.
The type of the first argument selects the implementation. Arguments are positional. Ops that draw
random numbers take a NumPy generator, from which any back end derives its own.
"""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from importlib import import_module
from typing import Any, Protocol, TypeVar, cast

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend.geometry import Geometry
from dbnrun.backend.groups import Groups
from dbnrun.backend.numpy import ops as numpy_ops

Function = TypeVar("Function", bound=Callable[..., object])
_NUMPY_TYPES = (np.ndarray, np.generic)


class Namespace(Protocol):
    """An Array API namespace, by convention named `xp`."""

    def __getattr__(self, name: str) -> Callable[..., Array]: ...


@cache
def _import_torch_ops() -> Any:
    return import_module("dbnrun.backend.torch.ops")


def get_namespace(x: Array) -> Namespace:
    """Return the Array API namespace of `x`."""
    xp: Any = np if isinstance(x, _NUMPY_TYPES) else _import_torch_ops().xp
    return cast(Namespace, xp)


def _dispatch(declaration: Function) -> Function:
    name, numpy_op = declaration.__name__, getattr(numpy_ops, declaration.__name__)

    @wraps(declaration)
    def call_op(first: Any, *others: object) -> Any:
        if isinstance(first[0][0] if type(first) is list else first, _NUMPY_TYPES):
            return numpy_op(first, *others)
        return getattr(_import_torch_ops(), name)(first, *others)

    return cast(Function, call_op)


@_dispatch
def to_numpy(x: Array, /) -> Array:
    """Return `x` as a NumPy array. On a GPU this waits for the device."""


@_dispatch
def to_device_of(x: Array, constant: Array, /) -> Array:
    """Return the NumPy array `constant` on the device of `x`. Each is transferred only once."""


@_dispatch
def linear(x: Array, weights: Array, bias: Array, /) -> Array:
    """Return xW + b, shape (n, m), for `x` (n, k), `weights` (k, m) and `bias` (m,)."""


@_dispatch
def matmul_transposed(x: Array, weights: Array, output_mask: Array | None, /) -> Array:
    """Return xWᵀ, shape (n, k), for `x` (n, m) and `weights` (k, m).

    Where `output_mask`, shape (n, k), is zero, the result may be zero too.
    """


@_dispatch
def sum_outer_products(pairs: list[tuple[Array, Array]], /) -> Array:
    """Return Σ aᵀb, shape (k, m), over the `pairs` of a (n, k) and b (n, m)."""


@_dispatch
def matvec(a: Array, b: Array, /) -> Array:
    """Return the vector ab, where one argument is a matrix and the other a vector."""


@_dispatch
def invert_matrix(matrix: Array, /) -> Array:
    """Return the inverse of a symmetric, positive-definite `matrix`."""


@_dispatch
def prepare_for_transposes(weights: Array, row_count: int, product_count: int, /) -> Array:
    """Return `weights`, optimised for `product_count` products xWᵀ of `row_count` rows each."""


@_dispatch
def convolve(
    x: Array, weights: Array, bias: Array | None, geometry: Geometry, /
) -> tuple[Array, Array]:
    """Return pool(x ∗ W + b), shape (n, output_count), for `x` (n, input_count).

    `bias` has one value for each unit before pooling. The second result is the switches, which
    record the position of each maximum in a form that only this back end's ops understand.
    """


@_dispatch
def convolve_transposed(
    delta: Array, switches: Array | None, weights: Array, geometry: Geometry, /
) -> Array:
    """Return dE/dx of `convolve`, shape (n, input_count), from `delta` (n, output_count).

    `switches` may be None if `geometry` has no pooling.
    """


@_dispatch
def correlate(x: Array, delta: Array, switches: Array | None, geometry: Geometry, /) -> Array:
    """Return dE/dW of `convolve`, summed over the rows of `x` and `delta`."""


@_dispatch
def sum_row_products(a: Array, b: Array, /) -> tuple[Array, Array]:
    """Return the sums of the rows of `a` and of `a` ⊙ `b`, both (n, m), each of shape (m,)."""


@_dispatch
def combine_linearly(terms: list[tuple[Array, Array]], offset: Array, /) -> Array:
    """Return Σ x ⊙ factors + `offset` (m,), over the `terms` of x (n, m) and factors (m,)."""


@_dispatch
def sum_rows(x: Array, /) -> Array:
    """Return the sum of the rows of `x` (n, m), shape (m,)."""


@_dispatch
def mean_rows(x: Array, /) -> Array:
    """Return the mean of the rows of `x` (n, m), shape (m,)."""


@_dispatch
def sum_precisely(x: Array, /) -> Array:
    """Return the sum over the last axis of `x`, in float64 if the device supports it."""


@_dispatch
def sigmoid(z: Array, /) -> Array:
    """Return σ(z) = 1 / (1 + e⁻ᶻ), elementwise."""


@_dispatch
def relu(z: Array, /) -> Array:
    """Return max(0, z), elementwise."""


@_dispatch
def softplus(z: Array, /) -> Array:
    """Return log(1 + eᶻ), elementwise."""


@_dispatch
def log_softmax(logits: Array, /) -> Array:
    """Return the log-probabilities of `logits`, shape (n_samples, n_classes)."""


@_dispatch
def sigmoid_backward(gradient: Array, output: Array, keep_probability: float, /) -> Array:
    """Return `gradient` ⊙ dy/dz, where dropout made each `output` y σ(z)/keep_probability or 0."""


@_dispatch
def relu_backward(gradient: Array, output: Array, keep_probability: float, /) -> Array:
    """As `sigmoid_backward`, where each `output` is max(0, z)/keep_probability or 0."""


@_dispatch
def max_groups(x: Array, groups: Groups, /) -> Array:
    """Return the maximum of each of the `groups` of `x` (..., n_columns), shape (..., n_groups)."""


@_dispatch
def sum_groups(x: Array, groups: Groups, /) -> Array:
    """Return the sum of each of the `groups` of `x` (..., n_columns), shape (..., n_groups)."""


@_dispatch
def repeat_groups(x: Array, groups: Groups, /) -> Array:
    """Repeat `x` (..., n_groups) for each column of the `groups`, giving (..., n_columns)."""


@_dispatch
def find_smallest(x: Array, k: int, /) -> tuple[Array, Array]:
    """Return the `k` smallest values in each row of `x` (n, m) and their indices, each (n, k)."""


@_dispatch
def replace_rows(x: Array, mask: Array, function: Callable[[Array], Array], /) -> Array:
    """Return `x` (n, m) with the rows in `mask` (n,) replaced by `function` of them.

    `function` must treat rows independently, since it may receive the other rows too.
    """


@_dispatch
def interpolate_bilinear(images: Array, coordinates: Array, shape: Sequence[int], /) -> Array:
    """Return float32 `images` (n, height·width·channels) resampled at other positions.

    `coordinates`, shape (n, 2, height·width), holds the source y and x of each pixel. They are
    clamped to the border. `shape` starts with the height and the width.
    """


@_dispatch
def sample_uniform(x: Array, rng: Generator, /) -> Array:
    """Return float32 draws from [0, 1), with the shape and on the device of `x`."""


@_dispatch
def sample_bernoulli(logits: Array, rng: Generator, /) -> Array:
    """Return ones with probability σ(logits) and zeros otherwise, in the dtype of `logits`."""


@_dispatch
def sample_gaussian(mean: Array, rng: Generator, /) -> Array:
    """Return draws from N(mean, 1), elementwise."""


@_dispatch
def sample_categorical(logits: Array, groups: Groups, rng: Generator, /) -> Array:
    """Return a one-hot draw from the softmax of each of the `groups` of `logits` (n, n_columns)."""


@_dispatch
def sample_ordinal(z: Array, groups: Groups, rng: Generator, /) -> Array:
    """Return a thermometer code for each of the `groups` of `z`, shape (n, n_columns).

    A group's first k columns are 1 with probability ∝ exp(z₁ + … + zₖ).
    """


@_dispatch
def run_binary_chains(
    z: Array,
    weights: Array,
    visible_bias: Array,
    hidden_bias: Array,
    step_count: int,
    sample_visible: bool,
    rng: Generator,
    /,
) -> tuple[Array, Array] | None:
    """Return `GibbsSampler.run_chains` of a dense, binary RBM, or None if fusing it cannot pay."""


@_dispatch
def flip_pixels(x: Array, probability: float | Array, rng: Generator, /) -> Array:
    """Return `x`, whose values lie in [0, 1], with each replaced by 1 − x with `probability`."""


@_dispatch
def dropout(x: Array, rate: float, rng: Generator, fill_values: Array | None, /) -> Array:
    """Apply inverted dropout to `x`, shape (n_samples, n_features).

    Each element becomes `fill_values[j]` (default 0) with probability `rate`. The others are
    scaled about that value by 1 / (1 − rate). Returns `x` itself if `rate` is 0.
    """


@_dispatch
def update_sgd(
    w: Array,
    gradient: Array,
    velocity: Array | None,
    gain: Array | None,
    learning_rate: float,
    weight_decay: float,
    momentum: float,
    gain_rule: tuple[float, float, float, float],
    /,
) -> None:
    """Apply the update of `optim.SGD` in place to `w`, `velocity` and `gain`, all of one shape.

    `gain_rule` is (low, high, bonus, penalty).
    """


@_dispatch
def update_adam(
    w: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    step_count: Array,
    learning_rate: float,
    weight_decay: float,
    beta1: float,
    /,
) -> None:
    """Apply the update of `optim.Adam` in place to `w`, its moments, and `step_count` (1,)."""


@_dispatch
def update_average(average: Array, w: Array, rate: float, /) -> None:
    """Set `average` to average + rate·(w − average), in place."""
