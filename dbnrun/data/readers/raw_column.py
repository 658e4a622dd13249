"""One untyped column of a table."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dbnrun.arrays import Array
from dbnrun.io.text import format_number, parse_number, strip_formula_guard

_PROBE_ROWS = 100  # rows

Value = TypeVar("Value")


class _cached_property(Generic[Value]):
    """Python 3.11's `cached_property` has one lock, for which every column's thread would wait."""

    def __init__(self, compute: Callable[["RawColumn"], Value]) -> None:
        self._compute = compute

    def __get__(self, column: "RawColumn", _: type) -> Value:
        vars(column)[self._compute.__name__] = value = self._compute(column)
        return value


class SourceText(NamedTuple):
    """The text of cells that were parsed directly to numbers. As labels, 1.10 is not 1.1."""

    leading_values: Sequence[str]
    fetch: Callable[[], pa.ChunkedArray]


@dataclass(frozen=True)
class DictionaryColumn:
    """A dictionary-encoded column of numbers, which is expanded one slice of rows at a time."""

    values: Array
    codes: Array
    dtype = np.dtype(float)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice) -> Array:
        return self.values.take(self.codes[rows])


class RawColumn:
    """An Arrow column. Text is interpreted once per distinct value, not once per cell."""

    def __init__(self, array: pa.ChunkedArray, source_text: SourceText | None = None) -> None:
        self._are_numbers = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
        self._values = array if self._are_numbers else array.cast(pa.string())
        self._source_text, self.is_text = source_text, bool(source_text) or not self._are_numbers

    def __len__(self) -> int:
        return len(self._values)

    def _get_source_text(self) -> pa.ChunkedArray:
        return self._source_text.fetch() if self._source_text else self._values

    @classmethod
    def concatenate(cls, columns: Sequence["RawColumn"]) -> "RawColumn":
        def fetch() -> pa.ChunkedArray:
            return _concatenate_arrays([column._get_source_text() for column in columns])

        if not all(source_text := [column._source_text for column in columns]):
            return cls(fetch())
        first = [string for source in source_text if source for string in source.leading_values]
        return cls(
            _concatenate_arrays([column._values for column in columns]), SourceText(first, fetch)
        )

    def take(self, rows: Array) -> "RawColumn":
        if not (source_text := self._source_text):
            return RawColumn(self._values.take(rows))
        return RawColumn(
            self._values.take(rows),
            SourceText(source_text.leading_values, lambda: source_text.fetch().take(rows)),
        )

    def get_leading_values(self, count: int) -> Sequence[str]:
        """Return the values in the first `count` rows."""
        return (
            self._source_text.leading_values[:count]
            if self._source_text
            else RawColumn(self._values[:count]).unique_values
        )

    def get_text(self, row: int) -> str:
        return _format_cell(self._values[row].as_py())

    @_cached_property
    def numeric_values(self) -> Array | None:
        """The numbers, if every cell is empty or an unformatted number, and otherwise None.

        Pixels and counts, which make the largest tables, are stored as bytes.
        """
        values = _cast_to_numbers(self._values)
        could_trim = values is None and self.is_text
        if (
            could_trim
            and _cast_to_numbers(_trim_whitespace(self._values[:_PROBE_ROWS])) is not None
        ):
            values = _cast_to_numbers(_trim_whitespace(self._values))
        if values is None or not (_are_bytes(values[:_PROBE_ROWS]) and _are_bytes(values)):
            return values
        return values.astype(np.uint8)

    def precompute(self) -> object:
        """Fill the caches, so that several threads can do this for different columns."""
        return self.counts if self.numeric_values is None else self.numeric_values

    @_cached_property
    def _dictionary(self) -> tuple[list[str], Array]:
        encoded = pc.dictionary_encode(
            self._get_source_text(), null_encoding="encode"
        ).combine_chunks()
        strings = [_format_cell(value) for value in encoded.dictionary.to_pylist()]
        if all(len(string) > 2 and string[0] == string[-1] == "'" for string in strings if string):
            strings = [string[1:-1] for string in strings]
        indices = {string: number for number, string in enumerate(dict.fromkeys(strings))}
        codes = encoded.indices.to_numpy()
        if len(indices) < len(strings):
            codes = np.take([indices[string] for string in strings], codes)
        return list(indices), codes

    @property
    def unique_values(self) -> list[str]:
        """The distinct cells as stripped text, in order of appearance."""
        return self._dictionary[0]

    @_cached_property
    def counts(self) -> dict[str, int]:
        return dict(zip(self.unique_values, np.bincount(self._dictionary[1]).tolist(), strict=True))

    def expand_values(self, by_value: Sequence[object] | Array) -> Array:
        """Return one item for each row, from one for each of `unique_values`."""
        return np.asarray(np.asarray(by_value)[self._dictionary[1]])

    def map_values(self, parse: Callable[[str], float | None]) -> Array:
        """Return `parse` of each cell, with NaN for None."""
        return self.map_dictionary(parse)[:]

    def map_dictionary(self, parse: Callable[[str], float | None]) -> DictionaryColumn:
        return DictionaryColumn(
            np.array([parse(string) for string in self.unique_values], float), self._dictionary[1]
        )

    def parse_numbers(self) -> Array:
        """Return each cell's most likely value, or NaN if it is not a number."""
        if self.numeric_values is not None:
            return np.asarray(self.numeric_values, float)
        point, comma = (self.map_values(partial(parse_number, mark=mark)) for mark in ".,")
        return point if np.isnan(point).sum() <= np.isnan(comma).sum() else comma

    def has_points(self) -> bool:
        """Return True if the text of any cell has a decimal point."""
        if pa.types.is_integer(self._values.type):
            return False
        return bool(pc.any(pc.match_substring(self._get_source_text(), ".")).as_py())

    def has_leading_zeros(self) -> bool:
        """Return True if a cell is a whole number written with a leading zero, as codes are."""
        if self._are_numbers:
            return False
        candidates = self._values.filter(pc.starts_with(self._values, "0"))
        return bool(pc.any(pc.match_substring_regex(candidates, r"^0\d+$")).as_py())

    def find_equal(self, string: str) -> Array:
        if not self._are_numbers:
            mask = pc.equal(pc.utf8_trim_whitespace(self._values), string).fill_null(not string)
        elif not string:
            mask = self._values.is_null(nan_is_null=True)
        else:
            value = parse_number(string, ".") if self.is_text else None
            return np.asarray(self.parse_numbers() == (np.nan if value is None else value))
        return np.asarray(mask.to_numpy())

    def find_first_row(self, string: str) -> int:
        """Return the first row that holds `string`."""
        return int(np.argmax(self._dictionary[1] == self.unique_values.index(string)))

    @_cached_property
    def is_blank(self) -> bool:
        return not self.get_text(0) and bool(self.find_equal("").all())


def _concatenate_arrays(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    types = {column.type for column in columns}
    arrow_type = types.pop() if len(types) == 1 else pa.string()
    return pa.chunked_array(
        [chunk for column in columns for chunk in column.cast(arrow_type).chunks], arrow_type
    )


def _trim_whitespace(array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Strip each cell, and replace empty text with null."""
    array = pc.utf8_trim_whitespace(array)
    return pc.if_else(pc.equal(array, ""), None, array)


def _cast_to_numbers(array: pa.ChunkedArray) -> Array | None:
    with suppress(pa.ArrowInvalid):
        array[:_PROBE_ROWS].cast(pa.float64(), safe=False)  # a failure is slow on many cells
        return np.asarray(array.cast(pa.float64(), safe=False).to_numpy())
    return None


def _are_bytes(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() <= 255 and (values == values.round()).all())


def _format_cell(value: str | float | None) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else format_number(value)
    return "" if value is None else strip_formula_guard(str(value).strip())
