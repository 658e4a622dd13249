"""Kernels that partition their work among Numba's threads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from threading import Lock
from typing import Any, cast

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.numpy.jit import Function, jit_kernel, jit_subroutine

prange = range
"""In a parallel kernel, the loop whose iterations run on different threads."""

_ALIGNMENT = 16  # of partition bounds, for vector instructions and cache lines

# How long a GNU OpenMP thread waits for work before it sleeps. At the default of 300,000, two runs
# that share the same cores each take several times as long.
_SPIN_COUNT_VARIABLE = "GOMP_SPINCOUNT"

_FORKED_WITHOUT_EXEC = 0x40  # Linux's process flag PF_FORKNOEXEC

_pool_lock = Lock()  # not every kind of Numba's thread pool can serve two Python threads at once


def parallel_kernel(function: Function) -> Function:
    """Compile `function`, whose first argument is the thread count of its `prange` loop.

    If the thread pool is busy, the partitions run serially, with the same result.
    """
    serial, parallel = jit_kernel(function), jit_kernel(function, parallel=True)

    @wraps(function)
    def call_kernel(thread_count: int, *arguments: object) -> Any:
        if thread_count == 1 or not _pool_lock.acquire(blocking=False):
            return serial(thread_count, *arguments)
        try:
            return parallel(thread_count, *arguments)
        finally:
            _pool_lock.release()

    return cast(Function, call_kernel)


@cache
def has_fast_thread_pool() -> bool:
    """Start Numba's threads. Return False without OpenMP or TBB, where they wake too slowly."""
    import numba

    is_unset = os.environ.keys().isdisjoint([_SPIN_COUNT_VARIABLE, "OMP_WAIT_POLICY"])
    if is_unset:
        os.environ[_SPIN_COUNT_VARIABLE] = "5000"
    try:
        numba.get_num_threads()
    finally:
        if is_unset:
            os.environ.pop(_SPIN_COUNT_VARIABLE, None)
    return bool(numba.threading_layer() != "workqueue")


@contextmanager
def limit_numba_threads(count: int) -> Iterator[None]:
    """Let parallel kernels wake at most `count` threads."""
    import numba

    previous = numba.get_num_threads()
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    try:
        yield
    finally:
        numba.set_num_threads(previous)


@jit_subroutine
def get_partition_bounds(thread: int, thread_count: int, length: int) -> tuple[int, int]:
    """Return the start and end of the partition of `range(length)` for `thread`."""
    block_count = -(-length // _ALIGNMENT)
    start, end = block_count * thread // thread_count, block_count * (thread + 1) // thread_count
    return min(start * _ALIGNMENT, length), min(end * _ALIGNMENT, length)


@jit_subroutine
def get_partition_range(thread: int, thread_count: int, length: int) -> range:
    """Return the partition for `thread` as unsigned indices, which skip the wraparound check."""
    start, end = get_partition_bounds(thread, thread_count, length)
    return range(np.uint64(start), np.uint64(end))


@jit_subroutine
def add_partial_sums(thread: int, thread_count: int, z: Array, sums: Array, bias: Array) -> None:
    """Add the other threads' `sums`, and any `bias`, to the rows of `z` for `thread`."""
    for row in range(len(z) * thread // thread_count, len(z) * (thread + 1) // thread_count):
        for other in range(len(sums)):
            for j in range(z.shape[1]):
                z[row, j] += sums[other, row, j]
        for j in range(len(bias)):
            z[row, j] += bias[j]


def _disable_inherited_openmp() -> None:
    """Run kernels serially in a forked process that holds an OpenMP runtime.

    GNU OpenMP's threads do not survive a fork, whichever library started them, and a child that
    enters a parallel region waits for them forever.
    """
    with suppress(OSError):  # only Linux has these files, and that runtime by default
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        if flags & _FORKED_WITHOUT_EXEC and b"libgomp" in Path("/proc/self/maps").read_bytes():
            _pool_lock.acquire(blocking=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disable_inherited_openmp)
    _disable_inherited_openmp()  # the fork may precede this import
