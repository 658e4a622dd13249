"""The file names of a run directory, and its manifest, `run.json`.

The field names of the dataclasses below are the keys of that file.
"""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from tokenize import TokenError
from types import UnionType
from typing import Any, TypeVar, get_origin
from zipfile import BadZipFile

from dbnrun.config.stage_names import FINETUNE
from dbnrun.errors import RunError

FORMAT_VERSION = 3
CONFIG, MANIFEST, HISTORY, METRICS = "config.yaml", "run.json", "history.csv", "metrics.json"
INPUTS, MODEL, REPORT = "inputs.npz", "model.npz", "report.html"
FIGURES: tuple[str, ...] = ("learning-curves", "filters", "reconstructions", "weight-change")
FIGURES += ("confusion", "calibration", "predicted", "importance", "map")
FIGURES += ("samples", "covariances", "gibbs-chain", "units")
LOCK_FILE = ".dbnrun.lock"  # the operating system releases the lock when its process ends
HASH_PREFIX = "hash."  # of the keys under which a stage's settings hold the hashes of its data

Record = TypeVar("Record", "StageRecord", "DataRecord", "RunManifest")


class CorruptRunError(RunError):
    """A file of the run is missing or unreadable."""


@dataclass
class StageRecord:
    settings: dict[str, Any]
    threads: int = 0
    done: bool = False
    epochs: int = 0
    kept_epoch: int = 0
    stopped_by: str | None = None
    seconds: float | int = 0.0
    notes: list[str] = field(default_factory=list)
    diverged: bool = False
    copied_from: str | None = None  # the run directory that trained it


@dataclass
class DataRecord:
    files: dict[str, str]  # the hash of each file that the config names
    hashes: dict[str, str]  # of each set of rows
    paths: list[str] = field(default_factory=list)  # of everything that was read
    examples: dict[str, str] = field(default_factory=dict)  # the identity of each held-out split
    rows: dict[str, int] = field(default_factory=dict)
    inputs: list[int | str] = field(default_factory=list)  # equal for comparable encodings
    scaling: str = ""
    visible_units: str = ""
    dropped_copies: int = 0
    skipped_count: int = 0
    skipped: list[str] = field(default_factory=list)
    legacy_overrides: dict[str, Any] = field(default_factory=dict)


@dataclass
class RunManifest:
    format_version: int
    status: str  # running, interrupted, diverged, pretrained or finished
    stages: dict[str, StageRecord]
    data: DataRecord
    versions: dict[str, str] = field(default_factory=dict)
    threads: int = 0
    warning: str | None = None

    @property
    def is_legacy(self) -> bool:
        """Whether a version with an older format began the run."""
        return self.format_version < 3 or bool(self.data.legacy_overrides)

    def list_finished_rbms(self) -> list[str]:
        return [name for name, stage in self.stages.items() if stage.done and name != FINETUNE]


def is_run_file(relative_path: Path) -> bool:
    """Return True if dbnrun writes a file at `relative_path` in a run directory."""
    names = [CONFIG, MANIFEST, HISTORY, METRICS, INPUTS, MODEL, f"checkpoints/{FINETUNE}.npz"]
    name, figures = relative_path.as_posix(), [f"figures/{figure}.png" for figure in FIGURES]
    return name in names + figures or bool(re.fullmatch(r"(checkpoints/)?rbm-\d+\.npz", name))


def is_generated_page(path: Path) -> bool:
    return path.is_file() and b'<meta name="generator" content="dbnrun' in path.read_bytes()


def glob_run_directory(directory: Path, pattern: str) -> list[Path]:
    prefixes = "", "checkpoints/", "figures/"
    return sorted(path for prefix in prefixes for path in directory.glob(prefix + pattern))


def list_run_files(directory: Path) -> list[Path]:
    return [p for p in glob_run_directory(directory, "*") if is_run_file(p.relative_to(directory))]


@contextmanager
def report_corruption(path: Path) -> Iterator[None]:
    """Convert any failure to parse `path` into a `CorruptRunError`."""
    advice = "restore it, or train again with --out and --force"
    try:
        yield
    except FileNotFoundError as error:
        raise CorruptRunError(f"{path}: is missing; {advice}") from error
    except (
        *(ValueError, LookupError, TypeError, AttributeError, EOFError),
        *(BadZipFile, zlib.error, TokenError, NotImplementedError),
    ) as error:
        raise CorruptRunError(f"{path}: is corrupt; {advice}") from error


def check_format_version(source: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise RunError(
            f"{source}: has format version {version}, newer than this dbnrun's {FORMAT_VERSION}; "
            "upgrade dbnrun"
        )


def load_manifest(directory: Path) -> RunManifest:
    path = directory / MANIFEST
    if not directory.exists():
        raise RunError(f"{directory}: no such run directory")
    if not path.is_file():
        raise RunError(f"{directory}: is not a run directory (it has no {MANIFEST})")
    with report_corruption(path):
        tree = json.loads(path.read_bytes())
        check_format_version(str(path), tree["format_version"])
        stages = {name: _parse_record(StageRecord, stage) for name, stage in tree["stages"].items()}
        required = {"done", "epochs", "kept_epoch", "stopped_by", "seconds"}
        if any(stage["done"] and required - stage.keys() for stage in tree["stages"].values()):
            raise ValueError(f"a finished stage lacks one of {required}")
        manifest = _parse_record(
            RunManifest, tree | {"stages": stages, "data": _parse_record(DataRecord, tree["data"])}
        )
        if manifest.format_version < 3:
            manifest.data.hashes = _migrate_hash_keys(manifest.data.hashes, "")
            for stage in stages.values():
                stage.settings = _migrate_hash_keys(stage.settings, HASH_PREFIX)
    return manifest


def _parse_record(record_type: type[Record], tree: dict[str, Any]) -> Record:
    types: dict[str, Any] = {f.name: f.type for f in fields(record_type) if f.name in tree}
    for name, hint in types.items():
        if not isinstance(
            tree[name], hint if isinstance(hint, UnionType) else get_origin(hint) or hint
        ):
            raise TypeError(f"{name} is not of type {hint}")
    return record_type(**{name: tree[name] for name in types})


def _migrate_hash_keys(values: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Formats 1 and 2 had keys such as `pre-training data` and `labelled test data`."""
    return {
        prefix + key[:-5].replace("-", "").replace(" ", "_")
        if key.endswith(" data")
        else key: value
        for key, value in values.items()
    }


def load_metrics(directory: Path) -> dict[str, Any]:
    with report_corruption(directory / METRICS):
        metrics: dict[str, Any] = json.loads((directory / METRICS).read_bytes())
        int(metrics["train"]["total"])
    return metrics
