"""Converting a table of any format to a data set."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
import pyarrow as pa

from dbnrun.arrays import Array
from dbnrun.backend.numpy import threads
from dbnrun.data.dataset import Dataset, ReadOptions, check_size
from dbnrun.data.labels import blank_missing_labels, decode_one_hot, normalize_labels
from dbnrun.data.readers import listed_images, table_notes, typed_tables, workbooks
from dbnrun.data.readers.column_kinds import find_unit, strip_unit
from dbnrun.data.readers.column_values import CellError, ValueParser
from dbnrun.data.readers.delimited import read_delimited
from dbnrun.data.readers.directories import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from dbnrun.data.readers.raw_column import DictionaryColumn, RawColumn
from dbnrun.data.readers.raw_table import RawTable, concatenate_tables
from dbnrun.data.readers.schema_matching import SchemaMatcher
from dbnrun.data.readers.table_columns import MIN_EVIDENCE_ROWS, ColumnResolver, TableLayout
from dbnrun.data.readers.table_review import TableReview
from dbnrun.data.schema import CATEGORICAL, NUMBER, VERBATIM, Schema
from dbnrun.errors import DataError
from dbnrun.io import text

_MAX_REPORTED_PROBLEMS = 10
_MIN_PARALLEL_ROWS = 20_000  # rows, from which threads share the columns
_BLOCK_ELEMENTS = 2**18


def read_raw_table(path: Path, options: ReadOptions) -> RawTable:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return workbooks.read_workbook(path, options).drop_non_data_rows()
    if path.suffix.lower() in PARQUET_SUFFIXES or path.is_dir():
        return typed_tables.read_parquet(path)
    return read_delimited(path, options).drop_non_data_rows()


def read_tables(source: str, paths: Sequence[Path], options: ReadOptions) -> Dataset:
    """Read one table, which may be divided among several `paths`."""
    table = concatenate_tables(source, [read_raw_table(path, options) for path in paths])
    reference = options.reference_schema
    is_for_images = reference is None or reference.is_image or bool(reference.encoder_name)
    if (
        is_for_images
        and (column := listed_images.find_column(table, paths[0].parent, options)) is not None
    ):
        return _read_image_list(table, column, paths[0].parent, options)
    return convert_table(table, options)


def convert_table(table: RawTable, options: ReadOptions, labels: Array | None = None) -> Dataset:
    """Convert `table` to a data set. Any `labels` replace its label column."""
    reference = options.reference_schema
    if len(table) >= _MIN_PARALLEL_ROWS:
        list(threads.parallel_map(RawColumn.precompute, table.columns))
    columns = SchemaMatcher(table, options) if reference else ColumnResolver(table, options)
    layout = columns.infer_layout()
    numbers = [c for c, kind in layout.features.items() if kind == NUMBER]
    numeric_labels = [c for c in layout.labels[:1] if columns.get_kind(c) == NUMBER]
    parser = ValueParser(
        [table.columns[c] for c in numbers + numeric_labels],
        columns.missing_markers,
        table.uses_semicolons,
        reference,
    )
    check_size(table.source, 8 * len(table) * len(layout.features))
    problems, features, kinds, label_mark = [], {}, {}, "."
    units = _find_units(table, layout, reference)

    @contextmanager
    def collect_cell_errors(column: int) -> Iterator[RawColumn]:
        try:
            yield table.columns[column]
        except CellError as error:
            name = columns.get_name(column)
            title = (
                f"column '{name}'" if table.names and table.names[column] else f"{name} (from 0)"
            )
            problems.append(f"{table.locations.get_location(error.row)}, {title}: {error}")

    for column, kind in layout.features.items():
        with collect_cell_errors(column) as raw_column:
            features[column], kinds[column] = parser.parse_column(
                raw_column, kind, units.get(column, "")
            )
    for column in numeric_labels:
        with collect_cell_errors(column) as raw_column:
            label_mark = parser.get_decimal_mark(raw_column)
    if not layout.features:
        reason = table_notes.describe_ignored(columns, layout)
        problems.append(
            f"{table.source}: has no feature columns" + (f"; {reason}" if reason else "")
        )
    _raise_problems(problems, table, layout, options)

    labels = _read_labels(columns, layout, label_mark) if labels is None else labels
    review = TableReview(columns, replace(layout, features=kinds), features, labels, options)
    if options.needs_labels:
        _raise_problems(
            [f"{table.source}: {question}" for question in review.questions], table, layout, options
        )
    layout, names = review.layout, table.names
    schema = Schema(
        shape=(len(layout.features),),
        columns=tuple(names[column] for column in layout.features) if names else None,
        kinds=tuple(layout.features.values()) if set(layout.features.values()) != {NUMBER} else (),
        label_names=tuple(names[column] for column in layout.labels) if names else (),
        roles=columns.get_roles(layout),
        missing_markers=columns.missing_markers,
        decimal_mark=parser.decimal_mark,
        units=tuple(units.get(column, "") for column in layout.features) if units else (),
        text_encoding=options.text_encoding,
        sheet=table.sheet if options.sheet is not None else "",
    )
    categories = {
        feature: {
            text.hash_category(w, kind == VERBATIM): w
            for w in reversed(table.columns[column].unique_values)
        }
        for feature, (column, kind) in enumerate(layout.features.items())
        if kind in CATEGORICAL
    }
    x = _stack_columns([features[column] for column in layout.features])
    diagnostics = [*review.questions, *review.warnings]
    notes = [
        *table.notes,
        *(() if reference else table_notes.describe_table(columns, layout, schema, x)),
    ]
    notes += [f"{table.source}: {diagnostic}" for diagnostic in diagnostics]
    warnings = list(filter(None, [table_notes.describe_ignored(columns, layout), *diagnostics]))
    data = Dataset(
        table.source,
        x,
        schema,
        table.locations,
        labels,
        categories=categories,
        notes=notes,
        warnings=warnings,
    )
    return review.attach_keys(data)


def _find_units(table: RawTable, layout: TableLayout, reference: Schema | None) -> dict[int, str]:
    """Return the unit of each column of numbers that has one. Later files keep training's."""
    if reference:
        return {c: unit for c, unit in zip(layout.features, reference.units, strict=False) if unit}
    numbers = (c for c, kind in layout.features.items() if kind == NUMBER)
    as_text = (column for column in numbers if table.columns[column].numeric_values is None)
    return {c: unit for c in as_text if (unit := find_unit(table.columns[c].unique_values))}


