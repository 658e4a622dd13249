"""Selecting and locking the directory for a run, without overwriting another run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from dbnrun.config.schema import Config
from dbnrun.errors import RunError
from dbnrun.runs.directory import RunDirectory
from dbnrun.runs.history import FORMAT_1_HEADER
from dbnrun.runs.manifest import (
    HISTORY,
    LOCK_FILE,
    MANIFEST,
    CorruptRunError,
    list_run_files,
    load_manifest,
)
from dbnrun.runs.matching import Plan, PlanMatch, hash_stored_config, list_config_hashes, match_plan


class RunRequest(NamedTuple):
    """A config and its plan, with the options of `run_experiment`."""

    config: Config
    plan: Plan
    includes_finetuning: bool
    numbered: bool
    force: bool
    wait: bool


def list_numbered_directories(base: Path) -> list[Path]:
    """Return the existing directories among `base`, `base-2`, `base-3`, and so on."""
    pattern = re.compile(re.escape(base.name) + r"(-[1-9]\d*)?")
    siblings = base.parent.iterdir() if base.parent.is_dir() else ()
    matches = (path for path in siblings if pattern.fullmatch(path.name) and path.is_dir())
    return sorted(matches, key=lambda path: (len(path.name), path.name))


def find_pretrained_stages(directories: list[Path], plan: Plan) -> dict[str, Path]:
    """Return the finished RBMs of `plan` in whichever of the `directories` has the most."""
    candidates = []
    for directory in directories:
        with suppress(RunError):
            manifest = load_manifest(directory)
            stages = filter(
                manifest.list_finished_rbms().__contains__, match_plan(manifest, plan).equal_stages
            )
            candidates.append(dict.fromkeys(stages, directory))
    return max(candidates, key=len, default={})


@contextmanager
def acquire_run_directory(
    base: Path, request: RunRequest
) -> Iterator[tuple[RunDirectory, PlanMatch]]:
    """Lock `base` or, if `request.numbered`, the numbered directory that best matches the plan."""
    for path in _iter_candidates(base, request) if request.numbered else [base]:
        if path.exists() and not path.is_dir():
            raise RunError(f"{path}: is a file, not a directory")
        path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / LOCK_FILE, timeout=-1 if request.wait else 0)
        try:
            lock.acquire()
        except Timeout as error:
            if request.numbered and hash_stored_config(path) not in list_config_hashes(
                request.config
            ):
                continue  # another run has this number, though its stages so far may match
            raise RunError(f"{path}: another dbnrun process is using this directory") from error
        try:
            run, match = _open_directory(path, request)
            if match.conflict and not request.force:
                if request.numbered:
                    continue
                raise RunError(
                    f"{path}: contains another run: {match.conflict}; choose another --out, or add "
                    "--force to replace what differs"
                )
            yield run, match
            return
        finally:
            lock.release()


def _iter_candidates(base: Path, request: RunRequest) -> Iterator[Path]:
    """Yield the directories that the plan continues, most advanced first, then unused numbers."""
    progress, last_error = {}, None
    for path in list_numbered_directories(base):
        if (path / MANIFEST).exists():
            try:
                match = match_plan(load_manifest(path), request.plan, request.includes_finetuning)
            except RunError as error:
                last_error = error
                continue
            if not match.conflict:
                progress[path] = (len(match.equal_stages), match.extended_stage is not None)
    if last_error and not progress:  # the unreadable directory may hold this run
        raise last_error
    numbered = chain([base], (base.with_name(f"{base.name}-{n}") for n in count(2)))
    unused = (path for path in numbered if not path.is_file() and not any(path.glob("[!.]*")))
    return chain(sorted(progress, key=progress.__getitem__, reverse=True), unused)


def _open_directory(path: Path, request: RunRequest) -> tuple[RunDirectory, PlanMatch]:
    """Load and validate `path`. With `request.force`, a corrupt stage counts as a conflict."""
    if not list_run_files(path):
        return RunDirectory(path), PlanMatch([])
    try:
        run = RunDirectory(path, load_manifest(path))
    except RunError as error:
        if (path / MANIFEST).exists() and not isinstance(error, CorruptRunError):
            raise  # a newer format
        if not (
            (path / HISTORY).is_file()
            and (path / HISTORY).read_bytes().startswith(FORMAT_1_HEADER.encode())
        ):
            raise RunError(
                f"{list_run_files(path)[0]}: was not written by a dbnrun run and would be "
                "replaced; choose another --out"
            ) from error
        if not request.force:
            raise CorruptRunError(
                f"{path / MANIFEST}: is missing or corrupt; restore it, or train again with --force"
            ) from error
        return RunDirectory(path), PlanMatch([], conflict=str(error))
    match = match_plan(run.manifest, request.plan, request.includes_finetuning)
    for index, stage in enumerate([*match.equal_stages, *filter(None, [match.extended_stage])]):
        try:
            run.load_stage(stage)
        except CorruptRunError as error:
            if not request.force:
                raise
            return run, PlanMatch(match.equal_stages[:index], conflict=str(error))
    return run, match
