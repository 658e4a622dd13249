"""What every reader returns, and the checks that all of them share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from dbnrun.arrays import Array, iter_chunks
from dbnrun.data.schema import Schema
from dbnrun.errors import DataError

MAX_FEATURES = 1_000_000
MAX_BYTES = 16 * 2**30  # of one file or array, once unpacked
MAX_VALUE = 1e30

Column = str | int
"""A table's column, by its name or by its position from 0."""


class KeyColumns(NamedTuple):
    """The columns that determine a split. None means to infer one, and False to use none."""

    group: Column | Literal[False] | None = None
    time: Column | Literal[False] | None = None
    split: Column | Literal[False] | None = None


@dataclass(frozen=True)
class ReadOptions:
    """The options of every reader. `reference_schema` is the training data's, for later files."""

    reference_schema: Schema | None = None
    label_columns: Sequence[Column] | None = None  # None to infer them; empty if there are none
    needs_labels: bool = False
    infer_labels: bool = True  # from a column's cells, and not only from its name
    exact_labels: bool = False
    column_kinds: Mapping[Column, str] = field(default_factory=dict)
    missing_markers: tuple[str, ...] | None = None
    image_shape: tuple[int, int] | None = None
    label_pattern: str = ""  # takes the label from an image file's name
    contains_text: bool = False  # each image shows one line of text
    encoder_name: str = ""
    grey: bool = False
    eight_bit: bool = False
    text_encoding: str = ""
    sheet: str | int | None = None
    key_columns: KeyColumns | None = (
        None  # only for training data; other data follows the reference
    )


@dataclass(frozen=True)
class RowLocations:
    """The file and line of each row."""

    sources: Sequence[tuple[str, int]]  # each file, with its number of rows
    lines: Array | None = None  # the line of each row in its file

    records: Sequence[str] = ()  # the name of each row, in an alignment

    def get_names(self) -> Sequence[str]:
        """Return each row's record, or else `source:row`, counted from 1."""
        return self.records or [
            f"{name}:{row}" for name, count in self.sources for row in range(1, count + 1)
        ]

    def get_location(self, index: int) -> str:
        source_index, row = 0, index
        while row >= self.sources[source_index][1]:
            source_index, row = source_index + 1, row - self.sources[source_index][1]
        position = f"row {row + 1}" if self.lines is None else f"line {self.lines[index]}"
        position = f"record {self.records[index]}" if self.records else position
        return f"{self.sources[source_index][0]}, {position}"

    @classmethod
    def concatenate(cls, items: Sequence["RowLocations"]) -> "RowLocations":
        lines = [item.lines for item in items if item.lines is not None]
        sources = [source for item in items for source in item.sources]
        records = [name for item in items for name in item.records]
        return cls(
            sources,
            np.concatenate(lines) if len(lines) == len(items) else None,
            records if all(item.records for item in items) else (),
        )


@dataclass(frozen=True)
class Dataset:
    """Examples in their file's own units.

    In a table, a missing cell is NaN, a date counts seconds from 1970, and a category is a hash of
    its text, so that it is the same number in every file.
    """

    source: str
    x: Array  # (examples, features)
    schema: Schema
    locations: RowLocations
    labels: Array | None = None  # text; "" marks an unlabelled example
    fonts: Array | None = None
    weights: Array | None = None  # how much each example counts
    categories: Mapping[int, Mapping[float, str]] = field(
        default_factory=dict
    )  # by feature and hash
    files: Sequence[str] = ()  # where each example is a file
    image_directories: Sequence[str] = ()  # that hold images which a table lists
    skipped: Sequence[str] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()  # the notes that an estimator, which prints none, must raise
    groups: Array | None = None  # the entity of each row, as a number; NaN if unknown
    times: Array | None = None  # the timestamp of each row of a time series; NaN if unknown
    split_names: Array | None = None  # "train", "validation" or "test", as a split column has it

    def __len__(self) -> int:
        return len(self.x)

    def get_names(self) -> Sequence[str]:
        """Return each example's name in output: its file, or its source and row from 1."""
        return self.files or self.locations.get_names()

    def get_location(self, index: int) -> str:
        """Return the file and line of the example at `index`, for a message."""
        return self.files[index] if self.files else self.locations.get_location(index)

    def get_labelled_indices(self) -> Array:
        """Return the indices of the examples that have a label."""
        return np.flatnonzero(self.labels != "") if self.labels is not None else np.arange(0)

    def with_notes(self, *notes: str) -> "Dataset":
        return replace(self, notes=[*self.notes, *notes])


