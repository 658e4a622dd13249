"""BLAS's sgemm, called from compiled code so that each thread computes one block.

BLAS first packs both matrices, which takes a fifth of the time for a batch of 100 and most of it
for a batch of 10. On AVX-512, OpenBLAS skips packing for small products, so there a block is
divided into small tiles.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.numpy import threads
from dbnrun.backend.numpy.fork_join import (
    add_partial_sums,
    get_partition_bounds,
    parallel_kernel,
    prange,
)
from dbnrun.backend.numpy.jit import jit_subroutine

SMALL_WORK = 10**6  # OpenBLAS's limit on a small product's multiply-adds,
_SMALL_RESULT = 1200  # and on its cells where the second matrix is transposed
_TILE_WIDTH, _TILE_STEP = 64, 6  # the columns and rows that its kernel holds in registers
_TILE_DEPTH = 256
_MIN_TILE_DEPTH = 100  # terms in a sum, for the tiles of a transposed matrix to pay
_ROWS, _COLUMNS, _INNER = range(3)  # the axes along which a product can be split
_MIN_PARTITION_SIZE = 16
_NOT_TRANSPOSED, _TRANSPOSED = b"NT"


@cache
def supports_small_kernels() -> bool:
    kernels = {library.get("architecture") for library in threads.get_blas_controller().info()}
    return bool(kernels) and kernels <= {"SkylakeX", "Cooperlake", "SapphireRapids"}


def matmul(thread_count: int, x: Array, y: Array, bias: Array, z: Array) -> None:
    """Set `z` to xy + bias, where `x` and `y` may be transposed views.

    The work is split along the weights' rows, if the partial sums are smaller than the weights. In
    xᵀδ those are the result's rows, and in xWᵀ its columns.
    """
    x_transposed, y_transposed = not x.flags.c_contiguous, not y.flags.c_contiguous
    split_axis = _ROWS if x_transposed else _COLUMNS if y_transposed else _INNER
    if (*z.shape, len(y))[split_axis] < thread_count * (
        len(x) / 2 if split_axis == _INNER else _MIN_PARTITION_SIZE
    ):
        split_axis = _ROWS if len(z) > z.shape[1] else _COLUMNS
    layout = (
        supports_small_kernels() and not (y_transposed and len(y) < _MIN_TILE_DEPTH),
        x_transposed,
        y_transposed,
    )
    _matmul_kernel(
        thread_count, split_axis, _load_sgemm(), *layout, x.ravel("K"), y.ravel("K"), bias, z
    )


@parallel_kernel
def matvec(thread_count: int, weights: Array, vector: Array, is_right_operand: bool) -> Array:
    """Return Wv or vW, for W in C order. In sgemm, packing W would take most of the time."""
    sums = np.zeros((thread_count, weights.shape[0 if is_right_operand else 1]), np.float32)
    for thread in prange(thread_count):
        start, end = get_partition_bounds(thread, thread_count, len(weights))
        _multiply_rows(weights, vector, is_right_operand, start, end, sums[thread])
    total: Array = sums.sum(axis=0)
    return total


@jit_subroutine
def _multiply_rows(
    weights: Array, vector: Array, is_right_operand: bool, start: int, end: int, out: Array
) -> None:
    """Add the contribution of `weights[start:end]` to `out`."""
    for index in range(start, end):
        row = weights[index]
        if is_right_operand:
            total = np.float32(0)
            for column in range(len(row)):
                total += row[column] * vector[column]
            out[index] = total
        else:
            factor = vector[index]
            for column in range(len(row)):
                out[column] += factor * row[column]


@cache
def _load_sgemm() -> Any:
    from numba.extending import get_cython_function_address

    address = get_cython_function_address("scipy.linalg.cython_blas", "sgemm")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)(address)


@parallel_kernel
def _matmul_kernel(
    thread_count: int,
    split_axis: int,
    sgemm: Any,
    use_tiles: bool,
    x_transposed: bool,
    y_transposed: bool,
    x: Array,
    y: Array,
    bias: Array,
    z: Array,
) -> None:
    sums = np.empty(
        (thread_count - 1 if split_axis == _INNER else 0, len(z), z.shape[1]), np.float32
    )
    for thread in prange(thread_count):
        out = sums[thread - 1] if thread and len(sums) else z
        _multiply_block(
            thread,
            thread_count,
            split_axis,
            sgemm,
            use_tiles,
            x_transposed,
            y_transposed,
            x,
            y,
            out,
        )
    if len(sums) or len(bias):
        for thread in prange(thread_count):
            add_partial_sums(thread, thread_count, z, sums, bias)


@jit_subroutine
def _multiply_block(
    thread: int,
    thread_count: int,
    split_axis: int,
    sgemm: Any,
    use_tiles: bool,
    x_transposed: bool,
    y_transposed: bool,
    x: Array,
    y: Array,
    z: Array,
) -> None:
    """Compute the block of `thread`. BLAS is column-major, so it computes zᵀ = yᵀxᵀ."""
    (row_count, column_count), inner_size = z.shape, x.size // len(z)
    top, bottom = (
        get_partition_bounds(thread, thread_count, row_count)
        if split_axis == _ROWS
        else (0, row_count)
    )
    left, right = (
        get_partition_bounds(thread, thread_count, column_count)
        if split_axis == _COLUMNS
        else (0, column_count)
    )
    first, last = (
        get_partition_bounds(thread, thread_count, inner_size)
        if split_axis == _INNER
        else (0, inner_size)
    )
    if first == last:
        z[:] = 0
        return
    height, width, depth = (
        _get_tile_shape(last - first, column_count, y_transposed)
        if use_tiles
        else (row_count, column_count, inner_size)
    )
    x_row_stride, x_column_stride = (1, row_count) if x_transposed else (inner_size, 1)
    y_row_stride, y_column_stride = (1, inner_size) if y_transposed else (column_count, 1)
    # BLAS takes integers by pointer. A little-endian int64 is valid for LP64 and ILP64 builds.
    strides = np.array(
        [y_row_stride * y_column_stride, x_row_stride * x_column_stride, column_count], np.int64
    )
    transpose_flags = np.array(
        [
            _TRANSPOSED if is_transposed else _NOT_TRANSPOSED
            for is_transposed in (y_transposed, x_transposed)
        ],
        np.uint8,
    )
    sizes, factors = np.empty(3, np.int64), np.ones(2, np.float32)
    for j in range(left, right, width):
        for k in range(first, last, depth):
            for i in range(top, bottom, height):
                sizes[0], sizes[1] = min(width, right - j), min(height, bottom - i)
                sizes[2], factors[1] = min(depth, last - k), k > first  # later tiles are added
                sgemm(
                    transpose_flags.ctypes, transpose_flags[1:].ctypes,
                    sizes.ctypes, sizes[1:].ctypes, sizes[2:].ctypes, factors.ctypes,
                    y[k * y_row_stride + j * y_column_stride :].ctypes, strides.ctypes,
                    x[i * x_row_stride + k * x_column_stride :].ctypes, strides[1:].ctypes,
                    factors[1:].ctypes, z[i, j:].ctypes, strides[2:].ctypes,
                )  # fmt: skip


@jit_subroutine
def _get_tile_shape(inner_size: int, column_count: int, y_transposed: bool) -> tuple[int, int, int]:
    """Return the height, width and depth of a product that OpenBLAS treats as small."""
    width = min(column_count, _TILE_WIDTH)
    max_depth = SMALL_WORK // _SMALL_RESULT if y_transposed else _TILE_DEPTH
    depth = -(-inner_size // -(-inner_size // max_depth))
    height = (_SMALL_RESULT if y_transposed else SMALL_WORK // depth) // width
    return height - height % _TILE_STEP, width, depth
