"""Direct convolution, with its sums in vector registers. Each thread takes its own images.

The forward pass computes a tile of six positions and one cache line of filters at a time. Both
backward passes visit only the maximum of each pooling window, which is a quarter of the work, and
compute a tile of six half-lines of its patch. `convolution.py` prepares and checks the operands.
Indices are unsigned, which skips the wraparound check.
"""

import numpy as np
from numpy import uint64

from dbnrun.arrays import Array
from dbnrun.backend.numpy.fork_join import parallel_kernel, prange
from dbnrun.backend.numpy.jit import jit_subroutine
from dbnrun.backend.numpy.memory import allocate_aligned
from dbnrun.backend.numpy.simd import (
    HALF_LINE_WIDTH,
    LINE_WIDTH,
    load_half_line,
    load_line,
    store_vector,
)

TILE_SIZE = 6
_BLOCK_SIZE = 32  # pooling windows, whose patches stay in the L1 cache
_H = HALF_LINE_WIDTH

Padding = tuple[int, int, int, int]
"""An image row's size and, in the padded image, its stride, the first pixel and the total size."""


@parallel_kernel
def convolve(
    thread_count: int,
    padding: Padding,
    origins: Array,
    offsets: Array,
    filter_count: int,
    window_size: int,
    x: Array,
    panels: Array,
    bias: Array,
    z: Array,
    switches: Array,
) -> None:
    for thread in prange(thread_count):
        padded = _allocate_zeros(padding[3], x)
        maps = _allocate_zeros(len(origins) * filter_count + LINE_WIDTH, x)
        for i in range(len(x) * thread // thread_count, len(x) * (thread + 1) // thread_count):
            _copy_rows(padding, x[i], padded, True)
            _convolve_image(origins, offsets, filter_count, padded, panels, maps)
            _pool(window_size, maps, bias, z[i], switches[i])


@parallel_kernel
def convolve_transposed(
    thread_count: int,
    padding: Padding,
    origins: Array,
    segments: Array,
    window_size: int,
    delta: Array,
    switches: Array,
    filters: Array,
    x: Array,
) -> None:
    for thread in prange(thread_count):
        for i in range(len(x) * thread // thread_count, len(x) * (thread + 1) // thread_count):
            padded = _allocate_zeros(padding[3], x)
            _transpose_image(origins, segments, window_size, delta[i], switches[i], filters, padded)
            _copy_rows(padding, x[i], padded, False)


@parallel_kernel
def correlate(
    thread_count: int,
    padding: Padding,
    origins: Array,
    segments: Array,
    x: Array,
    delta: Array,
    switches: Array,
    sums: Array,
) -> None:
    for thread in prange(thread_count):
        padded = _allocate_zeros(padding[3], x)
        for i in range(len(x) * thread // thread_count, len(x) * (thread + 1) // thread_count):
            _copy_rows(padding, x[i], padded, True)
            _correlate_image(origins, segments, padded, delta[i], switches[i], sums[thread])


@jit_subroutine
def _allocate_zeros(size: int, like: Array) -> Array:
    zeros = allocate_aligned(size, like.dtype)
    for i in range(size):
        zeros[i] = 0
    return zeros


@jit_subroutine
def _copy_rows(padding: Padding, image: Array, padded: Array, is_source: bool) -> None:
    """Copy `image` into `padded` if it `is_source`, and otherwise out of it."""
    size, stride, start, _ = padding
    for y in range(len(image) // size):
        inner, outer = uint64(y * size), uint64(start + y * stride)
        if is_source:
            for i in range(uint64(size)):
                padded[outer + uint64(i)] = image[inner + uint64(i)]
        else:
            for i in range(uint64(size)):
                image[inner + uint64(i)] = padded[outer + uint64(i)]


@jit_subroutine
def _convolve_image(
    origins: Array, offsets: Array, filter_count: int, padded: Array, panels: Array, maps: Array
) -> None:
    """The last panel may overhang into the next position, so it is stored before the others."""
    zero = load_line(padded, len(padded) - LINE_WIDTH)
    for panel in range((filter_count - 1) // LINE_WIDTH, -1, -1):
        first = panel * len(offsets) * LINE_WIDTH
        for p in range(0, len(origins), TILE_SIZE):
            o0, o1, o2 = origins[p], origins[p + 1], origins[p + 2]
            o3, o4, o5 = origins[p + 3], origins[p + 4], origins[p + 5]
            z0 = z1 = z2 = z3 = z4 = z5 = zero
            for k in range(len(offsets)):
                w, i = load_line(panels, first + k * LINE_WIDTH), offsets[k]
                z0, z1 = z0 + padded[o0 + i] * w, z1 + padded[o1 + i] * w
                z2, z3 = z2 + padded[o2 + i] * w, z3 + padded[o3 + i] * w
                z4, z5 = z4 + padded[o4 + i] * w, z5 + padded[o5 + i] * w
            out = p * filter_count + panel * LINE_WIDTH
            store_vector(maps, out, z0)
            store_vector(maps, out + filter_count, z1)
            store_vector(maps, out + 2 * filter_count, z2)
            store_vector(maps, out + 3 * filter_count, z3)
            store_vector(maps, out + 4 * filter_count, z4)
            store_vector(maps, out + 5 * filter_count, z5)


@jit_subroutine
def _pool(window_size: int, maps: Array, bias: Array, z: Array, switches: Array) -> None:
    """Set `z` to the maximum of each window, and `switches` to its index in the window."""
    for i in range(len(bias)):
        maps[i] += bias[i]
    for i in range(len(z)):
        z[i], switches[i] = maps[i], 0
    for index in range(1, window_size):
        values = maps[index * len(z) :]
        for i in range(len(z)):
            switches[i] = max(switches[i], np.uint8(index * (values[i] > z[i])))
            z[i] = max(z[i], values[i])


@jit_subroutine
def _correlate_image(
    origins: Array, segments: Array, padded: Array, delta: Array, switches: Array, sums: Array
) -> None:
    """Add δ times the patch of each maximum to its filter's row of `sums`."""
    filter_count, flat = len(sums), sums.ravel()
    window_count = len(delta) // filter_count
    for first in range(0, window_count, _BLOCK_SIZE):
        for s in range(0, len(segments), TILE_SIZE):
            s0, s1, s2 = segments[s], segments[s + 1], segments[s + 2]
            s3, s4, s5 = segments[s + 3], segments[s + 4], segments[s + 5]
            for f in range(filter_count):
                out = (f * len(segments) + s) * _H
                g0, g1 = load_half_line(flat, out), load_half_line(flat, out + _H)
                g2, g3 = load_half_line(flat, out + 2 * _H), load_half_line(flat, out + 3 * _H)
                g4, g5 = load_half_line(flat, out + 4 * _H), load_half_line(flat, out + 5 * _H)
                for window in range(first, min(first + _BLOCK_SIZE, window_count)):
                    unit = uint64(window * filter_count + f)
                    d, o = (
                        delta[unit],
                        origins[uint64(np.int64(switches[unit]) * window_count + window)],
                    )
                    g0 = g0 + d * load_half_line(padded, o + s0)
                    g1 = g1 + d * load_half_line(padded, o + s1)
                    g2 = g2 + d * load_half_line(padded, o + s2)
                    g3 = g3 + d * load_half_line(padded, o + s3)
                    g4 = g4 + d * load_half_line(padded, o + s4)
                    g5 = g5 + d * load_half_line(padded, o + s5)
                store_vector(flat, out, g0)
                store_vector(flat, out + _H, g1)
                store_vector(flat, out + 2 * _H, g2)
                store_vector(flat, out + 3 * _H, g3)
                store_vector(flat, out + 4 * _H, g4)
                store_vector(flat, out + 5 * _H, g5)


@jit_subroutine
def _transpose_image(
    origins: Array,
    segments: Array,
    window_size: int,
    delta: Array,
    switches: Array,
    filters: Array,
    padded: Array,
) -> None:
    """Add to each patch of `padded` the filters whose maximum it is, each times its δ."""
    filter_count, flat = len(filters), filters.ravel()
    window_count, zero = len(delta) // filter_count, load_half_line(padded, 0)
    counts = np.empty(_BLOCK_SIZE * window_size, np.int64)  # of the terms of each patch
    rows = np.empty(len(counts) * filter_count, np.int32)  # each term's offset in `filters`
    values = np.empty(len(rows), delta.dtype)
    for first in range(0, window_count, _BLOCK_SIZE):
        size = min(_BLOCK_SIZE, window_count - first)
        counts[:] = 0
        for f in range(filter_count):
            for window in range(size):
                unit = uint64((first + window) * filter_count + f)
                patch = uint64(np.int64(switches[unit]) * _BLOCK_SIZE + window)
                term = patch * uint64(filter_count) + uint64(counts[patch])
                rows[term], values[term] = f * filters.shape[1], delta[unit]
                counts[patch] += delta[unit] != 0
        for s in range(0, len(segments), TILE_SIZE):
            for index in range(window_size):
                for window in range(size):
                    start = (index * _BLOCK_SIZE + window) * filter_count
                    x0 = x1 = x2 = x3 = x4 = x5 = zero
                    for entry in range(start, start + counts[index * _BLOCK_SIZE + window]):
                        d, w = values[uint64(entry)], rows[uint64(entry)] + s * _H
                        x0 = x0 + d * load_half_line(flat, w)
                        x1 = x1 + d * load_half_line(flat, w + _H)
                        x2 = x2 + d * load_half_line(flat, w + 2 * _H)
                        x3 = x3 + d * load_half_line(flat, w + 3 * _H)
                        x4 = x4 + d * load_half_line(flat, w + 4 * _H)
                        x5 = x5 + d * load_half_line(flat, w + 5 * _H)
                    o = origins[uint64(index * window_count + first + window)]
                    s0, s1, s2 = o + segments[s], o + segments[s + 1], o + segments[s + 2]
                    s3, s4, s5 = o + segments[s + 3], o + segments[s + 4], o + segments[s + 5]
                    store_vector(padded, s0, load_half_line(padded, s0) + x0)
                    store_vector(padded, s1, load_half_line(padded, s1) + x1)
                    store_vector(padded, s2, load_half_line(padded, s2) + x2)
                    store_vector(padded, s3, load_half_line(padded, s3) + x3)
                    store_vector(padded, s4, load_half_line(padded, s4) + x4)
                    store_vector(padded, s5, load_half_line(padded, s5) + x5)
