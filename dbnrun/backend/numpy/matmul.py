"""Matrix products, each dispatched to its fastest implementation.

That is NumPy's, except in a `threads.parallel_region`. There a mostly constant batch uses
`sparse.py`, and any other uses `dense.py`. Moving data between cores is slow, so each thread keeps
the same rows of the weights in the forward pass, backward pass, gradient and update.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.numpy import dense, simd, sparse, threads
from dbnrun.backend.numpy.memory import create_aligned

# The cost of the sparse kernels, in BLAS multiply-adds: to scan an element, and for each term of a
# non-zero element of the input or of the output.
_SCAN_COST, _INPUT_TERM_COST, _OUTPUT_TERM_COST = 80, 2.2, 2.7
_SMALL_BATCH = 32
_LARGE_BATCH = 200  # from here, transposing the weights costs less than transposing the result
_NO_BIAS = np.zeros(0, np.float32)


def linear(x: Array, weights: Array, bias: Array) -> Array:
    """xW + b, where W may be a view of a transpose."""
    if not (thread_count := _count_threads(x, weights)) or bias.shape != weights.shape[1:]:
        z = _multiply_with_numpy(x, weights)
        z += bias
        return z
    z, bias = create_aligned((len(x), len(bias)), x.dtype), np.ascontiguousarray(bias, x.dtype)
    if (fill_values := _find_fill_values(x, weights)) is None:
        dense.matmul(thread_count, x, weights, bias, z)
    else:
        sparse.linear(thread_count, x, fill_values, weights, bias, z)
    return z


def matmul_transposed(x: Array, weights: Array, output_mask: Array | None = None) -> Array:
    if not (thread_count := _count_threads(x, weights.T)):
        return _multiply_with_numpy(x, weights.T)
    z = create_aligned((len(x), len(weights)), x.dtype)
    max_density = _get_max_density(x, weights, _OUTPUT_TERM_COST)
    if (
        output_mask is not None
        and max_density > 0
        and sparse.estimate_density(output_mask) < max_density
    ):
        sparse.masked_matmul(thread_count, x, weights, output_mask, z)
    else:
        dense.matmul(thread_count, x, weights.T, _NO_BIAS, z)
    return z


def sum_outer_products(pairs: Sequence[tuple[Array, Array]]) -> Array:
    if not all(thread_count := [_count_threads(a.T, b, len(pairs)) for a, b in pairs]):
        a, b = _concatenate_pairs(pairs)
        return np.asarray(a.T @ b)
    total = create_aligned((pairs[0][0].shape[1], pairs[0][1].shape[1]), pairs[0][0].dtype)
    if len(pairs[0][0]) < _SMALL_BATCH:  # to copy them costs less than another pass over the total
        pairs = [_concatenate_pairs(pairs)]
    all_fill_values = [_find_fill_values(a, b) for a, b in pairs]
    if dense_pairs := [
        pair
        for pair, fill_values in zip(pairs, all_fill_values, strict=True)
        if fill_values is None
    ]:
        a, b = _concatenate_pairs(dense_pairs)
        dense.matmul(max(thread_count), a.T, b, _NO_BIAS, total)
    accumulates = bool(dense_pairs)
    for (a, b), fill_values in zip(pairs, all_fill_values, strict=True):
        if fill_values is not None:
            sparse.accumulate_outer(max(thread_count), a, fill_values, b, total, accumulates)
            accumulates = True
    return total


def matvec(a: Array, b: Array) -> Array:
    row, matrix = (a[None], b) if a.ndim == 1 else (b[None], a.T)
    if (thread_count := _count_threads(row, matrix, _SMALL_BATCH)) < 2:
        return np.asarray(a @ b)
    is_transposed = not matrix.flags.c_contiguous
    return dense.matvec(thread_count, matrix.T if is_transposed else matrix, row[0], is_transposed)


def _concatenate_pairs(pairs: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    a, b = pairs[0] if len(pairs) == 1 else map(np.concatenate, zip(*pairs, strict=True))
    return a, b


def _count_threads(x: Array, y: Array, product_count: int = 1) -> int:
    """Return the thread count for xy, or 0 if NumPy should compute it."""
    work = product_count * x.size * y.shape[1]
    min_work = dense.SMALL_WORK if y.flags.c_contiguous else dense.SMALL_WORK // 8
    if work < min_work or x.shape[1:] != y.shape[:1]:  # NumPy reports a mismatch
        return 0
    if not (x.dtype == y.dtype == np.float32 and x.flags.forc and y.flags.forc):
        return 0
    return threads.count_product_threads(work, dense.SMALL_WORK // 2)


def _get_max_density(x: Array, y: Array, cost: float) -> float:
    """Return the density of `x` below which the sparse kernels are faster."""
    can_skip = x.flags.c_contiguous and y.flags.c_contiguous and y.shape[1] >= simd.VECTOR_WIDTH
    return float(1 - _SCAN_COST / y.shape[1]) / cost if can_skip else 0.0


def _find_fill_values(x: Array, y: Array) -> Array | None:
    """Return the most frequent value of each column of `x`, if the sparse kernels are faster."""
    fill_values, max_density = (
        np.empty(x.shape[1], x.dtype),
        _get_max_density(x, y, _INPUT_TERM_COST),
    )
    return (
        fill_values
        if max_density > 0 and sparse.estimate_fill_values(x, fill_values) < max_density
        else None
    )


def _multiply_with_numpy(x: Array, y: Array) -> Array:
    if y.flags.c_contiguous or len(x) >= min(_LARGE_BATCH, x.shape[1] / 3):
        return np.asarray(x @ y)
    return np.asarray((y.T @ x.T).T.copy())


def prepare_for_transposes(weights: Array, row_count: int, product_count: int) -> Array:
    """Return `weights` in column-major order, if the products repay the copy."""
    copy_pays = product_count > 1 and 2 * product_count * row_count >= weights.shape[1]
    return weights.T.copy().T if copy_pays else weights


def sum_rows(x: Array) -> Array:
    return np.asarray(_get_ones(len(x)).dot(x))  # several times as fast as x.sum(axis=0)


def mean_rows(x: Array) -> Array:
    return np.asarray(_get_ones(len(x), len(x)).dot(x))


@lru_cache(16)
def _get_ones(count: int, divisor: int = 1) -> Array:
    return np.full(count, 1 / divisor, np.float32)
