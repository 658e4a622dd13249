"""An untyped table, into which every table format is read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from dbnrun.arrays import Array
from dbnrun.data.dataset import RowLocations
from dbnrun.data.readers import dates
from dbnrun.data.readers.raw_column import RawColumn
from dbnrun.data.readers.table_header import get_name_key
from dbnrun.errors import DataError
from dbnrun.io import text

_SUMMARY_CAPTIONS = {"total", "totals", "grand total", "sum", "mean", "average"}
ARFF_VALUE = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^,%\s{]*(?: +[^,%\s{]+)*"""
_MAX_FOOTER_ROWS = 10  # rows at the end that may be totals and footnotes


@dataclass(frozen=True)
class Dialect:
    """How a table is written as text."""

    encoding: str = "utf-8"
    separator: str = ","
    is_arff: bool = False

    def compile_cell_pattern(self) -> re.Pattern[str]:
        """Return a pattern for a cell without leading spaces, and for any following separator."""
        separator = re.escape(self.separator)
        if self.is_arff:
            return re.compile(rf"[ \t]*({ARFF_VALUE})[ \t]*(,?)")
        return re.compile(rf' *((?:"(?:""|[^"])*")?[^{separator}\r\n]*)({separator}?)')

    def quote_value(self, value: str) -> str:
        if {self.separator, *'"\r\n', *(" '\\%{}" if self.is_arff else "")}.isdisjoint(value):
            return value
        if self.is_arff:
            return "'" + re.sub(r"['\\]", r"\\\g<0>", value).replace("\n", r"\n") + "'"
        return '"' + value.replace('"', '""') + '"'


