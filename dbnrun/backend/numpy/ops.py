"""The NumPy implementation of each op that `backend/ops.py` declares and documents."""

from collections.abc import Callable

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.groups import Groups
from dbnrun.backend.numpy.convolution import convolve, convolve_transposed, correlate
from dbnrun.backend.numpy.elementwise import (
    combine_linearly,
    relu,
    relu_backward,
    sigmoid,
    sigmoid_backward,
    softplus,
    sum_row_products,
)
from dbnrun.backend.numpy.gibbs import run_binary_chains
from dbnrun.backend.numpy.interpolation import interpolate_bilinear
from dbnrun.backend.numpy.matmul import (
    linear,
    matmul_transposed,
    matvec,
    mean_rows,
    prepare_for_transposes,
    sum_outer_products,
    sum_rows,
)
from dbnrun.backend.numpy.random import (
    dropout,
    flip_pixels,
    sample_bernoulli,
    sample_categorical,
    sample_gaussian,
    sample_ordinal,
    sample_uniform,
)
from dbnrun.backend.numpy.updates import update_adam, update_average, update_sgd


def to_numpy(x: Array) -> Array:
    return x


def to_device_of(x: Array, constant: Array) -> Array:
    return constant


def sum_precisely(x: Array) -> Array:
    return np.asarray(x.sum(axis=-1, dtype=np.float64))


def invert_matrix(matrix: Array) -> Array:
    return np.linalg.inv(matrix)


def log_softmax(logits: Array) -> Array:
    # Reductions along short rows are slow in row-major order.
    logits = np.asfortranarray(logits) if len(logits) > logits.shape[1] else logits
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def max_groups(x: Array, groups: Groups) -> Array:
    return np.maximum.reduceat(x, groups.starts, axis=-1)


def sum_groups(x: Array, groups: Groups) -> Array:
    return np.add.reduceat(x, groups.starts, axis=-1)


def repeat_groups(x: Array, groups: Groups) -> Array:
    return x.repeat(groups.sizes, axis=-1)


def find_smallest(x: Array, k: int) -> tuple[Array, Array]:
    indices = x.argpartition(k - 1)[:, :k]
    return np.take_along_axis(x, indices, 1), indices


def replace_rows(x: Array, mask: Array, function: Callable[[Array], Array]) -> Array:
    if mask.any():
        x = x.copy()
        x[mask] = function(x[mask])
    return x
