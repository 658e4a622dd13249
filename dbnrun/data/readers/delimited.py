"""Text tables: CSV and TSV, optionally gzipped. PyArrow parses the body."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import count, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from dbnrun.data.dataset import MAX_FEATURES, ReadOptions, RowLocations
from dbnrun.data.readers.arff import read_arff
from dbnrun.data.readers.content import FileContent, open_content
from dbnrun.data.readers.raw_column import RawColumn, SourceText
from dbnrun.data.readers.raw_table import Dialect, RawTable
from dbnrun.data.readers.table_header import Row, find_separator, split_header
from dbnrun.data.readers.text_encoding import choose_encoding
from dbnrun.errors import DataError

MAX_LINE_LENGTH = 2**25
_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 50_000
_COLUMN_BLOCK, _BLOCK_LIMITS = 2**14, (2**20, 2**23)  # bytes in a block: per column, and the limits
_WIDE_COLUMN_COUNT = 100  # columns
_UNFORMATTED_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?")
_LIBSVM = re.compile(r"[-+\d.,]+( +\d+:[-+\d.eE]+){2,}\s*")


@dataclass(frozen=True)
class _TextFile(Dialect):
    source: str = field(kw_only=True)
    content: FileContent = field(kw_only=True)

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.encoding, self.separator)

    def iter_lines(self) -> Iterator[str]:
        with io.TextIOWrapper(self.content.open(), self.encoding, newline="") as file:
            while line := file.readline(MAX_LINE_LENGTH):
                if len(line) == MAX_LINE_LENGTH:
                    limit = f"the limit of {MAX_LINE_LENGTH:,} characters"
                    raise DataError(f"{self.source}: has a line over {limit}")
                yield line.lstrip("\ufeff")

    def iter_records(self, start: int = 1, keep_empty: bool = False) -> Iterator[tuple[int, Row]]:
        """Yield the line number and cells of each non-blank row from line `start`."""
        lines, line = islice(self.iter_lines(), start - 1, None), start
        reader = csv.reader(
            (f"{source.strip()}\n" for source in lines) if self.separator == " " else lines,
            delimiter=self.separator,
            skipinitialspace=True,
        )
        for row in reader:
            if reader.line_num + start - line > 1:
                self._check_quotes(line, row, reader.line_num + start)
            if any(map(str.strip, row)) or (keep_empty and row):
                yield line, row
            line = reader.line_num + start

    def _check_quotes(self, line: int, row: Row, end: int) -> None:
        """Raise `DataError` if a multi-line `row` results from an unclosed quote."""
        if any(cell.count(self.separator) >= (len(row) - 1) * (end - line - 1) for cell in row):
            try:
                source = islice(self.iter_lines(), line - 1, end - 1)
                next(csv.reader(source, delimiter=self.separator, strict=True))
            except csv.Error as error:
                raise DataError(f"{self.source}, line {line}: invalid quoting ({error})") from error


def read_delimited(path: Path, options: ReadOptions) -> RawTable:
    content = open_content(path)
    if not content.head:
        raise DataError(f"{path}: contains no data")
    encoding = choose_encoding(str(path), content.read_encoding_sample(), options)
    text_file = _TextFile(encoding, source=str(path), content=content)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    try:
        raw_table = _read_table(text_file, options)
    except csv.Error as error:
        raise DataError(f"{path}: is not a readable table ({error})") from error
    return (
        raw_table
        if encoding == "utf-8"
        else replace(raw_table, notes=[f"{path}: read as {encoding}"])
    )


def _read_table(text_file: _TextFile, options: ReadOptions) -> RawTable:
    lines = list(islice(filter(str.strip, text_file.iter_lines()), 45))
    if not lines:
        raise DataError(f"{text_file.source}: contains no data")
    first_statement = next(
        (line for line in text_file.iter_lines() if line.strip()[:1] not in ("", "%")), ""
    )
    if first_statement.lstrip().lower().startswith("@relation"):
        return read_arff(text_file.source, text_file.iter_lines(), text_file.encoding)
    if all(map(_LIBSVM.fullmatch, lines[-3:])):
        raise DataError(
            f"{text_file.source}: is in libsvm format; convert it with x, y = sklearn.datasets."
            "load_svmlight_file(PATH) and numpy.savez('data.npz', x=x.toarray(), y=y)"
        )
    is_one_column = options.reference_schema and options.reference_schema.columns == (
        lines[0].strip(),
    )
    text_file = replace(text_file, separator="," if is_one_column else find_separator(lines))
    records = text_file.iter_records()
    sample = list(islice(records, 40))
    if not sample:
        raise DataError(f"{text_file.source}: contains no data")
    if (column_count := len(sample[-1][1])) > MAX_FEATURES:
        raise DataError(
            f"{text_file.source}: has {column_count:,} columns; the limit is {MAX_FEATURES:,}"
        )
    sample += islice(records, min(_SAMPLE_ROWS, _SAMPLE_CELLS // column_count))
    names, first, column_count = split_header(text_file.source, [row for _, row in sample], options)
    return _read_body(
        text_file, names, column_count, sample[first][0], [row for _, row in sample[first:]]
    )


def _read_body(
    text_file: _TextFile, names: Row | None, column_count: int, start: int, sample: Sequence[Row]
) -> RawTable:
    """Read the rows from line `start`."""
    content = text_file.content
    if text_file.separator != " " and not content.has_spaced_quotes:
        with suppress(pa.ArrowInvalid):
            columns = _parse_columns(text_file, column_count, start - 1, sample)
            lines = np.arange(start, content.line_count + 1)
            has_open_quote = (
                columns[-1].get_text(-1).count('"') == 0 and content.tail.count(b'"') % 2
            )
            if len(lines) == len(columns[0]) and not has_open_quote:
                locations = RowLocations([(text_file.source, len(lines))], lines)
                return RawTable(
                    text_file.source, names, columns, locations, dialect=text_file.dialect
                )
    normalized, lines = _normalize_rows(text_file, column_count, start)
    locations = RowLocations([(text_file.source, len(lines))], lines)
    columns = list(map(RawColumn, _parse_csv(normalized, column_count, MAX_LINE_LENGTH)))
    return RawTable(text_file.source, names, columns, locations, dialect=text_file.dialect)


def _parse_columns(
    text_file: _TextFile, column_count: int, skip: int, sample: Sequence[Row]
) -> list[RawColumn]:
    """Parse the columns. Those that are numeric in `sample` are parsed as numbers, if possible.

    The first and last stay text, since they often hold captions or labels. So do the integers of a
    narrow table, which are often codes.
    """
    parse = partial(
        _parse_csv,
        text_file,
        column_count,
        int(np.clip(column_count * _COLUMN_BLOCK, *_BLOCK_LIMITS)),
        skip,
    )
    as_text, call_count = cache(parse), count()

    def get_source_text(column: int) -> pa.ChunkedArray:
        """The first call parses only `column`, since usually only the labels are needed."""
        return as_text()[column] if next(call_count) else parse(selected=[column])[0]

    inner = list(enumerate(zip(*sample, strict=False)))[1 : column_count - 1]
    numbers = {
        column: SourceText(values, partial(get_source_text, column))
        for column, values in inner
        if (any(values) if column_count >= _WIDE_COLUMN_COUNT else "." in "".join(values))
        and all(map(_UNFORMATTED_NUMBER.fullmatch, set(values) - {""}))
    }
    are_digits = all("".join(values.leading_values).isdecimal() for values in numbers.values())
    for kind in [pa.uint32()] * are_digits + [pa.float64()] if numbers else []:
        with suppress(pa.ArrowInvalid):
            parsed = parse(dict.fromkeys(numbers, kind))
            return [RawColumn(values, numbers.get(column)) for column, values in enumerate(parsed)]
    return list(map(RawColumn, as_text()))


def _parse_csv(
    text_file: _TextFile,
    column_count: int,
    block: int,
    skip: int = 0,
    numbers: Mapping[int, pa.DataType] | None = None,
    selected: Iterable[int] = (),
) -> list[pa.ChunkedArray]:
    """Each thread takes a `block` of bytes at a time, which must hold the longest line."""
    types = {
        str(column): (numbers or {}).get(column, pa.string()) for column in range(column_count)
    }
    parsed = arrow_csv.read_csv(
        text_file.content.open(),
        arrow_csv.ReadOptions(
            column_names=list(types), skip_rows=skip, encoding=text_file.encoding, block_size=block
        ),
        arrow_csv.ParseOptions(
            delimiter=text_file.separator, newlines_in_values=text_file.content.has_quotes
        ),
        arrow_csv.ConvertOptions(
            column_types=types, null_values=[""], include_columns=list(map(str, selected))
        ),
    )
    return list(parsed.columns)


def _normalize_rows(
    text_file: _TextFile, column_count: int, start: int
) -> tuple[_TextFile, np.ndarray]:
    """Return an irregular table as standard CSV, with each row's line number.

    A short row may lack only columns that are empty throughout.
    """
    buffer, lines, lengths, max_length = io.StringIO(), [], [], 0
    writer = csv.writer(buffer, quoting=csv.QUOTE_ALL if column_count == 1 else csv.QUOTE_MINIMAL)
    for line, row in text_file.iter_records(start, keep_empty=True):
        length = len(row)
        while length and not row[length - 1].strip():
            length -= 1
        is_footnote = length == 1 and column_count > 2 and " " in row[0].strip()  # as a footnote is
        max_length = max(max_length, min(length, column_count))
        lines.append(line)
        lengths.append(
            column_count if is_footnote or not length else max(length, min(len(row), column_count))
        )
        writer.writerow(row[:column_count] + [""] * (column_count - len(row)))
    if not lines:
        raise DataError(f"{text_file.source}: contains no data rows")
    uneven = [
        (line, n)
        for line, n in zip(lines, lengths, strict=True)
        if not max_length <= n <= column_count
    ]
    if uneven:
        (line, cell_count), others = uneven[0], len(uneven) - 1
        raise DataError(
            f"{text_file.source}, line {line}: has {cell_count} cell(s), but the table has "
            f"{column_count} columns"
            + (f"; {others:,} later line(s) have a wrong cell count too" if others else "")
        )
    content = FileContent(pa.py_buffer(buffer.getvalue().encode()))
    return _TextFile(source=text_file.source, content=content), np.array(lines)
