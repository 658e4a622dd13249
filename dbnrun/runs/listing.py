"""`dbnrun list`: one line on each run below a directory. It reads only small JSON files."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dbnrun.errors import RunError
from dbnrun.io.tables import Table
from dbnrun.runs import manifest

_SCORE_FORMATS = {
    "accuracy": "accuracy {:.2%}",
    "squared_error": "squared error {:.4g}",
    "r2": "R² {:.3f}",
    "log_likelihood": "log-likelihood {:.2f}",
    "cell_error_ratio": "error ratio {:.3f}",
}
_AGE_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def iter_run_directories(root: Path) -> Iterator[Path]:
    for directory, subdirectories, names in os.walk(root):
        if manifest.MANIFEST in names:
            subdirectories[:] = set(subdirectories) - {"figures", "checkpoints", "tensorboard"}
            yield Path(directory)


def list_runs(root: Path) -> Table:
    """Return a row for each run at or below `root`, the most recently changed first."""
    if not root.is_dir():
        raise RunError(f"{root}: no such directory")
    times = {directory: _get_modified_time(directory) for directory in iter_run_directories(root)}
    rows = [
        [str(directory), *_describe_run(directory), _format_age(time.time() - times[directory])]
        for directory in sorted(times, key=times.__getitem__, reverse=True)
    ]
    return Table(["run", "status", "data", "score", "age"], rows)


def _get_modified_time(directory: Path) -> float:
    paths = (directory / name for name in (manifest.MANIFEST, manifest.HISTORY))
    return max((path.stat().st_mtime for path in paths if path.exists()), default=0.0)


def _describe_run(directory: Path) -> list[str]:
    try:
        run = manifest.load_manifest(directory)
        score = _format_score(manifest.load_metrics(directory)) if run.status == "finished" else ""
    except (RunError, OSError):
        return ["unreadable", "", ""]
    source = Path(next(iter([*run.data.files, *run.data.paths]), ""))
    name = source.name if run.data.files else source.parent.name  # a generated data set's
    is_abandoned = run.status == "running" and not _is_locked(directory)
    return ["interrupted" if is_abandoned else run.status, name, score]


def _is_locked(directory: Path) -> bool:
    """A run that was killed keeps the status `running`, but not its lock."""
    try:
        with FileLock(directory / manifest.LOCK_FILE, timeout=0):
            return False
    except (Timeout, OSError):
        return True


def _format_score(metrics: dict[str, Any]) -> str:
    split = next(name for name in ("test", "validation", "train") if name in metrics)
    for name, template in _SCORE_FORMATS.items():
        if name in (scores := metrics[split]):
            score = "not measured" if scores[name] is None else template.format(scores[name])
            has_passed = metrics.get("samples", {}).get("passed", True)
            return f"{split} {score}" + ("" if has_passed else "; sample check failed")
    return ""


def _format_age(seconds: float) -> str:
    unit, length = next((item for item in _AGE_UNITS if seconds >= item[1]), _AGE_UNITS[-1])
    return f"{max(0, seconds) // length:.0f} {unit}"