Reader = Callable[[ReadOptions], Dataset]


def concatenate_datasets(source: str, datasets: Sequence[Dataset]) -> Dataset:
    """Concatenate `datasets` of one schema."""
    if len(datasets) == 1:
        return datasets[0]
    labels = [
        np.full(len(dataset), "") if dataset.labels is None else dataset.labels
        for dataset in datasets
    ]
    return Dataset(
        source,
        np.concatenate([dataset.x for dataset in datasets]),
        datasets[0].schema,
        RowLocations.concatenate([dataset.locations for dataset in datasets]),
        np.concatenate(labels),
        weights=_concatenate_optional([dataset.weights for dataset in datasets]),
        groups=_concatenate_optional([dataset.groups for dataset in datasets]),
        times=_concatenate_optional([dataset.times for dataset in datasets]),
        split_names=_concatenate_optional([dataset.split_names for dataset in datasets]),
        categories=merge_categories(datasets),
        files=[n for dataset in datasets for n in dataset.get_names()]
        if any(p.files for p in datasets)
        else (),
        image_directories=[*chain(*(dataset.image_directories for dataset in datasets))],
        skipped=[*chain(*(dataset.skipped for dataset in datasets))],
        notes=[*chain(*(dataset.notes for dataset in datasets))],
    )


def _concatenate_optional(arrays: Sequence[Array | None]) -> Array | None:
    present = [array for array in arrays if array is not None]
    return np.concatenate(present) if len(present) == len(arrays) else None


def merge_categories(datasets: Sequence[Dataset]) -> dict[int, dict[float, str]]:
    """Return the text of every category by feature and hash, in its first spelling."""
    categories: dict[int, dict[float, str]] = {}
    for dataset in reversed(datasets):
        for feature, names in dataset.categories.items():
            categories.setdefault(feature, {}).update(names)
    return categories


def check_size(source: str, size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(
            f"{source}: contains {size / 2**30:.0f} GiB, over the limit of {MAX_BYTES // 2**30} GiB"
        )


def check_values(data: Dataset, reference: Schema | None) -> None:
    """Raise `DataError` if `data` is empty, too wide, infinite, or unlike `reference`."""
    feature_count, shape = data.x.shape[1], data.schema.shape
    if not data.x.size:
        raise DataError(f"{data.source}: contains no data")
    if feature_count > MAX_FEATURES:
        raise DataError(
            f"{data.source}: has {feature_count:,} features; the limit is {MAX_FEATURES:,}"
        )
    if reference and feature_count != reference.feature_count:
        raise DataError(
            f"{data.source}: has {feature_count} features, but the training data has "
            f"{reference.feature_count}"
        )
    if reference and reference.is_image and len(shape) > 1 and shape != reference.shape:
        raise DataError(f"{data.source}: has images of {shape}, but training had {reference.shape}")
    if (
        reference
        and reference.is_image
        and reference.white_level in (1, 255)
        and not (data.files or reference.columns)
    ):
        maximum = data.x.max()
        if maximum > 100 if reference.white_level == 1 else 0 < maximum <= 1:
            raise DataError(
                f"{data.source}: has pixels up to {maximum:g}, but the training images range up to "
                f"{reference.white_level:g}; rescale them to that range"
            )
    if data.x.dtype.kind == "f":
        _check_range(data, may_be_missing=not (reference or data.schema).is_image)


def _check_range(data: Dataset, may_be_missing: bool) -> None:
    minimum_of, maximum_of = (np.fmin, np.fmax) if may_be_missing else (np.minimum, np.maximum)
    if max(-minimum_of.reduce(data.x, None), maximum_of.reduce(data.x, None)) <= np.float32(
        MAX_VALUE
    ):
        return
    start = 0
    for chunk in iter_chunks(data.x):
        is_invalid = np.abs(chunk) > np.float32(MAX_VALUE)
        if not may_be_missing:
            is_invalid |= np.isnan(chunk)
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0]
            name = f"'{data.schema.columns[column]}'" if data.schema.columns else column + 1
            raise DataError(
                f"{data.get_location(start + row)}, feature {name}: {chunk[row, column]} is not a "
                f"number between -{MAX_VALUE:g} and {MAX_VALUE:g}"
            )
        start += len(chunk)
