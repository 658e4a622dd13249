"""The summary of how a training table was interpreted."""

from itertools import zip_longest

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.readers.column_kinds import GROUP, IGNORE, SPLIT
from dbnrun.data.readers.raw_column import RawColumn
from dbnrun.data.readers.table_columns import ColumnResolver, TableLayout
from dbnrun.data.schema import CATEGORICAL, CATEGORY, CODE, DATE, NUMBER, TIME, Schema
from dbnrun.io import text


def describe_labels(columns: ColumnResolver, layout: TableLayout) -> str:
    if layout.labels:
        return f"labels from {text.format_list(map(columns.get_name, layout.labels))}"
    return "no labels" + (
        "; if there is a label column, set data.label_column" * bool(layout.question)
    )


def describe_ignored(columns: ColumnResolver, layout: TableLayout) -> str:
    reasons: dict[str, list[str]] = {}
    for column, reason in layout.ignored.items():
        reasons.setdefault("as asked" if reason == IGNORE else reason, []).append(
            columns.get_name(column)
        )
    groups = "; ".join(f"{text.format_list(names)} ({reason})" for reason, names in reasons.items())
    advice = "; data.columns can keep one" * bool(reasons.keys() - {"as asked", GROUP, SPLIT})
    return groups and f"ignored: {groups}{advice}"


def _has_variants(raw_column: RawColumn) -> bool:
    return len({value.lower() for value in raw_column.unique_values}) < len(
        raw_column.unique_values
    )


def describe_table(
    columns: ColumnResolver, layout: TableLayout, schema: Schema, x: Array
) -> list[str]:
    """Return the lines that list the table's columns by kind, and its missing values."""
    table, names = columns.table, [columns.get_name(column) for column in layout.features]
    titles = [f"{n} (in {unit})" if unit else n for n, unit in zip_longest(names, schema.units)]
    lines = []
    for title, kinds in [
        ("numbers", [NUMBER]),
        ("categories", CATEGORICAL),
        ("dates and times", [DATE, TIME]),
    ]:
        if features := schema.find_features(*kinds):
            lines.append(f"{title}: {text.format_list((titles[f] for f in features), 12)}")
    if reason := describe_ignored(columns, layout):
        lines.append(reason)
    if index_names := [
        columns.get_name(c) for c in table.index_columns if c not in layout.features
    ]:
        lines.append(f"the index is not a feature: {text.format_list(index_names)}")
    headers = enumerate(table.names or ())
    if empty := [name for column, name in headers if name and table.columns[column].is_blank]:
        advice = "; if those are formulas, open and save the workbook" * bool(table.sheet)
        lines.append(f"no values in: {text.format_list(empty)}{advice}")
    missing_counts = (
        np.isnan(x).sum(axis=0) if x.dtype.kind == "f" and np.isnan(x.min()) else np.zeros(0)
    )
    if missing_counts.any():
        counts = [f"{missing_counts[f]:,} in {names[f]}" for f in np.flatnonzero(missing_counts)]
        lines.append(f"missing cells: {text.format_list(counts)}")
    for kind, meaning in ((CODE, "a value"), (CATEGORY, "missing")):
        matches = [
            c
            for c, k in layout.features.items()
            if k == kind and "NA" in table.columns[c].unique_values
        ]
        if matches and schema.missing_markers is None:
            column_names = text.format_list(map(columns.get_name, matches))
            lines.append(f"NA is {meaning} in {column_names}; data.missing can list the markers")
    categories = [c for c, kind in layout.features.items() if kind in (CATEGORY, CODE)]
    if merged := [columns.get_name(c) for c in categories if _has_variants(table.columns[c])]:
        lines.append(f"categories are case-insensitive in {text.format_list(merged)}")
    first_line = f"{table.source}: {len(table):,} rows; {describe_labels(columns, layout)}"
    return [first_line, *(f"  {line}" for line in lines)]
