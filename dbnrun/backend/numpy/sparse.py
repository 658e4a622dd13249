"""Products that skip the elements of a batch that equal their column's fill value.

That is zero for ReLU outputs and sampled states, and the background for an image, however it is
scaled or centred. With the fill values as a row u, x = u + s for a sparse s, so

xW = uW + sW, and xᵀδ = uᵀΣδ + sᵀδ.

The dense matrix is processed in panels of one SIMD vector's width. Each is copied to a tile that
stays in the L1 cache, while the next is prefetched. That matrix must be float32, in C order and at
least one panel wide: the kernels check nothing.
"""

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.numpy.fork_join import (
    add_partial_sums,
    get_partition_bounds,
    parallel_kernel,
    prange,
)
from dbnrun.backend.numpy.jit import jit_kernel, jit_subroutine
from dbnrun.backend.numpy.memory import allocate_aligned
from dbnrun.backend.numpy.simd import (
    LINE_WIDTH,
    VECTOR_WIDTH,
    add_folded,
    load_vector,
    prefetch,
    store_vector,
)

_SAMPLE_ROWS = 16  # rows from which the fill values are estimated
_HEIGHT, _DEPTH = 256, 128  # of a block of the sparse matrix
_LANE_MASKS = np.repeat(np.array([0, 1], np.float32), VECTOR_WIDTH)


