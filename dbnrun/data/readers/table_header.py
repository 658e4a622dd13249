"""Finding a table's separator, title rows and header."""

import csv
import re
from collections import Counter
from collections.abc import Sequence

from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers import dates
from dbnrun.data.schema import LABEL
from dbnrun.errors import DataError
from dbnrun.io import text

Row = list[str]

LABEL_NAMES = {"label", "labels", "class", "target"}
LIKELY_LABEL_NAMES = {"y", "category", "digit", "letter", "outcome", "species", "diagnosis"}
_UNSIGNED_NUMBER = re.compile(r"\d{1,18}([.,]\d+)?", re.ASCII)
_MIN_NUMBERED_COLUMNS = 8  # a row that counts 0, 1, 2... further than this is a header
_MAX_HEADER_ROW = 30  # rows, among which the header stands


def get_name_key(name: str) -> str:
    return " ".join(text.normalize_text(name).split()).casefold()


def find_separator(lines: Sequence[str]) -> str:
    """Return the separator that splits the later `lines` evenly, into the most numbers."""
    lines = lines[len(lines) // 3 :] if len(lines) > 5 else lines

    def score_separator(separator: str) -> tuple[bool, int, int]:
        rows = [next(csv.reader([line], delimiter=separator)) for line in lines]
        column_count, frequency = Counter(map(len, rows)).most_common(1)[0]
        numbers = sum(text.is_number(cell.strip()) for row in rows for cell in row[:100])
        return (
            column_count > 1 and frequency >= 0.8 * len(rows),
            numbers,
            frequency * (column_count > 1),
        )

    present = [s for s in "\t;|, " if any(s in line.strip(" ") for line in lines)]
    if " " in present and 2 * sum(any(s in line for s in "\t;,|") for line in lines) > len(lines):
        present.remove(" ")
    return max(present, key=score_separator, default=",")


def _get_column(rows: Sequence[Row], column: int) -> list[str]:
    return [row[column] for row in rows if column < len(row) and row[column]]


def _is_text(cell: str) -> bool:
    return cell.lower() not in text.MISSING_NUMBER and not dates.is_value(cell)


def _holds_values(cells: Sequence[str]) -> bool:
    """Return True if `cells` are mostly numbers or dates, allowing for a few invalid ones."""
    return 3 * sum(map(_is_text, cells)) <= len(cells) and any(map(dates.is_value, cells))


def split_header(
    source: str, rows: Sequence[Row], options: ReadOptions
) -> tuple[Row | None, int, int]:
    """Return the column names (None without a header), the first data row and the column count."""
    rows = [[text.strip_formula_guard(cell.strip()) for cell in row] for row in rows]
    index = _find_header(source, rows, options)
    first = _find_first_full_row(rows) if index is None else index + 1
    if first == len(rows):
        raise DataError(f"{source}: contains no data rows")
    body = rows[first:]
    column_count = Counter(map(len, body)).most_common(1)[0][0]
    if index is None:
        return None, first, column_count
    header = _strip_comment_mark(rows[index], column_count)
    if len(header) == column_count - 1 and _get_column(body, column_count - 1):
        header = _add_unnamed_column(source, header, body, options)
    while len(header) > column_count and not header[-1]:
        header.pop()
    column_count = max(column_count, len(header))
    return header + [""] * (column_count - len(header)), first, column_count


def _get_data_rows(rows: Sequence[Row]) -> Sequence[Row]:
    """Return the later `rows`, which are data whatever the header is."""
    return rows[min(_MAX_HEADER_ROW, max(len(rows) // 2, min(len(rows) - 1, 5))) :]


def _find_first_full_row(rows: Sequence[Row]) -> int:
    """Return the first row below any titles, which are short rows or single cells of text."""
    data_rows = _get_data_rows(rows)
    column_count = Counter(map(len, data_rows)).most_common(1)[0][0]
    typical_count = max(sum(map(bool, row)) for row in data_rows)

    def is_title(row: Row) -> bool:
        cells = [cell for cell in row if cell]
        is_text = 2 * sum(map(_is_text, cells)) >= len(cells)
        if row[0].startswith("#") and _is_text(row[0]):
            return not any(other[0].startswith("#") for other in data_rows)
        return is_text and (len(row) < column_count - 1 or (len(cells) == 1 and typical_count > 1))

    return next((index for index, row in enumerate(rows[:_MAX_HEADER_ROW]) if not is_title(row)), 0)


def _find_header(source: str, rows: Sequence[Row], options: ReadOptions) -> int | None:
    reference, data_rows = options.reference_schema, _get_data_rows(rows)
    if reference and reference.columns:
        known = set(map(get_name_key, reference.columns)) - {""}
        for index, row in enumerate(rows[:_MAX_HEADER_ROW]):
            if known and known <= set(map(get_name_key, _strip_comment_mark(row, 0) + row[:1])):
                return index
    cells = {
        c: column_cells
        for c in range(max(map(len, data_rows)))
        if (column_cells := _get_column(data_rows, c))
    }
    numeric_columns = [
        column for column, column_cells in cells.items() if _holds_values(column_cells[:50])
    ]
    names = {*LABEL_NAMES, *LIKELY_LABEL_NAMES} - {"y"}  # y is also a letter, and short for yes
    names |= {get_name_key(name) for name in options.label_columns or () if isinstance(name, str)}
    if not numeric_columns:
        return _find_text_header(source, rows, names, options)

    ranks = {}
    for index, row in enumerate(rows[:_MAX_HEADER_ROW]):
        non_empty = sum(map(bool, row))
        column_cells = [
            row[column] for column in numeric_columns if column < len(row) and row[column]
        ]
        texts, values = sum(map(_is_text, column_cells)), sum(map(dates.is_value, column_cells))
        is_full = non_empty >= max(min(2, len(cells)), min(len(cells) - 1, 0.7 * len(cells)))
        if texts > values or _is_numbered_header(row, rows[index + 1 :], names, options):
            if is_full:
                is_labelled = not names.isdisjoint(map(get_name_key, row))
                ranks[index] = (
                    min(non_empty, len(cells)),
                    is_labelled,
                    -abs(len(row) - len(data_rows[0])),
                )
        elif is_full or ranks:
            break
    # A second row of words, such as units, is then reported and not taken for the names.
    return max(ranks, key=ranks.__getitem__, default=None)


def _find_text_header(
    source: str, rows: Sequence[Row], names: set[str], options: ReadOptions
) -> int | None:
    """In a table without numbers, a header's cells differ, and do not recur in their columns."""
    index = _find_first_full_row(rows)
    row, below = rows[index], rows[index + 1 :]
    if not names.isdisjoint(map(get_name_key, row)) or (
        options.reference_schema and options.reference_schema.columns
    ):
        return index
    if options.reference_schema and not options.reference_schema.is_image:
        return None
    non_empty = [(cell.lower(), _get_column(below, c)) for c, cell in enumerate(row) if cell]
    recurring = sum(cell in map(str.lower, others) for cell, others in non_empty)
    if 3 * recurring > len(non_empty):
        return None
    if recurring and len(set(row)) < len(non_empty):
        raise DataError(
            f"{source}: cannot infer whether the first row is a header; add a header row"
        )
    return index


def _is_numbered_header(
    row: Row, below: Sequence[Row], names: set[str], options: ReadOptions
) -> bool:
    """Return True if a numeric `row` names its columns by number, as pandas and spectra do."""
    numbers = [cell for cell in row if text.is_number(cell)]
    values = [float(cell.replace(",", ".")) for cell in numbers if _UNSIGNED_NUMBER.fullmatch(cell)]
    is_ascending = (
        len(values) > 2 and values == sorted(set(values)) and not options.reference_schema
    )
    texts = {column: cell for column, cell in enumerate(row) if cell and _is_text(cell)}

    def is_column_name(column: int) -> bool:
        others = _get_column(below, column)
        return bool(others) and texts[column] not in others

    is_enumeration = numbers == [str(n) for n in range(len(numbers))]
    if is_enumeration and len(numbers) > (_MIN_NUMBERED_COLUMNS if options.reference_schema else 2):
        return row not in below and not any(texts[c] in _get_column(below, c) for c in texts)
    if any(get_name_key(cell) in names and is_column_name(c) for c, cell in texts.items()):
        return True
    repeating = [
        c for c in texts if len(column_cells := _get_column(below, c)) > 4 * len(set(column_cells))
    ]
    return is_ascending and bool(repeating) and all(map(is_column_name, texts))


def _strip_comment_mark(header: Row, column_count: int) -> Row:
    """NumPy writes `# ` before the names. But `#` alone may name a column of row numbers."""
    if header[0] == "#":
        return header[1:] if len(header) > column_count else list(header)
    return [header[0].removeprefix("#").strip(), *header[1:]]


def _add_unnamed_column(source: str, header: Row, body: Sequence[Row], options: ReadOptions) -> Row:
    """Complete a `header` that lacks one name. R omits the first, other writers the last."""
    first, last = _get_column(body, 0), _get_column(body, len(header))
    has_fractions = any(text.is_number(cell) and not cell.isdecimal() for cell in first)
    first_is_text, last_is_text = not _holds_values(first), not _holds_values(last)
    if (len(set(first)) == len(first) and not has_fractions) or (
        first_is_text and not last_is_text
    ):
        return ["", *header]
    label_columns = list(options.label_columns or ())
    if (last_is_text and not first_is_text) or label_columns in ([-1], [len(header)]):
        return [*header, ""]
    if label_columns == [0]:
        return ["", *header]
    if options.reference_schema and options.reference_schema.label_names == (
        "",
    ):  # as the training file had it
        return ["", *header] if options.reference_schema.roles.startswith(LABEL) else [*header, ""]
    raise DataError(
        f"{source}: the header has {len(header)} names for {len(header) + 1} columns; add the "
        "missing column name"
    )
