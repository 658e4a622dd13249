"""The interface of a back end, with NumPy's implementation."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TypeVar

from dbnrun.arrays import Array, get_chunk_size
from dbnrun.backend.numpy import threads
from dbnrun.backend.numpy.memory import copy_aligned

_MAX_CACHED_BYTES = 200 * 2**20
_MIN_COMPILED_WORK = 2_000_000  # multiply-adds; smaller products do not amortise their compilation
_PREFETCHED_ROWS = 256  # few enough to stay in the CPU cache

Item = TypeVar("Item")
Result = TypeVar("Result")


class Backend:
    """Decides where arrays are stored and how work is scheduled. This class is NumPy's."""

    is_host = True  # arrays are in main memory, so `to_device` transfers nothing

    def activate(self) -> AbstractContextManager[None]:
        """Return the context that holds this back end's process-wide settings."""
        return threads.limit_blas_threads(threads.get_available_threads())

    def to_device(self, x: Array) -> Array:
        """Return `x` as an array of this back end. It may share memory with `x`."""
        return x

    def copy(self, x: Array) -> Array:
        """Return a contiguous copy of `x` on the device, for in-place updates."""
        return copy_aligned(x)

    def can_cache(self, byte_count: int) -> bool:
        """Return True if a data set of `byte_count` bytes may be kept on the device."""
        return byte_count <= _MAX_CACHED_BYTES

    def get_prefetch_row_count(self, feature_count: int) -> int:
        """Return how many rows a data loader should gather and transform at once."""
        return min(_PREFETCHED_ROWS, get_chunk_size(feature_count))

    def choose_thread_count(self, row_count: int, weight_count: int) -> int:
        """Return the thread count for products of `row_count` rows with `weight_count` weights."""
        return threads.choose_thread_count(row_count, weight_count)

    def optimize_for_steps(self, row_count: int, weight_count: int) -> AbstractContextManager[None]:
        """Return a context for many consecutive products of this size with the same weights."""
        if row_count * weight_count < _MIN_COMPILED_WORK:
            return threads.limit_blas_threads(1)
        return threads.parallel_region(self.choose_thread_count(row_count, weight_count))

    def optimize_for_chunk(self, row_count: int, weight_count: int) -> AbstractContextManager[None]:
        """Return a context for a few products of this size. It compiles nothing."""
        return threads.limit_for_products(row_count, weight_count)

    def map_chunks(
        self, function: Callable[[Item], Result], chunks: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `function(chunk)` for each chunk, in order. Calls may run concurrently."""
        return threads.parallel_map(function, chunks)
