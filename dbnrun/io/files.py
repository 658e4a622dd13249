"""Atomic writes: a reader sees the old file or the new one, whenever the writer dies."""

import json
import os
import shutil
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

TEMPORARY_SUFFIX = ".dbnrun-partial"
_RETRY_DELAYS = (0.01, 0.05, 0.2, 0.5, 1.0, 2.0)  # seconds


def make_temporary_path(path: Path) -> Path:
    """Return a hidden, unique path in the directory of `path`."""
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}{TEMPORARY_SUFFIX}")


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` once it is completely written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = make_temporary_path(path)
    try:
        with temporary_path.open("wb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace_file(temporary_path, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        temporary_path.unlink(missing_ok=True)


def _replace_file(temporary_path: Path, path: Path) -> None:
    """Retry, since Windows refuses while a reader has `path` open."""
    for delay in _RETRY_DELAYS:
        with suppress(PermissionError):
            return os.replace(temporary_path, path)
        time.sleep(delay)
    return os.replace(temporary_path, path)


def write_bytes(path: Path, content: bytes) -> None:
    with open_atomic(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


@contextmanager
def _defer_interrupts() -> Iterator[None]:
    """Deliver SIGINT and SIGTERM after the context. Only the main thread ever receives them."""
    pending: list[int] = []
    try:
        with ExitStack() as handlers:
            is_main = threading.current_thread() is threading.main_thread()
            for number in (signal.SIGINT, signal.SIGTERM) if is_main else ():
                if callable(handler := signal.getsignal(number)):
                    handlers.callback(signal.signal, number, handler)
                    signal.signal(number, lambda received, _: pending.append(received))
            yield
    finally:
        if pending:
            signal.raise_signal(pending[0])


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """An interrupt inside `zipfile` would be replaced by the error that its cleanup then raises."""
    with open_atomic(path) as file, _defer_interrupts():
        np.savez(file, **arrays)
