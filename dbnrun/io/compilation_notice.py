"""Telling the user why a first run is slow. The CLI can import this without NumPy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_listeners: list[Callable[[], None]] = []


@contextmanager
def announce_compilation(notify: Callable[[], None]) -> Iterator[None]:
    """Within the context, call `notify` once, before the first uncached kernel is compiled."""
    _listeners.append(notify)
    try:
        yield
    finally:
        _listeners.clear()


def notify_of_compilation() -> None:
    while _listeners:
        _listeners.pop()()
