"""Numba's on-disk cache, made safe for concurrent processes and for a full disk."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from numba.core.caching import FunctionCache


class LockedFunctionCache(FunctionCache):  # type: ignore[misc]
    """Serialises access to the cache index.

    Numba numbers the data files by reading the index. Without a lock, two processes that compile
    different signatures can take the same number, and one then runs the other's machine code.
    """

    def __init__(self, function: Any, on_miss: Callable[[], None]) -> None:
        super().__init__(function)
        self._on_miss = on_miss

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        overload = None
        with suppress(OSError), self._create_lock():
            overload = super().load_overload(signature, target_context)
        if overload is None:
            self._on_miss()
        return overload

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(OSError), self._create_lock():
            try:
                super().save_overload(signature, compile_result)
            except OSError:
                self.flush()  # the index is written first, and may now name a stale data file

    def _create_lock(self) -> FileLock:
        return FileLock(Path(self.cache_path, "dbnrun.lock"))
