"""A data frame or an array, with its missing cells filled."""

from datetime import time
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from dbnrun.arrays import Array
from dbnrun.data.dataset import Dataset
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.data.readers import typed_tables
from dbnrun.data.readers.raw_table import RawTable
from dbnrun.data.writers.fills import ColumnFill, format_value, iter_fills
from dbnrun.errors import DataError
from dbnrun.io import text


def fill_arrow_table(table: pa.Table, fills: list[ColumnFill], raw_table: RawTable) -> pa.Table:
    """Return `table` with the fills applied. Every other cell keeps its bits and its type."""
    for raw_index, rows, values in fills:
        index, element = raw_table.fields[raw_index]
        field, column = table.field(index), table.column(index)
        try:
            column = _replace_cells(column, rows, values, element)
        except (pa.ArrowException, ValueError) as error:
            raise DataError(
                f"{raw_table.source}: the column '{field.name}' is of the type {field.type}, "
                f"which cannot represent the imputed values ({error})"
            ) from error
        table = table.set_column(index, field.with_type(column.type), column)
    return table


def _replace_cells(
    column: pa.ChunkedArray, rows: Array, values: list[Any], element: int | None
) -> pa.ChunkedArray:
    """Replace the cells at `rows` or, in a column of lists, their `element`."""
    if element is not None:
        length = max(len(cell or ()) for cell in column.drop_null()[:1].to_pylist())
        lists = [cell or [None] * length for cell in column.take(rows).to_pylist()]
        for cell, value in zip(
            lists, _cast_values(values, column.type.value_type).to_pylist(), strict=True
        ):
            cell[element] = value
        replacements = pa.array(lists, column.type)
    elif pa.types.is_null(column.type):
        replacements = pa.array(values)
        column = column.cast(replacements.type)
    else:
        replacements = _cast_values(values, column.type)
    indices = np.arange(len(column))
    indices[rows] = len(column) + np.arange(len(rows))
    return pa.chunked_array([*column.chunks, replacements]).take(indices)


def _cast_values(values: list[Any], arrow_type: pa.DataType) -> pa.Array:
    """Convert numbers or text to `arrow_type`, undoing what the reader did to such a column."""
    texts = list(map(format_value, values))
    if pa.types.is_dictionary(arrow_type):
        return _cast_values(values, arrow_type.value_type).dictionary_encode().cast(arrow_type)
    if pa.types.is_duration(arrow_type):
        ticks_per_microsecond = {"s": 1e-6, "ms": 1e-3, "us": 1, "ns": 1000}[arrow_type.unit]
        return pa.array([round(float(t) * ticks_per_microsecond) for t in texts], arrow_type)
    if pa.types.is_time(arrow_type):
        return pa.array((time.fromisoformat(t[-8:]) for t in texts), arrow_type)
    if pa.types.is_temporal(arrow_type):  # in UTC
        return pa.array(texts).cast(pa.timestamp("s")).cast(arrow_type)
    if pa.types.is_integer(arrow_type):
        return pa.array([int(Decimal(t).to_integral_value()) for t in texts], arrow_type)
    if pa.types.is_decimal(arrow_type):
        return pa.array([round(Decimal(t), arrow_type.scale) for t in texts], arrow_type)
    return pa.array(texts).cast(arrow_type)


def fill_frame(frame: Any, encoder: Encoder, data: Dataset, imputed: Array) -> Any:
    """Return a copy of a pandas, Polars or PyArrow `frame`, or an array, with `imputed` values."""
    raw_table = typed_tables.convert_frame(data.source, frame)
    fills = list(iter_fills(raw_table, encoder, data, imputed))
    if isinstance(frame, np.ndarray):
        result = frame.astype(object) if frame.dtype.kind == "U" else frame.copy()
        for column, rows, values in fills:
            np.atleast_2d(result)[rows, column] = values
        return result
    if not hasattr(frame, "iloc"):
        table = fill_arrow_table(pa.table(frame), fills, raw_table)
        return table if isinstance(frame, pa.Table) else type(frame)(table)
    result = frame.copy()
    for column, rows, values in fills:
        index, element = raw_table.fields[column]
        if index < frame.shape[1]:  # any other is the frame's index
            result.isetitem(index, _fill_series(result.iloc[:, index], rows, values, element))
    return result


def _fill_series(series: Any, rows: Array, values: list[Any], element: int | None) -> Any:
    """Return `series` with `values` at `rows`, in the same dtype if that can hold them."""
    cells = series.astype(object)
    column = typed_tables.to_arrow(series)
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    if is_text or series.dtype.name == "category" or pa.types.is_null(column.type):
        present = {text.get_category_key(str(cell)): cell for cell in cells.dropna().unique()}
        values = [present.get(text.get_category_key(str(value)), value) for value in values]
    else:
        column = _replace_cells(column, rows, values, element).take(rows)
        is_extension = isinstance(column.type, pa.BaseExtensionType)  # such as pandas' Period
        values = column.to_pandas().tolist() if is_extension else column.to_pylist()
    cells.iloc[rows] = np.fromiter(values, object)
    dtype = series.dtype
    if dtype.name == "category":
        new_categories = [value for value in dict.fromkeys(values) if value not in dtype.categories]
        dtype = series.cat.add_categories(new_categories).dtype
    try:
        return cells.astype(dtype)
    except (TypeError, ValueError):
        return cells.infer_objects()
