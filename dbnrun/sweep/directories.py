"""A sweep's directory, and the run directory of each point within it."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dbnrun.config import yaml_io
from dbnrun.config.identity import hash_config
from dbnrun.config.schema import Config
from dbnrun.errors import RunError
from dbnrun.io import files
from dbnrun.runs import manifest
from dbnrun.runs.matching import hash_stored_config, list_config_hashes

_MARKER = "sweep.json"


@dataclass(frozen=True)
class Point:
    directory: Path
    config: Config
    finetune: bool = True


def assign_directories(
    combinations: Iterable[tuple[Config, Mapping[str, Any]]], out: Path, numbered: bool
) -> list[Point]:
    """Return a point under `out` for each distinct config, given with its varied values.

    A point keeps the directory that holds its config. A new one is named after its values and, with
    `numbered`, never collides with another run.
    """
    if (out / manifest.MANIFEST).exists():
        raise RunError(f"{out}: is a run directory; choose another --out for the sweep")
    requested: dict[str, tuple[Config, str]] = {}
    for config, varied in combinations:
        requested.setdefault(hash_config(config), (config, _format_directory_name(varied)))

    configs = sorted(out.glob(f"*/{manifest.CONFIG}"))
    stored_hashes = {path.parent.name: hash_stored_config(path.parent) for path in configs}
    aliases = {h: key for key, (config, _) in requested.items() for h in list_config_hashes(config)}
    directories = {
        aliases[digest]: name for name, digest in stored_hashes.items() if digest in aliases
    }
    used = set(stored_hashes if numbered else directories.values())
    for digest, (_, directory) in requested.items():
        if digest not in directories:
            directories[digest] = f"{directory}-{digest[:6]}" if directory in used else directory
            used.add(directories[digest])
    return [Point(out / directories[digest], config) for digest, (config, _) in requested.items()]


def _format_directory_name(varied: Mapping[str, Any]) -> str:
    """Return a name such as `seed=1,layers=100-50`, with a hash if that could be ambiguous."""
    exact = ",".join(f"{key}={yaml_io.dump_inline(value)}" for key, value in varied.items())
    compact = re.sub(r"[\[\]]", "", exact.replace(", ", "-"))
    if re.fullmatch(r"[a-z0-9_.,=+-]{1,120}", compact):
        return compact
    safe = re.sub(r"[^\w.,=+-]+", "-", compact, flags=re.ASCII)[-100:].strip("-.")
    return f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}" if varied else "run"


def mark_sweep_directory(out: Path, command: str) -> None:
    """Mark the directory as a sweep's, unless its summary would replace someone else's files."""
    if not (out / _MARKER).exists():
        for used in filter(Path.exists, get_summary_paths(out)):
            raise RunError(f"{used}: was not written by a sweep; choose another --out")

    commands = dict.fromkeys(filter(None, [*load_sweep_command(out).split("\n"), command]))
    content = {"format_version": manifest.FORMAT_VERSION, "command": "\n".join(commands)}
    files.write_json(out / _MARKER, content)


def load_sweep_command(directory: Path) -> str:
    """Return the commands that filled a sweep's `directory`, or "" if it does not record any."""
    with suppress(OSError, ValueError, AttributeError):
        return str(json.loads((directory / _MARKER).read_bytes()).get("command", ""))
    return ""


def get_summary_paths(out: Path) -> tuple[Path, Path, Path]:
    return out / "summary.md", out / "summary.csv", out / "curves.png"