@jit_kernel
def estimate_fill_values(x: Array, fill: Array) -> float:
    """Set `fill`, and return the approximate fraction of `x` that differs from it.

    A column's fill value is the most frequent of its minimum, its maximum and 0.
    """
    rows, columns = range(0, len(x), -(-len(x) // _SAMPLE_ROWS)), range(x.shape[1])
    low, high, counts = x[0].copy(), x[0].copy(), np.zeros((3, x.shape[1]), np.int32)
    for row in rows:
        for k in columns:
            low[k], high[k] = min(low[k], x[row, k]), max(high[k], x[row, k])
    for row in rows:
        for k in columns:
            counts[0, k] += x[row, k] == 0
            counts[1, k] += x[row, k] == low[k]
            counts[2, k] += x[row, k] == high[k]
    fill_count = 0
    for k in columns:
        zeros, lows, highs = counts[0, k], counts[1, k], counts[2, k]
        is_extreme = max(lows, highs) > max(zeros, 2)  # an outlier would cause cancellation
        fill[k] = (low[k] if lows >= highs else high[k]) if is_extreme else np.float32(0)
        fill_count += max(lows, highs) if is_extreme else zeros
    return 1 - fill_count / (len(rows) * len(columns))


def estimate_density(x: Array) -> float:
    """Return the approximate fraction of `x` that is not zero."""
    return np.count_nonzero(x[:_SAMPLE_ROWS] != 0) / x[:_SAMPLE_ROWS].size


@parallel_kernel
def linear(thread_count: int, x: Array, fill: Array, weights: Array, bias: Array, z: Array) -> None:
    """z ← xW + b"""
    sums, ones = (
        np.empty((thread_count - 1, len(z), z.shape[1]), np.float32),
        np.ones(len(x), np.float32),
    )
    for thread in prange(thread_count):
        start, end = get_partition_bounds(thread, thread_count, len(weights))
        out = sums[thread - 1] if thread else z
        _multiply(x[:, start:end], ones, fill[start:end], weights[start:end], out, False)
    for thread in prange(thread_count):
        add_partial_sums(thread, thread_count, z, sums, bias)


@parallel_kernel
def accumulate_outer(
    thread_count: int, x: Array, fill: Array, delta: Array, z: Array, accumulates: bool
) -> None:
    """z ← xᵀδ, or z + xᵀδ"""
    ones = np.ones(len(x), np.float32)
    for thread in prange(thread_count):
        start, end = get_partition_bounds(thread, thread_count, len(z))
        _multiply(x.T[start:end], fill[start:end], ones, delta, z[start:end], accumulates)


@parallel_kernel
def masked_matmul(thread_count: int, x: Array, weights: Array, mask: Array, z: Array) -> None:
    """z ← xWᵀ where `mask` is not zero, and 0 elsewhere."""
    for thread in prange(thread_count):
        start, end = get_partition_bounds(thread, thread_count, len(weights))
        for top in range(0, len(x), _HEIGHT):
            for first in range(start, end, _DEPTH):
                rows, units = slice(top, top + _HEIGHT), slice(first, min(first + _DEPTH, end))
                _multiply_masked_block(x[rows], weights[units], mask[rows, units], z[rows, units])


@jit_subroutine
def _multiply(
    x: Array, row_factors: Array, column_factors: Array, y: Array, z: Array, accumulates: bool
) -> None:
    """z ← xy, or z + xy, where most x[i, k] equal row_factors[i]·column_factors[k]."""
    if not len(y):
        z[:] = 0
    for top in range(0, len(x), _HEIGHT):
        for first in range(0, len(y), _DEPTH):
            i, k = slice(top, top + _HEIGHT), slice(first, first + _DEPTH)
            _multiply_block(
                x[i, k], row_factors[i], column_factors[k], y[k], z[i], accumulates or first > 0
            )


@jit_subroutine
def _multiply_block(
    x: Array, row_factors: Array, column_factors: Array, y: Array, z: Array, accumulates: bool
) -> None:
    starts, columns, values = _to_csr(x, row_factors, column_factors)
    tile, width = allocate_aligned(len(y) * VECTOR_WIDTH, np.float32), y.shape[1]
    flat_y, flat_z = y.ravel(), z.ravel()
    for position in range(0, width, VECTOR_WIDTH):
        left, lane_mask = _locate_panel(position, width)
        fill = load_vector(_LANE_MASKS, 0)  # zeros
        for k in range(len(y)):
            store_vector(tile, k * VECTOR_WIDTH, load_vector(flat_y, k * width + left))
            fill = fill + column_factors[k] * load_vector(tile, k * VECTOR_WIDTH)
        for row in range(len(x)):
            total, offset = row_factors[row] * fill, row * width + left
            _prefetch_next(flat_y, flat_z, offset)
            for entry in range(starts[row], starts[row + 1]):
                total = total + values[entry] * load_vector(tile, columns[entry] * VECTOR_WIDTH)
            if accumulates:
                total = load_vector(flat_z, offset) + lane_mask * total
            store_vector(flat_z, offset, total)


@jit_subroutine
def _multiply_masked_block(x: Array, weights: Array, mask: Array, z: Array) -> None:
    """Each entry is accumulated as 16 partial sums, which are reduced last."""
    zeros = np.zeros(max(mask.shape), np.float32)
    starts, columns, _ = _to_csr(mask, zeros, zeros)
    tile, width = allocate_aligned(len(weights) * VECTOR_WIDTH, np.float32), x.shape[1]
    lines, flat_x, flat_w = (
        allocate_aligned(len(columns) * LINE_WIDTH, np.float32),
        x.ravel(),
        weights.ravel(),
    )
    lines[:], z[:] = 0, 0
    for position in range(0, width, VECTOR_WIDTH):
        left, lane_mask = _locate_panel(position, width)
        for k in range(len(weights)):
            store_vector(tile, k * VECTOR_WIDTH, load_vector(flat_w, k * width + left))
        for row in range(len(x)):
            _prefetch_next(flat_w, flat_x, row * width + left)
            x_vector = lane_mask * load_vector(flat_x, row * width + left)
            for entry in range(starts[row], starts[row + 1]):
                add_folded(
                    lines,
                    entry * LINE_WIDTH,
                    x_vector * load_vector(tile, columns[entry] * VECTOR_WIDTH),
                )
    by_entry = lines.reshape(-1, LINE_WIDTH)
    for row in range(len(x)):
        for entry in range(starts[row], starts[row + 1]):
            total = np.float32(0)
            for lane in range(LINE_WIDTH):
                total += by_entry[entry, lane]
            z[row, columns[entry]] = total


@jit_subroutine
def _prefetch_next(a: Array, b: Array, offset: int) -> None:
    """Prefetch one row of the next panel of each matrix."""
    prefetch(a, offset + VECTOR_WIDTH)
    prefetch(b, offset + VECTOR_WIDTH)


@jit_subroutine
def _locate_panel(position: int, width: int) -> tuple[int, Array]:
    """Return a panel's first column, and a mask of the columns that the previous one lacked."""
    left = min(position, width - VECTOR_WIDTH)
    return left, load_vector(_LANE_MASKS, VECTOR_WIDTH - (position - left))


@jit_subroutine
def _to_csr(x: Array, row_factors: Array, column_factors: Array) -> tuple[Array, Array, Array]:
    """Return the row offsets, columns and values of `x` minus its fill values, in CSR form."""
    is_transposed = x.strides[0] < x.strides[1]
    is_nonzero = (
        _find_nonzero(x.T, column_factors, row_factors).T
        if is_transposed
        else _find_nonzero(x, row_factors, column_factors)
    )
    starts, count = np.zeros(len(x) + 1, np.uint32), np.uint64(0)
    columns, values = np.empty(x.size, np.uint32), np.empty(x.size, np.float32)
    for row in range(len(x)):
        for k in range(x.shape[1]):
            columns[count] = k
            count += np.uint64(is_nonzero[row, k])  # a branch would often be mispredicted
        starts[row + 1] = count
        for entry in range(starts[row], starts[row + 1]):
            values[entry] = (
                x[row, columns[entry]] - row_factors[row] * column_factors[columns[entry]]
            )
    return starts, columns[:count], values[:count]


@jit_subroutine
def _find_nonzero(x: Array, row_factors: Array, column_factors: Array) -> Array:
    """Return a mask of where x[i, k] differs from row_factors[i]·column_factors[k]."""
    is_nonzero = np.empty(x.shape, np.uint8)
    for row in range(len(x)):
        values, factor = np.ascontiguousarray(x[row]), row_factors[row]
        for k in range(len(values)):
            is_nonzero[row, k] = values[k] != factor * column_factors[k]
    return is_nonzero
