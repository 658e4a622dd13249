"""A table that lists image files."""

import os
import re
from dataclasses import replace
from pathlib import Path

from dbnrun.data.dataset import Dataset, ReadOptions
from dbnrun.data.readers import images
from dbnrun.data.readers.directories import (
    IMAGE_SUFFIXES,
    is_image,
    iter_images,
    list_subdirectories,
)
from dbnrun.data.readers.raw_table import RawTable
from dbnrun.data.readers.table_header import get_name_key
from dbnrun.errors import DataError

_IMAGE_COLUMN_NAME = re.compile(r"id|(image|img|file).*")


def find_column(table: RawTable, directory: Path, options: ReadOptions) -> int | None:
    """Return the first column of image names that the user has not given another kind."""
    configured = {get_name_key(str(column)) for column in options.column_kinds}
    for column, raw_column in enumerate(table.columns):
        name = get_name_key(table.names[column]) if table.names else ""
        is_unconfigured = configured.isdisjoint((name, str(column)))
        may_lack_suffix = len(table.columns) <= 2 and _IMAGE_COLUMN_NAME.fullmatch(name)
        if is_unconfigured and (
            is_image(raw_column.get_text(0))
            or (may_lack_suffix and _find_suffix(raw_column.get_text(0), directory))
        ):
            return column
    return None


def _find_suffix(name: str, directory: Path) -> str:
    """Return the suffix of the image `name` in `directory` or its subdirectories, or ""."""
    for root in [directory, *list_subdirectories(directory)]:
        for suffix in IMAGE_SUFFIXES:
            if os.path.isfile(os.path.join(root, name + suffix)):
                return suffix
    return ""


def read_listed_images(
    table: RawTable, column: int, directory: Path, options: ReadOptions
) -> tuple[Dataset, list[int]]:
    """Return the readable images that `column` lists, and their row indices."""
    raw_column = table.columns[column]
    suffix = (
        "" if is_image(raw_column.get_text(0)) else _find_suffix(raw_column.get_text(0), directory)
    )
    names = [value.replace("\\", "/") + suffix for value in raw_column.unique_values]
    root = _find_root(table, names, directory)
    paths = [os.path.join(root, name) for name in names]
    if absent := [
        w
        for w, path in zip(raw_column.unique_values, paths, strict=True)
        if not os.path.isfile(path)
    ]:
        raise DataError(
            f"{table.locations.get_location(raw_column.find_first_row(absent[0]))}: there is no "
            f"image '{absent[0][:200]}' in {root}"
            + (f", nor {len(absent) - 1:,} other(s)" if absent[1:] else "")
            + "; if the column is not a list of images, list it in data.ignore_columns"
        )
    files = raw_column.expand_values(paths).tolist()
    data = images.read_files(table.source, files, options, skip=True)
    readable = set(data.files)
    directories = sorted({os.path.dirname(path) for path in paths})
    return replace(data, image_directories=directories), [
        i for i, file in enumerate(files) if file in readable
    ]


def _find_root(table: RawTable, names: list[str], directory: Path) -> Path:
    """Return the directory to which `names` are relative: the table's, or one below it."""
    if (directory / names[0]).is_file():
        return directory
    relative_path = os.sep + os.path.normpath(names[0])
    roots = [
        Path(file.removesuffix(relative_path))
        for file, _ in iter_images(directory)
        if file.endswith(relative_path)
    ]
    if len(roots) > 1:
        roots = [root for root in roots if all((root / name).is_file() for name in names)] or roots
        roots = [root for root in roots if Path(table.source).stem in root.name] or roots
    if len(roots) > 1:
        raise DataError(
            f"{table.source}: '{names[0]}' is in both {roots[0]} and {roots[1]}; list each image "
            "with its directory"
        )
    return roots[0] if roots else Path() if Path(names[0]).is_file() else directory
