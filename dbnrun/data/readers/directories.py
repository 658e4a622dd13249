"""Directory layouts: one subdirectory per class, tables in several files, and splits."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from dbnrun.data.readers.image_files import has_image_header
from dbnrun.errors import DataError

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".tif", ".tiff", ".webp", ".avif"),
    *(".heic", ".heif"),  # reported as unreadable
)
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
_DATA_SUFFIXES = (
    *(".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".arff", ".npz", ".npy"),
    *WORKBOOK_SUFFIXES,
    *PARQUET_SUFFIXES,
)
_SPLIT_PATTERNS = {
    "train": re.compile(r"train(ing)?"),
    "validation": re.compile(r"val|valid|validate|validation|dev"),
    "test": re.compile(r"test(ing)?|holdout"),
}
_JOINED_SPLIT_NAME = re.compile(
    r"([a-z]*?)(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?)([a-z]*)"
)
_UNLABELLED = re.compile(
    r"(un|non?|not)[-_ ]?(label(l?ed|s)?|supervised|sup)([-_ ]?(data|images))?"
)
_SIDECAR_SUFFIXES = (".json", ".xml", ".yaml", ".yml", ".md", ".zip", ".gz")
_RUN_MARKERS = (".dbnrun.lock", "sweep.json")
_NOT_DATA = re.compile(r"(readme|licen[cs]e|copying|~\$).*", re.I)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_image_file(path: str | os.PathLike[str]) -> bool:
    """Decide by the suffix or, where that is unknown, by the file's header."""
    name = os.fspath(path)
    has_known_suffix = name.lower().endswith(_DATA_SUFFIXES + _SIDECAR_SUFFIXES)
    return is_image(name) or (not has_known_suffix and has_image_header(name))


def is_unlabelled_name(name: str) -> bool:
    return bool(_UNLABELLED.fullmatch(name.lower().strip("_")))


def is_partitioned_parquet(path: Path) -> bool:
    """Return True for a directory of Parquet files in subdirectories named `column=value`."""
    children = list_subdirectories(path) if path.is_dir() else []
    is_partitioned = bool(children) and all("=" in child.name for child in children)
    return is_partitioned and any(f.suffix in PARQUET_SUFFIXES for f in children[0].rglob("*"))


def _holds_only_runs(path: str, max_depth: int = 2) -> bool:
    """Return True for a run or sweep directory, or a directory that contains only those."""
    is_copied_run = all(os.path.exists(f"{path}/{name}") for name in ("run.json", "history.csv"))
    if is_copied_run or any(os.path.exists(f"{path}/{name}") for name in _RUN_MARKERS):
        return True
    with os.scandir(path) as listing:
        children = (entry for entry in listing if entry.name[0] != ".")
        results = (
            max_depth and e.is_dir() and _holds_only_runs(e.path, max_depth - 1) for e in children
        )
        return bool(next(results, False) and all(results))


def _list_entries(directory: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(str(directory)) as listing:
        visible = (e for e in listing if e.name[0] != "." and e.name not in ("__MACOSX", "@eaDir"))
        data_entries = (e for e in visible if not (e.is_dir() and _holds_only_runs(e.path)))
        return sorted(data_entries, key=lambda entry: entry.name)


def iter_images(directory: Path) -> Iterator[tuple[str, str]]:
    """Yield each image's path, with the subdirectory of `directory` that holds it, or ""."""
    pending = [(iter(_list_entries(directory)), "", os.path.realpath(directory))]
    while pending:
        entries, label, _ = pending[-1]
        for entry in entries:
            if not entry.is_dir():
                if is_image_file(entry.path):
                    yield entry.path, label
            elif (real := os.path.realpath(entry)) not in (ancestor for _, _, ancestor in pending):
                pending.append((iter(_list_entries(entry.path)), label or entry.name, real))
                break
        else:
            pending.pop()


def list_data_files(directory: Path) -> list[Path]:
    """Return the tables and arrays in `directory`."""
    return [
        Path(entry)
        for entry in _list_entries(directory)
        if entry.name.lower().removesuffix(".gz").endswith(_DATA_SUFFIXES)
        and entry.is_file()
        and not _NOT_DATA.fullmatch(entry.name)
    ]


def list_subdirectories(directory: Path) -> list[Path]:
    return [Path(entry) for entry in _list_entries(directory) if entry.is_dir()]


def unwrap_directory(directory: Path) -> Path:
    """Descend through directories that hold only one other, unless that one is a class."""
    while len(inner := list_subdirectories(directory)) == 1 and not list_data_files(directory):
        if (
            inner[0].is_symlink()
            or "=" in inner[0].name
            or any(map(is_image_file, _list_entries(directory)))
        ):
            break
        if not list_subdirectories(inner[0]) and not list_data_files(inner[0]):
            break
        directory = inner[0]
    return directory


def get_split_name(name: str) -> str | None:
    """Return the split that a `name` such as `training_set` or `adult-test.csv` denotes."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z]|set\b)", " ", name).lower())
    matches = [
        split for split, pattern in _SPLIT_PATTERNS.items() if any(map(pattern.fullmatch, words))
    ]
    return matches[0] if len(matches) == 1 else None


def _match_splits(paths: list[Path]) -> dict[Path, str]:
    """Return the split that each of `paths` is named for.

    A split's name may be joined to another word, as in `datatraining` and `datatest`, if train and
    another split share that word. So `contest` and `strain` are not splits.
    """
    splits = {path: split for path in paths if (split := get_split_name(path.name))}
    by_stem: dict[tuple[str, str], dict[Path, str]] = {}
    for path in paths:
        match = _JOINED_SPLIT_NAME.fullmatch(re.sub("[^a-z]", "", path.name.lower()))
        if match and (split := get_split_name(match[2])):
            by_stem.setdefault((match[1], match[3]), {})[path] = split
    for siblings in by_stem.values():
        if {"train"} < set(siblings.values()):
            splits |= siblings
    return splits


def find_splits(directory: Path) -> tuple[dict[str, list[Path]], list[Path]]:
    """Return the train, validation and test paths in `directory`, and its other entries.

    A class may be called `train` too, but then it holds images and has sibling classes.
    """
    for paths in (list_data_files(directory), list_subdirectories(directory)):
        splits: dict[str, list[Path]] = {}
        split_by_path = _match_splits(paths)
        for path, split in sorted(split_by_path.items()):
            splits.setdefault(split, []).append(path)
        others = [path for path in paths if path not in split_by_path]
        if "train" not in splits:
            continue
        first = splits["train"][0]
        holds_classes = first.is_dir() and bool(
            list_subdirectories(first) or list_data_files(first)
        )
        if len(splits) > 1 and (first.is_file() or holds_classes or not others):
            return splits, others
        if holds_classes and not any(map(list_subdirectories, others)):
            return splits, others
    classes = list_subdirectories(directory)
    if classes and all(
        {"train", "test"} <= {get_split_name(p.name) for p in list_subdirectories(c)}
        for c in classes
    ):
        raise DataError(
            f"{directory}: each subdirectory has its own train and test splits; pass one of them, "
            "or arrange the images as train/CLASS/ and test/CLASS/"
        )
    return {}, []
