"""Dense ARFF files, as Weka's specification defines them."""

import re
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

import numpy as np

from dbnrun.data.readers.raw_table import ARFF_VALUE, Dialect, RawTable, create_table
from dbnrun.data.schema import CATEGORY, DATE, NUMBER, VERBATIM
from dbnrun.errors import DataError
from dbnrun.io import text

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{|\w*)\s*(.*)", re.I)
_VALUE = re.compile(rf"[ \t]*({ARFF_VALUE})[ \t]*(,?)")
_SPACED_VALUE = re.compile(rf"{_QUOTED}|\S+")
_TAIL = re.compile(r"(?:\{\s*(\d*\.?\d+(?:[eE][-+]?\d+)?)\s*\})?\s*(?:%.*)?")  # weight and comment
_SPECIAL_CHARACTER = re.compile(r"""['"%{]""")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_DATE_FIELDS = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m"}
_DATE_FIELDS |= {"dd": "%d", "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "a": "%p"}
_DATE_FIELDS |= {
    "mm": "%M",
    "ss": "%S",
    "SSS": "%f",
    "EEEE": "%A",
    "EEE": "%a",
    "XXX": "%z",
    "Z": "%z",
}


def read_arff(source: str, lines: Iterable[str], encoding: str) -> RawTable:
    """Parse the lines of an ARFF file. Its last attribute is the label by convention."""
    numbered_lines = ((n, line.strip()) for n, line in enumerate(lines, 1))
    statements = ((n, line) for n, line in numbered_lines if line and line[0] != "%")
    names, declared, date_formats = list[str](), {}, {}
    for _, line in statements:
        if line.lower().startswith("@data"):
            break
        if match := _ATTRIBUTE.match(line):
            column, arff_type = len(names), match[2].lower()
            names.append(_unquote(match[1]))
            if arff_type == "{":
                declared[column] = _get_nominal_kind(_split_values(match[3].rpartition("}")[0])[0])
            elif arff_type == "date":
                declared[column] = DATE
                if pattern := _split_values(match[3])[0][0]:
                    date_formats[column] = _to_strptime_format(pattern)
            elif arff_type in ("numeric", "real", "integer"):
                declared[column] = NUMBER

    rows, line_numbers, weights = [], [], []
    for number, line in statements:
        try:
            row, weight = _parse_row(line, len(names))
            for column, date_format in date_formats.items():
                if row[column] != "?":
                    row[column] = datetime.strptime(row[column], date_format).isoformat()
        except ValueError as error:
            raise DataError(f"{source}, line {number}: {error}") from error
        rows.append(row)
        line_numbers.append(number)
        weights.append(weight)
    if not names or not rows:
        raise DataError(f"{source}: is an ARFF file without attributes or without data")
    return replace(
        create_table(source, names, rows, line_numbers),
        declared=declared,
        label_is_last=True,
        dialect=Dialect(encoding, is_arff=True),
        date_formats=date_formats,
        weights=np.array(weights) if set(weights) != {1} else None,
    )


def _parse_row(line: str, column_count: int) -> tuple[list[str], float]:
    """Return the values of a line of data, and its weight."""
    if line.startswith("{"):
        raise ValueError("is sparse ARFF; convert it with Weka's SparseToNonSparse")
    values, tail = _split_values(line) if _SPECIAL_CHARACTER.search(line) else (line.split(","), "")
    if len(values) < column_count and "," not in line:  # Weka also accepts whitespace
        values, tail = [_unquote(value) for value in _SPACED_VALUE.findall(line)], ""
    if not (match := _TAIL.fullmatch(tail)):
        raise ValueError(f"invalid quoting or weight at '{tail[:40]}'")
    if len(values) == column_count + 1 and not values[-1].strip():
        values.pop()
    if len(values) != column_count:
        raise ValueError(f"has {len(values)} cell(s), but the table has {column_count} columns")
    return [value.strip() for value in values], float(match[1] or 1)


def _split_values(line: str) -> tuple[list[str], str]:
    """Return the comma-separated values at the start of `line`, and the rest of it."""
    values, position = [], 0
    while match := _VALUE.match(line, position):
        values.append(_unquote(match[1]))
        position = match.end()
        if not match[2]:
            break
    return values, line[position:]


def _unquote(value: str) -> str:
    if len(value) < 2 or value[0] not in "'\"" or value[-1] != value[0]:
        return value
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), value[1:-1])


def _get_nominal_kind(categories: list[str]) -> str:
    """Declared categories are distinct values, even if they differ only in case or read as NA."""
    keys = set(map(text.get_category_key, categories))
    is_unambiguous = len(keys) == len(set(categories)) and keys.isdisjoint(text.MISSING - {"?", ""})
    return CATEGORY if is_unambiguous else VERBATIM


def _to_strptime_format(java_pattern: str) -> str:
    def translate(match: re.Match[str]) -> str:
        return _DATE_FIELDS.get(match[0], match[0].strip("'"))

    return re.sub(r"'[^']*'|([A-Za-z])\1*", translate, java_pattern.replace("%", "%%"))
