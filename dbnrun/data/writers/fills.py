"""The imputed values of each column, in the column's own format."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.dataset import Dataset, ReadOptions
from dbnrun.data.preprocessing import decoding
from dbnrun.data.preprocessing.encoder import Encoder
from dbnrun.data.preprocessing.feature_encoders import OneHotEncoder
from dbnrun.data.readers.raw_table import RawTable
from dbnrun.data.readers.schema_matching import SchemaMatcher
from dbnrun.data.schema import DATE
from dbnrun.io import text


class ColumnFill(NamedTuple):
    column: int  # of the table, whose features may stand in any order
    rows: Array
    values: list[Any]  # numbers, or text


def iter_fills(
    table: RawTable, encoder: Encoder, data: Dataset, imputed: Array
) -> Iterator[ColumnFill]:
    """Yield the `imputed` values for each column of `table`, in its spelling of each category."""
    columns = SchemaMatcher(table, ReadOptions(encoder.schema)).infer_layout().features
    one_hots = {
        one_hot.feature: one_hot
        for one_hot in encoder.feature_encoders
        if isinstance(one_hot, OneHotEncoder)
    }
    for feature, column in enumerate(columns):
        rows = np.flatnonzero(np.isnan(data.x[:, feature]) & ~np.isnan(imputed[:, feature]))
        raw, categories = imputed[rows, feature], data.categories.get(feature, {})
        formatted = decoding.format_column(encoder, feature, raw).tolist()
        if not len(rows):
            continue
        raw_column, kind = table.columns[column], data.schema.get_kind(feature)
        known = np.flatnonzero(~np.isnan(data.x[:, feature]))
        example = raw_column.get_text(int(known[0])) if len(known) else ""
        values = formatted
        if feature in one_hots:
            indices = one_hots[feature].find_indices(np.array(list(categories))).tolist()
            spellings = dict(zip(indices, categories.values(), strict=True))
            values = list(
                map(spellings.get, one_hots[feature].find_indices(raw).tolist(), formatted)
            )
        elif kind.startswith(DATE) and example.isdecimal() and column not in table.date_formats:
            values = [value[:10].replace("-", "") for value in formatted]
        elif example and raw_column.is_text and raw_column.numeric_values is None:
            values = [
                _format_like(value, example, kind, get_decimal_mark(table, data))
                for value in formatted
            ]
        yield ColumnFill(column, rows, values)


def get_decimal_mark(table: RawTable, data: Dataset) -> str:
    return data.schema.decimal_mark or ("," if table.uses_semicolons else ".")


def _format_like(value: str | float, example: str, kind: str, mark: str) -> str:
    """Format `value` with the unit, currency or date order of `example`."""
    if not isinstance(value, str):
        if text.split_unit(example)[1]:
            return format_value(value, mark) + example.removeprefix(text.split_unit(example)[0])
        prefix, suffix = (re.search(end, example) for end in (r"^[$€£¥₹] ?", r" ?[%$€£¥₹]$"))
        value = float(f"{100 * value:.12g}") if "%" in example else value
        return (
            (prefix[0] if prefix else "")
            + format_value(value, mark)
            + (suffix[0] if suffix else "")
        )
    if match := re.match(r"\d\d?([-/.])\d\d?\1\d\d", example):
        year, month, day = value[:10].split("-")
        order = (month, day) if kind.endswith("mdy") else (day, month)
        return (
            match[1].join([*order, year]) + value[10:] if kind != DATE or match[1] == "." else value
        )
    return value


def format_value(value: str | float, mark: str = ".") -> str:
    return value if isinstance(value, str) else text.format_number(value).replace(".", mark)
