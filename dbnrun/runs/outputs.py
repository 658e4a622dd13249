"""Which files `--out` and `--plot` may replace."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from dbnrun.errors import DbnrunError, RunError
from dbnrun.runs import manifest


def check_output(out: Path, runs: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Refuse to replace any run's files, these runs' data, these inputs, or a protected file."""
    if reason := _find_overwrite_conflict(out.resolve(), list(runs), inputs):
        raise DbnrunError(f"{out}: {reason}; choose another file")


def _find_overwrite_conflict(out: Path, runs: list[Path], inputs: Iterable[Path]) -> str | None:
    if _belongs_to_run(out):
        return "is part of a run"
    if not out.exists():
        return None
    if not out.is_file():
        return "is not a regular file"
    if any(path.is_file() and out.samefile(path) for path in runs) or _is_among(out, inputs):
        return "is an input of this command"
    if _is_among(out, (path for run in runs for path in _iter_recorded_data(run))):
        return "is part of the run's data"
    if not (out.stat().st_mode & 0o222 and os.access(out, os.W_OK)):
        return "is write-protected"
    return None


def _is_among(out: Path, paths: Iterable[Path]) -> bool:
    """Return True if `out` is one of `paths` or lies inside one, under any name."""
    for path in filter(os.path.exists, paths):
        inside = (Path(root, name) for root, _, names in os.walk(path) for name in names)
        if out.is_relative_to(path.resolve()) or out.samefile(path):
            return True
        if any(file.is_symlink() and file.resolve() == out for file in inside):
            return True
    return False


def _belongs_to_run(out: Path) -> bool:
    for directory in out.parents[:2]:
        if (directory / manifest.MANIFEST).exists() and manifest.is_run_file(
            out.relative_to(directory)
        ):
            return True
    if out.suffix == ".npz" and out.is_file():  # a model that was copied out of its directory
        with suppress(BadZipFile), ZipFile(out) as archive:
            return "format_version.npy" in archive.namelist()
    return False


def _iter_recorded_data(run: Path) -> Iterator[Path]:
    with suppress(RunError):
        data = manifest.load_manifest(run if run.is_dir() else run.parent).data
        yield from map(Path, [*data.files, *data.paths])