@dataclass(frozen=True)
class RawTable:
    source: str
    names: Sequence[str] | None
    columns: Sequence[RawColumn]
    locations: RowLocations
    declared: Mapping[int, str] = field(default_factory=dict)  # kinds that the format states
    label_is_last: bool = False  # by the format's convention
    dialect: Dialect | None = None
    notes: Sequence[str] = ()
    # For typed tables, each column's source field and, within a list, its element.
    fields: Sequence[tuple[int, int | None]] = ()
    index_columns: Sequence[int] = ()  # that hold a pandas index
    date_formats: Mapping[int, str] = field(default_factory=dict)  # declared, for `strftime`
    weights: Array | None = None  # of each row, in ARFF
    sheet: str = ""

    @property
    def uses_semicolons(self) -> bool:
        """Whether semicolons separate the cells, as where the decimal mark is a comma."""
        return self.dialect is not None and self.dialect.separator == ";"

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def find_columns(self, requested: Sequence[str]) -> list[int | None]:
        """Return the column of each `requested` name, ignoring case. Repeats match in order."""
        columns_by_name: dict[str, list[int | None]] = {}
        for column, name in reversed(list(enumerate(self.names or ()))):
            columns_by_name.setdefault(get_name_key(name), []).append(column)
        return [(columns_by_name.get(get_name_key(name)) or [None]).pop() for name in requested]

    def drop_non_data_rows(self) -> "RawTable":
        """Return the table without empty rows, repeated headers, totals and footnotes."""
        if self.dialect and self.dialect.is_arff:
            return self
        kept, notes = np.ones(len(self), bool), list(self.notes)
        kept[self._find_equal_rows([""] * len(self.columns))] = False
        if empty := int((~np.trim_zeros(kept, "b")).sum()):
            notes.append(f"{self.source}: skipped {empty:,} empty row(s) without counting them")
        if self.names:
            kept[self._find_repeated_headers(self.names)] = False
        if kept[0] and all(
            raw_column.get_text(0) in ("", "-") for raw_column in self.columns
        ):  # as for units
            kept[0] = False
            notes.append(f"{self.locations.get_location(0)}: skipped a row of dashes")
        for row in self._find_extra_header_rows():
            kept[row] = False
            notes.append(f"{self.locations.get_location(row)}: skipped an additional header row")
        if len(subtotals := self._find_subtotals()):
            kept[subtotals] = False
            notes.append(
                f"{self.locations.get_location(subtotals[0])}: skipped {len(subtotals):,} "
                "subtotal(s)"
            )
        for row in np.flatnonzero(kept)[:1:-1][:_MAX_FOOTER_ROWS].tolist():
            if not (
                description := self._describe_footer_row(row)
                or self._describe_totals_row(row, kept)
            ):
                break
            kept[row] = False
            notes.append(f"{self.locations.get_location(row)}: skipped {description}")
        if not kept.any():
            raise DataError(f"{self.source}: contains no data rows")
        if kept.all():
            return self
        lines = (
            np.arange(1, len(self) + 1) if self.locations.lines is None else self.locations.lines
        )
        locations = RowLocations([(self.source, int(kept.sum()))], lines[kept])
        columns = [raw_column.take(np.flatnonzero(kept)) for raw_column in self.columns]
        return replace(self, columns=columns, locations=locations, notes=notes)

    def _find_equal_rows(self, requested: Sequence[str]) -> Array:
        rows, first = np.arange(len(self)), self.columns[0].numeric_values
        if first is not None and not text.is_number(requested[0]):
            rows = np.flatnonzero(~np.isfinite(first))
        for raw_column, value in zip(self.columns, requested, strict=True):
            if len(rows):
                rows = rows[
                    (raw_column if len(rows) == len(self) else raw_column.take(rows)).find_equal(
                        value
                    )
                ]
        return rows

    def _find_repeated_headers(self, names: Sequence[str]) -> Array:
        """Under a header such as 0,1,2, an equal row is data if other rows have each value too."""
        rows = self._find_equal_rows(names)
        columns_by_name = zip(self.columns, names, strict=True)
        are_data = len(rows) and all(
            raw_column.find_equal(name).sum() > len(rows) for raw_column, name in columns_by_name
        )
        return rows[:0] if are_data else rows

    def _find_extra_header_rows(self) -> range:
        """Return up to two leading rows, such as units, that have text above all the numbers."""
        if not self.names or len(self) < 6:
            return range(0)
        text_columns = (
            raw_column for raw_column in self.columns if raw_column.numeric_values is None
        )
        numeric = [
            c for c in text_columns if all(dates.is_value(c.get_text(row)) for row in (3, 4, 5))
        ]

        def is_header(row: int) -> bool:
            cells = [column.get_text(row) for column in numeric]
            captions = [c for c in cells if c.lower() not in text.MISSING_NUMBER]
            has_numbers = any(
                c.numeric_values is not None and c.get_text(row) for c in self.columns
            )
            return len(captions) >= 2 and not has_numbers and not any(map(dates.is_value, captions))

        return range(next(row for row in range(3) if row == 2 or not is_header(row)))

    def _find_subtotals(self) -> Array:
        """Return rows such as `Bern Total`, which a spreadsheet puts below the rows of `Bern`."""
        raw_column = self.columns[0]
        if raw_column.numeric_values is not None:
            return np.arange(0)
        are_subtotals = [
            value.endswith(" Total") and value[:-6] in raw_column.counts
            for value in raw_column.unique_values
        ]
        return np.flatnonzero(raw_column.expand_values(are_subtotals))

    def _describe_totals_row(self, row: int, kept: Array) -> str | None:
        """Return a description of `row` if its numbers are the sums of those above it."""
        above, sums = kept[:row], 0
        for raw_column in self.columns:
            if text.is_number(raw_column.get_text(row)):
                values, (total,) = np.split(raw_column.parse_numbers()[: row + 1], [row])
                counted = above & ~np.isnan(values)
                if not np.isclose(values.sum(where=counted), total, rtol=1e-4, atol=0):
                    return None
                sums += int(np.count_nonzero(values[counted]) > 4)
        return "a row of totals" if sums else None

    def _describe_footer_row(self, row: int) -> str | None:
        non_empty = [
            (raw_column, value)
            for raw_column in self.columns
            if (value := raw_column.get_text(row))
        ]
        raw_column, value = non_empty[0]
        if dates.is_value(value) or value.lower() in text.MISSING_NUMBER:
            return None
        if raw_column.find_equal(value).sum() > 1:
            return None
        rest_are_numbers = all(text.is_number(other) for _, other in non_empty[1:])
        if value.lower().rstrip(":") in _SUMMARY_CAPTIONS and rest_are_numbers:
            return f"the row of totals '{value}'"
        is_single_cell = len(non_empty) == 1 and len(self.columns) > 2
        return f"the footnote '{text.format_list([value])}'" if is_single_cell else None


def create_table(
    source: str, names: Sequence[str] | None, rows: Sequence[Sequence[str]], lines: Sequence[int]
) -> RawTable:
    columns = [
        RawColumn(pa.chunked_array([column], pa.string())) for column in zip(*rows, strict=True)
    ]
    return RawTable(source, names, columns, RowLocations([(source, len(rows))], np.array(lines)))


def concatenate_tables(source: str, tables: Sequence[RawTable]) -> RawTable:
    """Concatenate `tables`, matching their columns by name where they have names."""
    first = tables[0]
    if len(tables) == 1:
        return first
    aligned = []
    for table in tables:
        names = first.names if first.names and table.names else None
        order = table.find_columns(names) if names else list(range(len(table.columns)))
        if None in order or len(table.columns) != len(first.columns):
            raise DataError(
                f"{table.source}: has different columns from {first.source}, so they cannot be "
                "concatenated; list only files with the same columns"
            )
        aligned.append([table.columns[column] for column in order if column is not None])
    return replace(
        first,
        source=source,
        weights=np.concatenate(
            [np.ones(len(p)) if p.weights is None else p.weights for p in tables]
        )
        if any(table.weights is not None for table in tables)
        else None,
        columns=[RawColumn.concatenate(cells) for cells in zip(*aligned, strict=True)],
        locations=RowLocations.concatenate([table.locations for table in tables]),
        notes=[note for table in tables for note in table.notes]
        + [f"{source}: read {len(tables)} files as one table"],
    )
