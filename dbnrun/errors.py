"""Errors that the user can act on. Each message is one line, to be printed as it is."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class DbnrunError(Exception):
    """Base of every expected failure."""


class ConfigError(DbnrunError, ValueError):
    """A setting is unknown, malformed or out of range."""


class DataError(DbnrunError, ValueError):
    """A data file cannot be read, or is invalid for the task."""


class RunError(DbnrunError):
    """A run directory is missing, busy, corrupt, or holds another experiment."""


class DivergedError(DbnrunError):
    """The loss or the weights became infinite or very large."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import into a `DbnrunError` that names the optional `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise DbnrunError(
            f"this command requires the package '{error.name}'; in dbnrun's checkout, run "
            f"pip install '.[{extra}]'"
        ) from error


def format_suggestion(word: str, known: Iterable[str]) -> str:
    """Return the suffix of a message that suggests the closest of `known` to `word`, if any."""
    from difflib import get_close_matches

    spellings = {name.lower(): name for name in known}
    matches = get_close_matches(word.lower(), spellings, n=1)
    return f"; did you mean '{spellings[matches[0]]}'?" if matches else ""


def format_error(error: BaseException) -> str:
    """Return one line for `error`, which may come from the operating system."""
    if isinstance(error, DbnrunError):
        text = str(error)
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, MemoryError):
        text = "out of memory; try a smaller batch_size, smaller layers or less data"
    else:
        text = f"{type(error).__name__}: {error}"
    return " ".join(text.splitlines())
