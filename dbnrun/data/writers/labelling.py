"""A table of selected examples with an empty label column, for a person to fill in."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.dataset import Dataset, ReadOptions
from dbnrun.data.readers.dispatch import is_table
from dbnrun.data.readers.table_header import get_name_key
from dbnrun.data.readers.tables import read_raw_table
from dbnrun.data.schema import Schema
from dbnrun.errors import DataError
from dbnrun.io import files
from dbnrun.io.tables import Table
from dbnrun.io.text import format_cell


def write_labelling_table(
    path: Path, datasets: Sequence[Dataset], indices: Array, schema: Schema
) -> None:
    """Write the examples at `indices` of the concatenated `datasets`, in that order.

    An image file is listed by its path from the table's directory, and a row keeps its cells.
    """
    label_name = schema.label_names[0] if len(schema.label_names) == 1 else ""
    label_name, starts = label_name or "label", np.cumsum([0, *map(len, datasets)])
    rows: dict[int, dict[str, str]] = {}
    for data, start in zip(datasets, starts, strict=False):
        selected = indices[(start <= indices) & (indices < start + len(data))]
        cells = _get_cells(data, (selected - start).tolist(), schema, path.absolute().parent)
        rows |= zip(selected.tolist(), cells, strict=True)
    names = dict.fromkeys(name for row in rows.values() for name in row)
    header = [name for name in names if get_name_key(name) != get_name_key(label_name)]
    body = [[*(rows[index].get(name, "") for name in header), ""] for index in indices.tolist()]
    files.write_text(path, Table([*header, label_name], body).to_csv())


def _get_cells(
    data: Dataset, rows: list[int], schema: Schema, directory: Path
) -> list[dict[str, str]]:
    if data.files:
        return [{"file": os.path.relpath(data.files[row], directory)} for row in rows]
    if is_table(source := Path(data.source)):
        table = read_raw_table(source, ReadOptions(schema))
        if table.names and len(table) == len(data):
            columns = dict(zip(table.names, table.columns, strict=True))
            return [
                {name: column.get_text(row) for name, column in columns.items()} for row in rows
            ]
    if schema.kinds:
        raise DataError(f"{data.source}: --out needs a table with a header, in one file")
    names = list(map(schema.get_feature_name, range(schema.feature_count)))
    return [
        {
            name: "" if np.isnan(x) else str(format_cell(x))
            for name, x in zip(names, values, strict=True)
        }
        for values in data.x[rows].astype(float).tolist()
    ]
