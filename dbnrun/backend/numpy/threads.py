"""Thread counts, limited by the cores of the process and by the size of the work."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib import import_module
from itertools import chain, islice
from typing import TypeVar

from threadpoolctl import OpenBLASController, ThreadpoolController

from dbnrun.arrays import Array
from dbnrun.backend.numpy.fork_join import has_fast_thread_pool, limit_numba_threads

# What each kind of BLAS reads as it starts. Apple's Accelerate can be limited in no other way.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_WORK_PER_THREAD = 2_000_000  # multiply-adds; with fewer, waking a thread costs more than it saves
_ELEMENTS_PER_THREAD = 8000
_ROWS_PER_THREAD = 8
_ITEMS_PER_THREAD = 4
_WORKER_PREFIX = "dbnrun-worker"  # of threads that must not start further threads

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Region(threading.local):
    size = 0


_region = _Region()
_lock = threading.Lock()
_limits: dict[int, list[int]] = {}  # those in force in each Python thread, innermost last
_default_count = 1  # BLAS's own count, from before the first of them


@cache
def get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def count_cores() -> int:
    """Return the number of cores that affinity and any container's CPU quota allow."""
    from loky import cpu_count

    return int(cpu_count())


def _get_default_count() -> int:
    if _limits:
        return _default_count
    return max(
        (library.num_threads for library in get_blas_controller().lib_controllers),
        default=count_cores(),
    )


def get_available_threads() -> int:
    """Return the usable thread count, ignoring any limit that training has set."""
    with _lock:
        return min(_get_default_count(), count_cores())


def choose_thread_count(row_count: int, weight_count: int) -> int:
    """Return the thread count for products of `row_count` rows with `weight_count` weights."""
    return max(
        1,
        min(
            get_available_threads(),
            -(-row_count // _ROWS_PER_THREAD),
            row_count * weight_count // _WORK_PER_THREAD,
        ),
    )


@contextmanager
def limit_blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS to `count` threads within the context."""
    global _default_count
    with _lock:
        _default_count = _get_default_count()
        stack = _limits.setdefault(threading.get_ident(), [])
        stack.append(count)
        _set_blas_threads(count)
    try:
        yield
    finally:
        with _lock:
            stack.pop()
            if not stack:
                del _limits[threading.get_ident()]
            _set_blas_threads(stack[-1] if stack else _default_count)


@contextmanager
def parallel_region(count: int) -> Iterator[None]:
    """Within the context, products and updates use compiled kernels on `count` threads.

    Each thread calls single-threaded BLAS on its partition, since two pools of spinning threads
    would compete for the cores. Where that is impossible or slow, BLAS's threads are used.
    """
    _load_compiled_blas()
    can_call_blas = (
        get_blas_controller().lib_controllers and sys.byteorder == "little"
    )  # see dense.py
    is_possible = can_call_blas and (count == 1 or has_fast_thread_pool())
    previous, _region.size = _region.size, count if is_possible else 0
    try:
        pool = limit_numba_threads(count) if _region.size > 1 else nullcontext()
        with limit_blas_threads(1 if is_possible else count), pool:
            yield
    finally:
        _region.size = previous


@cache
def _load_compiled_blas() -> None:
    """Compiled code calls SciPy's BLAS, which may be a second library."""
    import_module("scipy.linalg.cython_blas")
    get_blas_controller.cache_clear()


def count_product_threads(work: int, min_work: int) -> int:
    """Return how many threads get at least `min_work` of `work`, or 0 outside a region."""
    return min(_region.size, max(1, work // min_work))


def count_elementwise_threads(x: Array) -> int:
    """Return the thread count for an elementwise pass over `x`."""
    return min(_region.size, x.size // _ELEMENTS_PER_THREAD) or 1


def limit_for_products(row_count: int, weight_count: int) -> AbstractContextManager[None]:
    """Limit BLAS to the useful thread count, unless that takes longer than the product."""
    is_large = row_count >= _ROWS_PER_THREAD and not threading.current_thread().name.startswith(
        _WORKER_PREFIX
    )
    return (
        limit_blas_threads(choose_thread_count(row_count, weight_count))
        if is_large
        else nullcontext()
    )


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function` of each of `items`, in order, from a thread pool with a bounded queue."""
    items = iter(items)
    group = list(islice(items, 2))
    count = get_available_threads() if len(group) > 1 else 1
    if count == 1:
        yield from map(function, chain(group, items))
        return
    from concurrent.futures import ThreadPoolExecutor  # slow to import, and one item never needs it

    def call_in_worker(item: Item) -> Result:
        with _lock:
            _set_blas_threads(1)  # for a BLAS that keeps a count for each thread
        return function(item)

    with ThreadPoolExecutor(count, _WORKER_PREFIX) as pool:
        while group := group + list(islice(items, _ITEMS_PER_THREAD * count - len(group))):
            with limit_blas_threads(1):
                results, group = list(pool.map(call_in_worker, group)), []
            yield from results


def _set_blas_threads(count: int) -> None:
    """Set BLAS's thread count.

    MKL has one for each Python thread. OpenBLAS on pthreads has one for the process, which must be
    the minimum: a higher one would change the rounding in another thread's region.
    """
    lowest = min((stack[-1] for stack in _limits.values()), default=count)
    OpenBLASController.clear_controlling_thread(force=True)  # or it would ignore other threads
    for library in get_blas_controller().lib_controllers:
        is_shared = getattr(library, "threading_layer", None) == "pthreads"
        library.set_num_threads(min(lowest, count) if is_shared else count)
    OpenBLASController.clear_controlling_thread()
