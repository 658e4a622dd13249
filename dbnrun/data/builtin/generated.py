"""Data sets that dbnrun makes itself, each in a directory named after a hash of its settings."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

from dbnrun.config.data import DataSettings
from dbnrun.data.builtin.glyphs import find_font
from dbnrun.data.builtin.letters import write_letters
from dbnrun.errors import ConfigError, DataError
from dbnrun.io import files

DATASETS = Path("datasets")
_VERSION = 1  # raise it when the same settings come to give other images
_MANIFEST = "manifest.json"


def ensure_generated(
    data: DataSettings, seed: int, root: Path = DATASETS, out: Path | None = None
) -> Path:
    """Return the directory of the data set that `data` describes, generating it if necessary.

    That is `out`, or else a directory under `root`. `seed` applies unless `data` has its own.
    """
    name, content, digest = _describe_content(data, seed)
    directory = out or root / f"{name}-{digest}"
    if _is_complete(directory, digest):
        return directory
    if directory.exists() and any(directory.iterdir()):
        raise DataError(
            f"{directory}: contains other files, or a corrupt data set; move or delete it"
        )

    temporary = files.make_temporary_path(directory.absolute())
    temporary.mkdir(parents=True)
    try:
        if data.generate:
            counts = write_letters(data.generate, content["settings"]["seed"], temporary)
        elif data.mnist:
            from dbnrun.data.builtin.mnist import write_mnist  # imports the HTTP client

            counts = write_mnist(data.mnist, root / "mnist", temporary)
        files.write_json(temporary / _MANIFEST, {"hash": digest, "images": counts, **content})
        if directory.exists():
            directory.rmdir()  # it is empty, and Windows cannot replace a directory
        temporary.replace(directory)
    except OSError:
        if not _is_complete(
            directory, digest
        ):  # otherwise another process has just made the same set
            raise
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    return directory


def is_generated(data: DataSettings, seed: int, root: Path = DATASETS) -> bool:
    """Return True if `ensure_generated` would find the data set under `root`."""
    name, _, digest = _describe_content(data, seed)
    return _is_complete(root / f"{name}-{digest}", digest)


def _describe_content(data: DataSettings, seed: int) -> tuple[str, dict[str, Any], str]:
    """Return the data set's name, everything that determines its content, and a hash of that."""
    name, content = _get_content(data, seed)
    return (
        name,
        content,
        hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8],
    )


def _get_content(data: DataSettings, seed: int) -> tuple[str, dict[str, Any]]:
    if data.mnist:
        return "mnist", {"format_version": _VERSION, "settings": data.mnist.model_dump()}
    if not data.generate:
        raise ConfigError("data.generate: this config does not describe a data set to generate")
    settings = data.generate.model_dump(exclude=set() if data.generate.length else {"length"})
    if settings["seed"] is None:
        settings["seed"] = seed
    names = sorted({font for split in data.generate.get_splits().values() for font in split.fonts})
    fonts = {name: hashlib.sha256(find_font(name).read_bytes()).hexdigest() for name in names}
    return data.generate.name, {"format_version": _VERSION, "settings": settings, "fonts": fonts}


def _is_complete(directory: Path, digest: str) -> bool:
    try:
        manifest = json.loads((directory / _MANIFEST).read_bytes())
        has_all_files = all((directory / f"{split}.npz").is_file() for split in manifest["images"])
        return has_all_files and bool(manifest["hash"] == digest)
    except (OSError, ValueError, KeyError, TypeError):
        return False
