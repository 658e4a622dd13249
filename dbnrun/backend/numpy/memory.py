"""Arrays aligned to a cache line, so that no vector load crosses two."""

from math import prod

import numpy as np
from numpy.typing import DTypeLike

from dbnrun.arrays import Array
from dbnrun.backend.numpy.jit import jit_subroutine

_CACHE_LINE = 64  # bytes


@jit_subroutine
def allocate_aligned(length: int, dtype: DTypeLike) -> Array:
    memory = np.empty(length + _CACHE_LINE, dtype)
    start = -np.int64(memory.ctypes.data) % _CACHE_LINE // memory.itemsize
    return memory[start : start + length]


def create_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    return allocate_aligned(prod(shape), dtype).reshape(shape)


def copy_aligned(array: Array) -> Array:
    copy = create_aligned(array.shape, array.dtype)
    copy[...] = array
    return copy
