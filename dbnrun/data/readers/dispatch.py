"""The entry points for reading files, directories, zips, arrays and data frames."""

import gzip
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.dataset import Dataset, Reader, ReadOptions, concatenate_datasets
from dbnrun.data.readers import alignments, array_files, directories, image_directories, images
from dbnrun.data.readers.conforming import conform_dataset
from dbnrun.data.readers.zips import open_zip_readers
from dbnrun.data.schema import LABEL
from dbnrun.errors import DataError
from dbnrun.io import text

_MAX_NAMED_FILES = 2
_CONVERSIONS = {
    ".mat": "numpy.savez('data.npz', x=m['X'], y=m['y']), with m = scipy.io.loadmat(PATH)",
    ".json": "pandas.read_json(PATH).to_csv('data.csv')",
    ".jsonl": "pandas.read_json(PATH, lines=True).to_csv('data.csv')",
}


def read_subsets(paths: Sequence[Path], options: ReadOptions) -> dict[str, Dataset]:
    """Read the `train` split of `paths`, and any `validation` and `test` splits that they have."""
    with _open_readers(paths) as readers:
        train = readers["train"](options)
        later_options = ReadOptions(
            replace(options.reference_schema, **train.schema.get_key_columns())
            if options.reference_schema
            else train.schema,
            options.label_columns if options.reference_schema else None,
        )
        return {"train": train} | {
            n: reader(later_options) for n, reader in readers.items() if n != "train"
        }


def read_dataset(
    paths: Path | Sequence[Path], options: ReadOptions, split: str | None = None
) -> Dataset:
    """Read all examples of `paths` or, if the data has its own splits, only `split`."""
    paths = [paths] if isinstance(paths, Path) else paths
    with _open_readers(paths) as readers:
        if split and len(readers) > 1:
            if split not in readers:
                raise DataError(f"{paths[0]}: has the splits {', '.join(readers)}, but no {split}")
            return readers[split](options).with_notes(f"{paths[0]}: selected its {split} split")
        data = _read_concatenated(str(paths[0]), list(readers.values()), options)
    if (
        split
        and data.split_names is not None
        and data.labels is not None
        and split in data.split_names
    ):
        note = f"{data.source}: selected the rows that {data.schema.split_column} marks as {split}"
        return replace(
            data, labels=np.where(data.split_names == split, data.labels, "")
        ).with_notes(note)
    return data


def iter_datasets(paths: Sequence[Path], options: ReadOptions) -> Iterator[Dataset]:
    """Read several inputs in order. Image files that follow one another form one data set."""
    for are_images, group in groupby(paths, lambda p: p.is_file() and directories.is_image_file(p)):
        if are_images:
            files = [str(path) for path in group]
            yield conform_dataset(images.read_files(files[0], files, options), options)
        else:
            yield from (read_dataset(path, options) for path in group)


def is_data_frame(data: object) -> bool:
    return hasattr(data, "columns") and not isinstance(data, np.ndarray)


def read_in_memory(source: str, x: Any, options: ReadOptions, y: Any = None) -> Dataset:
    """Read a data frame, or the examples along the first axis of an array, with labels `y`."""
    if not is_data_frame(x):
        x = np.asarray(x)
        x = np.asarray(x, object) if x.dtype.kind == "U" else x
    if is_data_frame(x) or _needs_column_parsing(x, options):
        from dbnrun.data.readers.tables import convert_table  # PyArrow is slow to import
        from dbnrun.data.readers.typed_tables import convert_frame

        has_no_label = not is_data_frame(x) or not options.reference_schema
        table_options = replace(options, label_columns=()) if has_no_label else options
        table = convert_frame(source, x)
        data = convert_table(
            table,
            table_options,
            None if y is None else array_files.convert_labels(np.asarray(y), table.locations),
        )
    else:
        data = array_files.create_dataset(source, options, x, None if y is None else np.asarray(y))
    return conform_dataset(data, options)


def _needs_column_parsing(x: Array, options: ReadOptions) -> bool:
    """Return True if the columns of `x` must be parsed individually, like a table's."""
    if x.ndim not in (1, 2) or x.dtype == object:
        return x.ndim in (1, 2)
    if reference := options.reference_schema:
        return bool(
            reference.kinds
            or reference.missing_markers
            or reference.feature_count != x.shape[-1] == len(reference.roles.replace(LABEL, ""))
        )
    return x.ndim == 2 and bool(options.column_kinds or options.missing_markers)


@contextmanager
def _open_readers(paths: Sequence[Path]) -> Iterator[dict[str, Reader]]:
    """Yield a reader for each split, which is valid within the context."""
    for path in paths:
        if not path.exists():
            raise DataError(f"{path}: no such file or directory")
        if not path.is_file() and not path.is_dir():
            raise DataError(f"{path}: is neither a regular file nor a directory")
    path, suffix = paths[0], paths[0].suffix.lower()
    if all(map(alignments.is_alignment, paths)):
        yield {"train": partial(_read_alignments, paths)}
    elif len(paths) > 1:
        yield {"train": partial(_read_several, _name_sources(paths), paths)}
    elif path.is_dir() and not directories.is_partitioned_parquet(path):
        yield _create_directory_readers(path)
    elif suffix == ".zip":
        with _report_truncation(path), open_zip_readers(path, _create_directory_readers) as readers:
            yield readers
    elif suffix == ".npz":
        with _report_truncation(path):
            splits = array_files.read_npz(path)
        name = {split: f"{path}[{split}]" if len(splits) > 1 else str(path) for split in splits}
        yield {
            split: partial(_read_arrays, name[split], arrays) for split, arrays in splits.items()
        }
    else:
        yield {"train": partial(_read_file, path)}


