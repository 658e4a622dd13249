"""Writing a copy of a table's file, with its missing values imputed."""

import gzip
import io
from datetime import datetime
from itertools import accumulate
from pathlib import Path

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.dataset import Dataset, ReadOptions
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.data.readers.directories import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from dbnrun.data.readers.raw_table import Dialect, RawTable
from dbnrun.data.readers.tables import read_raw_table
from dbnrun.data.readers.typed_tables import load_parquet
from dbnrun.data.writers.fills import ColumnFill, format_value, get_decimal_mark, iter_fills
from dbnrun.data.writers.frames import fill_arrow_table
from dbnrun.errors import DataError
from dbnrun.io import files
from dbnrun.io.tables import escape_formula, write_csv


def check_formats(path: Path, out: Path) -> None:
    output_suffix, input_suffix = (
        out.suffix.lower(),
        ".parquet" if path.is_dir() else path.suffix.lower(),
    )
    is_typed = output_suffix in (
        *WORKBOOK_SUFFIXES,
        *PARQUET_SUFFIXES,
        ".npy",
        ".npz",
        ".gz",
        ".arff",
    )
    if output_suffix in WORKBOOK_SUFFIXES or (is_typed and output_suffix != input_suffix):
        alternative = "" if input_suffix in (*WORKBOOK_SUFFIXES, ".csv") else f" or {input_suffix}"
        raise DataError(f"{out}: must end in .csv{alternative}")


def write_table(path: Path, out: Path, encoder: Encoder, data: Dataset, imputed: Array) -> None:
    """Copy the table at `path` to `out`. Text changes nowhere else, and Parquet keeps its types."""
    raw_table = read_raw_table(path, ReadOptions(encoder.schema))
    fills = list(iter_fills(raw_table, encoder, data, imputed))
    if out.suffix.lower() in PARQUET_SUFFIXES:
        from pyarrow import parquet

        with files.open_atomic(out) as file:
            parquet.write_table(fill_arrow_table(load_parquet(path), fills, raw_table), file)
    elif raw_table.dialect and not _needs_conversion(raw_table.dialect, path, out):
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
        content = _patch_text(
            content, raw_table, raw_table.dialect, fills, get_decimal_mark(raw_table, data)
        )
        files.write_bytes(out, gzip.compress(content) if out.suffix.lower() == ".gz" else content)
    else:
        columns = [
            raw_column.expand_values(np.array(raw_column.unique_values, object))
            for raw_column in raw_table.columns
        ]
        for column, rows, values in fills:
            columns[column][rows] = list(map(format_value, values))
        buffer = io.StringIO()
        write_csv(
            buffer, [*([raw_table.names] if raw_table.names else []), *zip(*columns, strict=True)]
        )
        files.write_text(out, buffer.getvalue())


def _needs_conversion(dialect: Dialect, path: Path, out: Path) -> bool:
    is_other = dialect.is_arff or dialect.separator not in ",;"
    return is_other and out.suffix.lower() == ".csv" != path.suffix.lower()


def _patch_text(
    content: bytes, raw_table: RawTable, dialect: Dialect, fills: list[ColumnFill], mark: str
) -> bytes:
    assert raw_table.locations.lines is not None
    document = content.decode(dialect.encoding)
    starts = list(accumulate(map(len, io.StringIO(document, newline="")), initial=0))
    starts[0] = int(document.startswith("\ufeff"))
    by_line: dict[int, dict[int, str]] = {}
    for column, rows, values in fills:
        for line, value in zip(raw_table.locations.lines[rows].tolist(), values, strict=True):
            cell_text = format_value(value, mark)
            if column in raw_table.date_formats:
                cell_text = datetime.fromisoformat(cell_text).strftime(
                    raw_table.date_formats[column]
                )
            elif not dialect.is_arff:
                cell_text = str(escape_formula(cell_text))
            by_line.setdefault(line, {})[column] = dialect.quote_value(cell_text)
    pieces, copied, cell_pattern = [], 0, dialect.compile_cell_pattern()
    for line, replacements in sorted(by_line.items()):
        position = starts[line - 1]
        for column in range(max(replacements) + 1):
            match = cell_pattern.match(document, position)
            assert match
            if column in replacements:  # a short row lacks its last separators
                pieces += [document[copied : match.start(1)], replacements[column]]
                copied = match.end(1)
            position = match.end()
            if not (match[2] or dialect.is_arff) and column < max(replacements):
                pieces += [document[copied:position], dialect.separator]
                copied = position
    try:
        return "".join([*pieces, document[copied:]]).encode(dialect.encoding)
    except UnicodeEncodeError as error:
        raise DataError(
            f"{raw_table.source}: is in {dialect.encoding}, which cannot encode an imputed "
            "category; save it as UTF-8"
        ) from error