def _stack_columns(columns: Sequence[Array | DictionaryColumn]) -> Array:
    """Return a matrix of `columns`, filled in blocks of rows so that writes stay in the cache."""
    shape, dtype = (len(columns[0]), len(columns)), np.result_type(*{c.dtype for c in columns})
    memory = pa.allocate_buffer(prod(shape) * dtype.itemsize)  # reuses what the parser has freed
    x = np.ndarray(shape, dtype, memory)
    block_size = max(1024, _BLOCK_ELEMENTS // len(columns))

    def fill_block(start: int) -> None:
        x[start : start + block_size] = np.array(
            [column[start : start + block_size] for column in columns]
        ).T

    list(threads.parallel_map(fill_block, range(0, len(x), block_size)))
    return x


def _raise_problems(
    problems: list[str], table: RawTable, layout: TableLayout, options: ReadOptions
) -> None:
    """Raise one `DataError` for all `problems`, if there are any."""
    if layout.question and options.needs_labels:
        problems = [f"{table.source}: {layout.question}", *problems]
    if problems:
        hidden_count = len(problems) - _MAX_REPORTED_PROBLEMS
        reported = problems[:_MAX_REPORTED_PROBLEMS] + [f"and {hidden_count:,} more columns"] * (
            hidden_count > 0
        )
        raise DataError(" | ".join(reported))


def _read_labels(
    columns: ColumnResolver, layout: TableLayout, decimal_mark: str = "."
) -> Array | None:
    table, label_columns = (
        columns.table,
        [columns.table.columns[column] for column in layout.labels],
    )
    if len(label_columns) > 1:
        flags = [raw_column.map_values(_parse_flag) for raw_column in label_columns]
        names = [table.names[c] if table.names else str(n) for n, c in enumerate(layout.labels)]
        return decode_one_hot(np.column_stack(flags), names, table.locations)
    for raw_column in label_columns:
        names = blank_missing_labels(
            raw_column.unique_values, columns.missing_markers, decimal_mark
        )
        if len(names) > MIN_EVIDENCE_ROWS and (unit := find_unit(names)):  # measurements
            names = [strip_unit(name, unit) for name in names]
        if decimal_mark == ",":  # labels are text, in which numbers have a point
            parsed = [(name, text.parse_number(name, ",")) for name in names]
            names = [
                name if value is None or name.isdecimal() else text.format_number(value)
                for name, value in parsed
            ]
        return raw_column.expand_values(normalize_labels(names, table.source))
    return None


def _parse_flag(word: str) -> float:
    return {"": 0, "0": 0, "false": 0, "1": 1, "true": 1}.get(text.get_category_key(word), -1)


def _read_image_list(
    table: RawTable, column: int, directory: Path, options: ReadOptions
) -> Dataset:
    """Read the images that `column` lists, with the table's labels."""
    reference, requested = options.reference_schema, options.label_columns
    if (
        reference
        and reference.label_names
        and requested is None
        and None not in table.find_columns(reference.label_names)
    ):
        requested = reference.label_names
    columns = ColumnResolver(table, replace(options, label_columns=requested))
    layout = columns.infer_image_list_layout(column)
    _raise_problems([], table, layout, options)
    data, rows = listed_images.read_listed_images(table, column, directory, options)
    labels, names = _read_labels(columns, layout), table.names
    schema = replace(data.schema, label_names=tuple(names[c] for c in layout.labels if names))
    notes = [
        f"{table.source}: images from {columns.get_name(column)}; "
        + table_notes.describe_labels(columns, layout)
    ]
    if layout.ignored:
        notes.append(f"  ignored: {text.format_list(map(columns.get_name, layout.ignored))}")
    data = replace(data, schema=schema, labels=None if labels is None else labels[rows])
    data = TableReview(columns, layout, {}, labels, options).attach_keys(data, np.array(rows))
    return data.with_notes(*table.notes, *(() if reference else notes))