def _name_sources(paths: Sequence[Path]) -> str:
    if len(paths) > _MAX_NAMED_FILES and all(map(directories.is_image_file, paths)):
        return f"{paths[0]} and {len(paths) - 1:,} more"
    return ", ".join(map(str, paths))


def _create_directory_readers(directory: Path) -> dict[str, Reader]:
    directory = directories.unwrap_directory(directory)
    splits, others = directories.find_splits(directory)
    if not splits:
        return {"train": partial(_read_directory, directory)}
    description = ", ".join(
        f"{text.format_list(p.name for p in paths)} as {split}" for split, paths in splits.items()
    )
    note = f"{directory}: using {description}"
    note += f"; ignored {text.format_list(path.name for path in others)}" if others else ""
    readers: dict[str, Reader] = {
        split: partial(_read_member, paths) for split, paths in sorted(splits.items())
    }
    return {"train": lambda options: readers["train"](options).with_notes(note)} | {
        split: reader for split, reader in readers.items() if split != "train"
    }


def _read_directory(directory: Path, options: ReadOptions) -> Dataset:
    """Read the images or, if there are none, the tables. One table may list the images."""
    if directories.is_partitioned_parquet(directory):
        return _read_file(directory, options)
    files, labels = (
        directories.list_data_files(directory),
        {label for _, label in directories.iter_images(directory)},
    )
    if files and not labels:
        return _read_several(str(directory), files, options)
    tables = [file for file in files if file.suffix.lower() != ".txt"]
    if len(tables) == len(labels) == 1 and (options.needs_labels or not options.reference_schema):
        data = _read_file(tables[0], options)
        if data.files or options.needs_labels:
            return data
    return conform_dataset(image_directories.read_directory(directory, options), options)


def _read_several(source: str, paths: Sequence[Path], options: ReadOptions) -> Dataset:
    if all(map(is_table, paths)):
        return _read_tables(source, paths, options)
    if all(path.is_file() and directories.is_image_file(path) for path in paths):
        files = list(map(str, paths))
        return conform_dataset(images.read_files(source, files, options), options)
    return _read_concatenated(source, [partial(_read_member, [path]) for path in paths], options)


def _read_member(paths: Sequence[Path], options: ReadOptions) -> Dataset:
    """Read one of several sources. It must not have splits, which would be mixed together."""
    with _open_readers(paths) as readers:
        if len(readers) > 1:
            raise DataError(
                f"{paths[0]}: has its own splits ({', '.join(readers)}); pass it as the only path"
            )
        return readers["train"](options)


def _read_concatenated(source: str, readers: Sequence[Reader], options: ReadOptions) -> Dataset:
    first = readers[0](options)
    later_options = options if options.reference_schema else ReadOptions(first.schema)
    return concatenate_datasets(source, [first, *(reader(later_options) for reader in readers[1:])])


def is_table(path: Path) -> bool:
    """Return True unless `path` has another known format."""
    if not path.is_file():
        return directories.is_partitioned_parquet(path)
    is_other_format = path.suffix.lower() in (".npz", ".npy", ".zip", *_CONVERSIONS)
    is_other_format = is_other_format or alignments.is_alignment(path)
    return not (is_other_format or array_files.is_idx(path) or directories.is_image_file(path))


def _read_tables(source: str, paths: Sequence[Path], options: ReadOptions) -> Dataset:
    from dbnrun.data.readers.tables import read_tables  # PyArrow is slow to import

    with _report_truncation(source):
        return conform_dataset(read_tables(source, paths, options), options)


def _read_alignments(paths: Sequence[Path], options: ReadOptions) -> Dataset:
    with _report_truncation(paths[0]):
        return alignments.read_alignments(paths, options.reference_schema)


def _read_arrays(source: str, arrays: Mapping[str, Any], options: ReadOptions) -> Dataset:
    data = array_files.create_dataset(source, options, **arrays)
    if len(data.schema.shape) == 1 and _needs_column_parsing(data.x, options):
        return replace(read_in_memory(source, data.x, options), labels=data.labels)
    return conform_dataset(data, options)


def _read_file(path: Path, options: ReadOptions) -> Dataset:
    suffix = path.suffix.lower()
    if is_table(path):
        return _read_tables(str(path), [path], options)
    if alignments.is_alignment(path):
        return _read_alignments([path], options)
    if suffix in _CONVERSIONS:
        raise DataError(
            f"{path}: has an unsupported format; convert it with {_CONVERSIONS[suffix]}"
        )
    if suffix == ".npy":
        return _read_arrays(str(path), {"x": array_files.read_npy(path)}, options)
    if directories.is_image_file(path):
        return conform_dataset(images.read_files(str(path), [str(path)], options), options)
    with _report_truncation(path):
        return conform_dataset(array_files.read_idx(path, options), options)


@contextmanager
def _report_truncation(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, BadZipFile) as error:
        raise DataError(f"{path}: truncated or corrupt ({error})") from error
