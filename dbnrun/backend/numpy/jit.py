"""Compilation of the few loops that NumPy would run as many passes over memory, or on one core.

Numba is slow to import and prediction never needs it, so nothing happens before the first call.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from pickle import UnpicklingError
from threading import Lock
from types import FunctionType
from typing import Any, TypeVar, cast
from zlib import crc32

import numpy as np

from dbnrun.backend.numpy.simd import register_intrinsics
from dbnrun.io.compilation_notice import notify_of_compilation

Function = TypeVar("Function", bound=Callable[..., object])

# A subroutine may reorder its sums and fuse them with products, as vector instructions need.
_FASTMATH_FLAGS = {"reassoc", "contract"}
_ONLY_PRANGE = dict.fromkeys(
    ["comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"], False
)

_unregistered: list[Callable[..., object]] = []

_lock = Lock()


def jit_kernel(function: Function, parallel: bool = False) -> Function:
    """Compile `function` on first use, and cache the machine code on disk."""
    dispatcher = None

    @wraps(function)
    def call_kernel(*arguments: object) -> Any:
        nonlocal dispatcher
        if dispatcher is None:
            dispatcher = _create_dispatcher(function, parallel)
        try:
            return dispatcher(*arguments)
        except (EOFError, UnpicklingError):  # its cache is corrupt
            dispatcher.recompile()
            return dispatcher(*arguments)

    return cast(Function, call_kernel)


def jit_subroutine(function: Function) -> Function:
    """Make `function` callable from kernels."""
    _unregistered.append(function)
    return function


def _create_dispatcher(function: Any, parallel: bool) -> Any:
    with _lock:
        import numba
        from numba.extending import register_jitable

        from dbnrun.backend.numpy.jit_cache import LockedFunctionCache

        if numba.config.DISABLE_JIT:
            return np.errstate(over="ignore")(function)  # integer overflow is intended
        register_intrinsics()
        while _unregistered:
            register_jitable(fastmath=_FASTMATH_FLAGS, error_model="numpy")(_unregistered.pop())
        names = function.__globals__ | ({"prange": numba.prange} if parallel else {})
        clone = FunctionType(function.__code__, names)
        # Numba's cache is keyed by this name, and sees changes only in the function's own file.
        clone.__qualname__ += f"_{parallel:d}_{_hash_sources():x}"
        dispatcher = numba.njit(
            nogil=True, error_model="numpy", parallel=parallel and dict(_ONLY_PRANGE)
        )(clone)
        with suppress(RuntimeError):  # without a writable directory, each process compiles anew
            dispatcher._cache = LockedFunctionCache(clone, notify_of_compilation)
        return dispatcher


@cache
def _hash_sources() -> int:
    return crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))
