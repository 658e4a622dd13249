"""Parsing a table's cells to numbers, once each column's kind is known."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import filterfalse

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.readers import dates
from dbnrun.data.readers.column_kinds import strip_unit
from dbnrun.data.readers.raw_column import DictionaryColumn, RawColumn
from dbnrun.data.schema import (
    CATEGORICAL,
    DATE,
    NUMBER,
    TIME,
    VERBATIM,
    Schema,
    get_missing_markers,
)
from dbnrun.io import text

_SAMPLE_ROWS = 200  # rows of each numeric column, for its decimal mark
_SLASHED = re.compile(r"\d\d?[-/]\d")
_DAY_FIRST, _MONTH_FIRST = f"{DATE}-dmy", f"{DATE}-mdy"


class CellError(Exception):
    def __init__(self, raw_column: RawColumn, strings: Sequence[str], problem: str) -> None:
        others = sum(raw_column.counts[value] for value in strings) - 1
        suffix = f" ({others:,} more cell(s) like it)" if others else ""
        super().__init__(f"{strings[0][:40]!r}{suffix} {problem}")
        self.row = raw_column.find_first_row(strings[0])


def _find_decimal_marks(raw_column: RawColumn) -> set[str]:
    """Return the decimal marks that some cell proves, as 0,5 and 1,234.5 do and 1,234 does not."""
    marks = set()
    strings = (
        raw_column.unique_values
        if raw_column.numeric_values is None
        else raw_column.get_leading_values(_SAMPLE_ROWS)
    )
    for value in filterfalse(str.isdecimal, strings):
        value = text.split_unit(value)[0]
        valid_marks = [mark for mark in ".," if text.parse_number(value, mark) is not None]
        if len(valid_marks) == 1:
            marks.add(valid_marks[0])
        if len(marks) == (
            2 if raw_column.numeric_values is None else 1
        ):  # no other mark is possible
            break
    return marks


class ValueParser:
    """Parses one table's columns, which share a decimal mark unless a column proves its own."""

    def __init__(
        self,
        numbers: Sequence[RawColumn],
        missing: tuple[str, ...] | None,
        uses_semicolons: bool,
        reference: Schema | None = None,
    ) -> None:
        self._missing, self._uses_semicolons = missing, uses_semicolons
        self._marks = {
            raw_column: _find_decimal_marks(raw_column)
            for raw_column in numbers
            if raw_column.is_text
        }
        evident_marks = {mark for marks in self._marks.values() for mark in marks}
        has_same_locale = reference and (reference.decimal_mark == ",") == uses_semicolons
        training_mark = reference.decimal_mark if reference and has_same_locale else ""
        self.decimal_mark = (
            min(evident_marks)
            if len(evident_marks) == 1
            else ""
            if evident_marks
            else training_mark
        )

    def parse_column(
        self, raw_column: RawColumn, kind: str, unit: str = ""
    ) -> tuple[Array | DictionaryColumn, str]:
        """Return the values, and `kind`, to which a date's order of day and month may be added."""
        if kind in CATEGORICAL:
            markers = get_missing_markers(kind, self._missing)
            known = [
                value
                for value in raw_column.unique_values
                if text.get_category_key(value) not in markers
            ]
            hashes = {value: text.hash_category(value, kind == VERBATIM) for value in known}
            return raw_column.map_dictionary(hashes.get), kind
        if kind == NUMBER:
            return self._parse_numbers(raw_column, unit), kind
        if kind == TIME:
            return self._validate_values(
                raw_column, raw_column.map_values(dates.parse_time), "a time"
            ), kind
        return self._parse_dates(raw_column, kind)

    def _validate_values(
        self, raw_column: RawColumn, values: Array, expected: str, unit: str = ""
    ) -> Array:
        markers = text.get_marker_keys(self._missing, text.MISSING_NUMBER)
        keys = (
            text.get_category_key(strip_unit(value, unit)) for value in raw_column.unique_values
        )
        missing = raw_column.expand_values([key in markers for key in keys])
        if (is_invalid := np.isnan(values) & ~missing).any():
            strings = [
                raw_column.unique_values[i]
                for i in np.unique(
                    raw_column.expand_values(range(len(raw_column.unique_values)))[is_invalid]
                )
            ]
            advice = "correct it, list it in data.missing, or set the kind in data.columns"
            raise CellError(raw_column, strings, f"is not {expected}; {advice}")
        return np.where(missing, np.nan, values)

    def _parse_numbers(self, raw_column: RawColumn, unit: str) -> Array:
        mark, values = self.get_decimal_mark(raw_column, unit), raw_column.numeric_values
        if values is None or mark == ",":
            values = raw_column.map_values(
                lambda value: text.parse_number(strip_unit(value, unit), mark)
            )
            values = self._validate_values(
                raw_column, values, "a number" + f" of {unit}" * bool(unit), unit
            )
        markers = text.get_numeric_markers(self._missing)
        if markers and (is_marker := np.isin(values, markers)).any():
            return np.where(is_marker, np.nan, values)
        return values

    def get_decimal_mark(self, raw_column: RawColumn, unit: str = "") -> str:
        """Return the decimal mark of the column, whose numbers may end in `unit`."""
        if not raw_column.is_text:
            return "."
        if raw_column not in self._marks:
            self._marks[raw_column] = _find_decimal_marks(raw_column)
        if len(evident_marks := self._marks[raw_column]) == 2:
            with_commas = (value for value in raw_column.unique_values if "," in value)
            commas = [w for w in with_commas if text.parse_number(strip_unit(w, unit), ".") is None]
            raise CellError(
                raw_column, commas, "has a decimal comma, and other cells a point; use one"
            )
        if evident_marks:
            return min(evident_marks)
        default_mark = self.decimal_mark or ("," if self._uses_semicolons else ".")
        if raw_column.numeric_values is not None and (
            default_mark == "." or not raw_column.has_points()
        ):
            return "."
        if self.decimal_mark:
            return self.decimal_mark
        # Only forms such as 1,234 and 1.234 are left.
        numbers = {value: strip_unit(value, unit) for value in raw_column.unique_values}
        marked = [w for w, n in numbers.items() if text.is_number(n) and ("," in n or "." in n)]
        has_hundreds = any(len(value) == 3 and value.isdecimal() for value in numbers.values())
        mark = "," if any("," in value for value in marked) else "."
        if marked and (has_hundreds if self._uses_semicolons else mark == ","):
            raise CellError(
                raw_column,
                marked,
                "could contain a decimal mark or a thousands separator; save the file without "
                "thousands separators",
            )
        return mark

    def _parse_dates(self, raw_column: RawColumn, kind: str) -> tuple[Array, str]:
        candidates = {
            order: raw_column.map_values(partial(dates.parse_date, day_first=order == _DAY_FIRST))
            for order in (_DAY_FIRST, _MONTH_FIRST)
        }
        day_first, month_first = candidates.values()
        has_dots = kind == DATE and not any(
            map(_SLASHED.match, raw_column.unique_values)
        )  # so the day is first
        if has_dots or np.array_equal(day_first, month_first, equal_nan=True):
            return self._validate_values(raw_column, day_first, "a date"), kind
        failures = {order: np.isnan(values).sum() for order, values in candidates.items()}
        if kind == DATE and len(set(failures.values())) == 1:
            row = int(np.argmax(np.nan_to_num(day_first) != np.nan_to_num(month_first)))
            raise CellError(
                raw_column,
                [raw_column.get_text(row)],
                "is ambiguous between day-first and month-first; in data.columns set "
                f"{_DAY_FIRST} or {_MONTH_FIRST}, or write dates as 2024-01-31",
            )
        order = min(failures, key=failures.__getitem__) if kind == DATE else kind
        return self._validate_values(raw_column, candidates[order], f"a {order}"), order
