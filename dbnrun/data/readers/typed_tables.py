"""Tables whose columns have types of their own: Parquet files and data frames."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dbnrun.data.dataset import RowLocations, check_size
from dbnrun.data.readers.content import open_arrow_file
from dbnrun.data.readers.raw_column import RawColumn
from dbnrun.data.readers.raw_table import RawTable
from dbnrun.data.schema import CATEGORY, NUMBER
from dbnrun.errors import DataError
from dbnrun.io import text

_INT96_UNIT = "us"  # nanoseconds would overflow beyond the year 2262


def load_parquet(path: Path) -> pa.Table:
    """Load a Parquet file, or a directory that is partitioned as `column=value`."""
    from pyarrow import parquet

    try:
        if path.is_dir():
            dataset = parquet.ParquetDataset(path, coerce_int96_timestamp_unit=_INT96_UNIT)
            row_count = sum(fragment.count_rows() for fragment in dataset.fragments)
            check_size(str(path), 8 * row_count * len(dataset.schema))
            return dataset.read()
        with open_arrow_file(path) as opened:
            file = parquet.ParquetFile(opened, coerce_int96_timestamp_unit=_INT96_UNIT)
            check_size(str(path), 8 * file.metadata.num_rows * file.metadata.num_columns)
            return file.read()
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path}: is not a readable Parquet file ({error})") from error


def read_parquet(path: Path) -> RawTable:
    return _convert_arrow_table(str(path), load_parquet(path))


def convert_frame(source: str, frame: Any) -> RawTable:
    """Convert a frame of pandas, Polars or PyArrow, or an array of rows that hold text."""
    if isinstance(frame, np.ndarray):
        rows = np.atleast_2d(frame)
        return _convert_columns(source, None, [to_arrow(column.tolist()) for column in rows.T])
    if not hasattr(frame, "iloc"):
        return _convert_arrow_table(source, pa.table(frame))
    columns = [to_arrow(column) for _, column in frame.items()]
    if list(frame.columns) == list(range(frame.shape[1])):
        return _convert_columns(source, None, columns)
    names = [str(name) for name in frame.columns]
    levels = {
        level: str(name)
        for level, name in enumerate(frame.index.names)
        if name is not None and str(name) not in names
    }
    columns += [to_arrow(frame.index.get_level_values(level).to_series()) for level in levels]
    return _convert_columns(source, [*names, *levels.values()], columns, set(levels.values()))


def to_arrow(values: Any) -> pa.ChunkedArray:
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # of mixed types
        column = pa.array(["" if value is None else text.format_cell(value) for value in values])
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _convert_arrow_table(source: str, table: pa.Table) -> RawTable:
    stored_index = (table.schema.pandas_metadata or {}).get("index_columns", ())
    index_names = {name for name in stored_index if isinstance(name, str)}
    return _convert_columns(source, table.column_names, table.columns, index_names)


def _convert_columns(
    source: str,
    names: list[str] | None,
    columns: list[pa.ChunkedArray],
    index_names: set[str] | None = None,
) -> RawTable:
    if not columns or not len(columns[0]):
        raise DataError(f"{source}: contains no data")
    raw_columns, headers, fields, declared, index_columns = list[RawColumn](), [], [], {}, []
    for field, column in enumerate(columns):
        name = names[field] if names else ""
        if name.startswith("__index_level_"):  # an unnamed pandas index
            continue
        for element, values in _expand_list(column).items():
            if pa.types.is_dictionary(values.type):
                declared[len(raw_columns)] = CATEGORY
            elif pa.types.is_duration(values.type):
                values = values.cast(pa.duration("us"), safe=False).cast(pa.int64())
                declared[len(raw_columns)] = NUMBER
            index_columns += [len(raw_columns)] * (name in (index_names or ()))
            headers.append(name if element is None else f"{name}[{element}]")
            fields.append((field, element))
            try:
                raw_columns.append(RawColumn(values))
            except pa.ArrowException:  # structs, intervals and the like are text at best
                texts = [None if value is None else str(value) for value in values.to_pylist()]
                raw_columns.append(RawColumn(to_arrow(texts)))
    locations = RowLocations([(source, len(columns[0]))])
    return RawTable(
        source,
        names and headers,
        raw_columns,
        locations,
        declared,
        fields=fields,
        index_columns=index_columns,
    )


def _expand_list(column: pa.ChunkedArray) -> dict[int | None, pa.ChunkedArray]:
    """Split lists of numbers that all have one length by element. Other columns stay whole."""
    if isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        element_type = column.type.value_type
        lengths = pc.list_value_length(column).drop_null().unique().to_pylist()
        is_numeric = pa.types.is_floating(element_type) or pa.types.is_integer(element_type)
        if is_numeric and len(lengths) == 1 and lengths[0]:
            return {element: pc.list_element(column, element) for element in range(lengths[0])}
    return {None: column}
