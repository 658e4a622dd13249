"""NPZ, NPY and IDX files, and arrays already in memory. Nothing is ever unpickled."""

import gzip
import math
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile, ZipFile

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.dataset import Dataset, ReadOptions, RowLocations, check_size
from dbnrun.data.labels import decode_one_hot, normalize_labels
from dbnrun.data.readers.directories import get_split_name
from dbnrun.data.schema import Schema
from dbnrun.errors import DataError

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def create_dataset(
    source: str, options: ReadOptions, x: Array, y: Array | None = None, fonts: Array | None = None
) -> Dataset:
    """Return a data set of the examples along the first axis of `x`, with the labels `y`."""
    if x.dtype.kind not in "biuf" or x.ndim == 0:
        raise DataError(f"{source}: x must be an array of real numbers, not of {x.dtype}")
    if y is None and options.reference_schema and x.shape == options.reference_schema.shape:
        x = x[None]  # a single example
    shape = tuple(size for size in x.shape[1:] if size != 1) or (1,)
    x = x.reshape(len(x), math.prod(shape))
    locations = RowLocations([(source, len(x))])
    return Dataset(
        source,
        x.view(np.uint8) if x.dtype == bool else x,
        Schema(shape),
        locations,
        labels=None if y is None else convert_labels(y, locations),
        fonts=None if fonts is None else _convert_to_text(source, "font", fonts, len(x)),
    )


def convert_labels(y: Array, locations: RowLocations) -> Array:
    """Return text labels for `y`, which holds one label or one one-hot vector per row."""
    ((source, count),) = locations.sources
    if y.ndim == 2 and y.shape[1] > 1 and len(y) == count and y.dtype.kind in "biuf":
        return decode_one_hot(y, [str(number) for number in range(y.shape[1])], locations)
    return _convert_to_text(source, "y", y, count)


def _convert_to_text(source: str, name: str, values: Array, count: int) -> Array:
    if values.shape not in ((count,), (count, 1)):
        raise DataError(
            f"{source}: {name} has shape {values.shape}, but needs one label for each of the "
            f"{count} examples"
        )
    items = values.ravel().tolist()
    if values.dtype.kind == "f":
        items = ["" if math.isnan(v) else int(v) if v.is_integer() else v for v in items]
    elif values.dtype.kind == "S":
        items = [item.decode(errors="backslashreplace") for item in items]
    return normalize_labels([str(item) for item in items], source)


def read_npz(path: Path) -> dict[str, dict[str, Array]]:
    """Return the arrays x, y and fonts of each split. Keras names splits as in x_train."""
    splits: dict[str, dict[str, Array]] = {}
    candidates: dict[tuple[str, str], list[str]] = {}
    try:
        with ZipFile(path) as archive:
            check_size(str(path), sum(member.file_size for member in archive.infolist()))
        with np.load(path) as file:
            names = list(file)
            for name in names:
                role = {"x", "y", "font"}.intersection(name.lower().split("_"))
                split = get_split_name(name) if "_" in name else "train"
                if split and len(role) == 1:
                    key = role.pop().replace("font", "fonts")
                    candidates.setdefault((split, key), []).append(name)
            for (split, key), array_names in candidates.items():
                splits.setdefault(split, {})[key] = file[_select_shortest_name(path, array_names)]
    except DataError:
        raise
    except (BadZipFile, ValueError, TokenError) as error:
        raise DataError(f"{path}: not a valid NPZ file of numbers and text ({error})") from error
    if "x" not in splits.get("train", ()):
        raise DataError(f"{path}: has no array named x or x_train, only: {', '.join(names)}")
    return {split: arrays for split, arrays in splits.items() if "x" in arrays}


def _select_shortest_name(path: Path, names: Sequence[str]) -> str:
    """Among `names` such as y_test and y_test_pred, return the one with the fewest words."""
    first, *others = sorted(names, key=lambda name: name.count("_"))
    if others and others[0].count("_") == first.count("_"):
        raise DataError(
            f"{path}: cannot infer whether to read {first} or {others[0]}; keep only one"
        )
    return first


def read_npy(path: Path) -> Array:
    try:
        x = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, TokenError) as error:
        raise DataError(f"{path}: truncated, or not an NPY file of numbers ({error})") from error
    return np.asarray(x)


def is_idx(path: Path) -> bool:
    return bool(re.search(r"(idx\d|ubyte)(-\w+)?(\.gz)?$|\.idx(\.gz)?$", path.name.lower()))


def read_idx(path: Path, options: ReadOptions) -> Dataset:
    """Read an images file, and the labels file beside it if there is one."""
    x = _read_idx_array(path)
    if x.ndim < 2 or "labels" in path.name:
        raise DataError(f"{path}: is an IDX label file; pass the corresponding image file")
    stem = re.split(r"idx\d", path.name.removesuffix(".gz").replace("images", "labels"))[0]
    siblings = sorted(other for other in path.parent.iterdir() if other.name.startswith(stem))
    labels = next((other for other in siblings if "labels" in stem and is_idx(other)), None)
    y = _read_idx_array(labels) if labels else None
    if y is not None and y.ndim == 2:  # QMNIST gives the class, and then facts about the writer
        y = y[:, 0]
    if y is not None and y.shape != x.shape[:1]:
        raise DataError(f"{labels}: has {len(y)} labels, but {path.name} has {len(x)} images")
    return create_dataset(str(path), options, x, y)


def _read_idx_array(path: Path) -> Array:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            zero, code, dimensions = struct.unpack(">HBB", file.read(4))
            if zero or code not in _IDX_TYPES or not 0 < dimensions < 5:
                raise DataError(f"{path}: has no valid IDX header")
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            dtype = np.dtype(_IDX_TYPES[code])
            size = math.prod(shape) * dtype.itemsize
            check_size(str(path), size)
            content = file.read(size + 1)
    except (struct.error, EOFError) as error:
        raise DataError(f"{path}: truncated; unexpected end of file") from error
    if len(content) != size:
        raise DataError(
            f"{path}: truncated or corrupt; its header declares {size:,} bytes of data, "
            f"but it has {len(content) if len(content) < size else 'more'}"
        )
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
