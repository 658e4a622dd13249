"""Convolution with max pooling: the layout of the operands, and the kernels' threads."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.geometry import Geometry
from dbnrun.backend.numpy import convolution_kernels as kernels
from dbnrun.backend.numpy import threads
from dbnrun.backend.numpy.memory import copy_aligned
from dbnrun.backend.numpy.simd import HALF_LINE_WIDTH, LINE_WIDTH

_WORK_PER_THREAD = 500_000  # multiply-adds


class _Layout(NamedTuple):
    """Where the patches lie in a flat, padded image.

    They are ordered by their index in the pooling window, and then by window. A window that
    overhangs the border repeats its last position, which changes neither maximum nor gradient.
    """

    padding: kernels.Padding
    origins: Array  # the offset of each patch, filled up to whole tiles
    positions: Array  # the index of each patch in the feature map before pooling
    offsets: Array  # of each element, within its patch
    segments: Array  # the offsets of the half-lines that cover a patch, in whole tiles
    lanes: Array  # the index of each element in those half-lines


def _fill_tiles(offsets: Array) -> Array:
    return np.pad(offsets.ravel(), (0, -offsets.size % kernels.TILE_SIZE)).astype(np.uint64)


@lru_cache(64)
def _create_layout(g: Geometry) -> _Layout:
    map_height, map_width, _ = g.map_shape
    if min(map_height, map_width, *g[:6], *g[8:]) < 1 or min(g.pad_height, g.pad_width) < 0:
        raise ValueError(f"{g} is not a valid convolution")
    dy, dx, top, left = np.indices((g.pool_height, g.pool_width, *g.output_shape[:2]))
    y = np.minimum(top * g.pool_height + dy, map_height - 1).ravel()
    x = np.minimum(left * g.pool_width + dx, map_width - 1).ravel()
    stride = (g.width + 2 * g.pad_width) * g.channels
    start, size = g.pad_height * stride + g.pad_width * g.channels, g.height + 2 * g.pad_height
    rows, columns = np.arange(g.kernel_height)[:, None], np.arange(g.kernel_width * g.channels)
    segments = rows * stride + columns[::HALF_LINE_WIDTH]
    return _Layout(
        (g.width * g.channels, stride, start, size * stride + LINE_WIDTH),
        _fill_tiles(y * stride + x * g.channels),
        y * map_width + x,
        (rows * stride + columns).ravel().astype(np.uint64),
        _fill_tiles(segments),
        (rows * segments.shape[1] * HALF_LINE_WIDTH + columns).ravel(),
    )


def _conform(x: Array, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    """Return `x` in C order as `dtype`. Its `shape` is checked here, as the kernels check none."""
    if x.shape != shape:
        raise ValueError(f"a convolution's operand has shape {x.shape}; expected {shape}")
    return np.require(x, dtype, ["C", "W"])


def _conform_gradient(
    delta: Array, switches: Array | None, g: Geometry, dtype: np.dtype[np.generic]
) -> tuple[Array, Array]:
    shape = len(delta), g.output_count
    switches = np.zeros(shape, np.uint8) if switches is None else switches
    return _conform(delta, shape, dtype), _conform(switches, shape, np.dtype(np.uint8))


def _count_threads(row_count: int, geometry: Geometry) -> int:
    work = row_count * geometry.multiply_add_count
    return max(1, min(row_count, threads.count_product_threads(work, _WORK_PER_THREAD)))


def convolve(x: Array, weights: Array, bias: Array | None, g: Geometry) -> tuple[Array, Array]:
    layout, n, dtype = _create_layout(g), len(x), np.result_type(x, weights, np.float32)
    weights = _conform(weights, g.weight_shape, dtype)
    panels = np.zeros((len(weights), -(-g.filter_count // LINE_WIDTH) * LINE_WIDTH), dtype)
    panels[:, : g.filter_count] = weights
    panels = copy_aligned(panels.reshape(len(weights), -1, LINE_WIDTH).transpose(1, 0, 2))
    if bias is None:
        bias = np.zeros(0, dtype)
    else:
        bias = _conform(bias, (math.prod(g.map_shape),), dtype).reshape(-1, g.filter_count)
        bias = bias.take(layout.positions, axis=0).ravel()
    z, switches = np.empty((n, g.output_count), dtype), np.empty((n, g.output_count), np.uint8)
    kernels.convolve(
        _count_threads(n, g),
        layout.padding,
        layout.origins,
        layout.offsets,
        g.filter_count,
        g.pool_height * g.pool_width,
        *(_conform(x, (n, g.input_count), dtype), panels.ravel(), bias, z, switches),
    )
    return z, switches


def convolve_transposed(delta: Array, switches: Array | None, weights: Array, g: Geometry) -> Array:
    layout, n, dtype = _create_layout(g), len(delta), np.result_type(delta, weights, np.float32)
    filters = np.zeros((g.filter_count, len(layout.segments) * HALF_LINE_WIDTH), dtype)
    filters[:, layout.lanes] = _conform(weights, g.weight_shape, dtype).T
    x = np.empty((n, g.input_count), dtype)
    kernels.convolve_transposed(
        _count_threads(n, g),
        layout.padding,
        layout.origins,
        layout.segments,
        g.pool_height * g.pool_width,
        *(*_conform_gradient(delta, switches, g, dtype), copy_aligned(filters), x),
    )
    return x


def correlate(x: Array, delta: Array, switches: Array | None, g: Geometry) -> Array:
    layout, n, dtype = _create_layout(g), len(delta), np.result_type(x, delta, np.float32)
    shape = _count_threads(n, g), g.filter_count, len(layout.segments) * HALF_LINE_WIDTH
    x, sums = _conform(x, (n, g.input_count), dtype), copy_aligned(np.zeros(shape, dtype))
    gradient = _conform_gradient(delta, switches, g, dtype)
    kernels.correlate(
        len(sums), layout.padding, layout.origins, layout.segments, x, *gradient, sums
    )
    return np.asarray(sums.sum(axis=0).T[layout.lanes])
