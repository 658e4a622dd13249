"""`dbnrun impute`: from a file with missing cells to one without."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.alignments import is_alignment
from dbnrun.data.readers.dispatch import is_table, read_dataset
from dbnrun.data.schema import BLANK
from dbnrun.data.writers import tables
from dbnrun.errors import DataError
from dbnrun.inference.model import Model
from dbnrun.inference.row_files import write_examples
from dbnrun.io import text


def write_imputed(
    model: Model, table: Path, out: Path, seed: int, notify: Callable[[str], None]
) -> str:
    """Write `table` with imputed values to `out`, and return a line on what was filled."""
    is_array, schema = table.suffix.lower() in (".npy", ".npz"), model.encoder.schema
    if is_alignment(table):
        raise DataError(
            f"{table}: is an alignment; `dbnrun sample --given` draws its unknown sites"
        )
    if table.exists() and not (is_array or is_table(table)):
        raise DataError(f"{table}: is not a table in one file")
    if is_array and out.suffix.lower() not in (".npy", ".csv"):
        raise DataError(f"{out}: must end in .npy or .csv")
    if not is_array:
        tables.check_formats(table, out)
    data = read_dataset(table, ReadOptions(schema))
    for line in [
        *data.notes,
        *model.encoder.collect_input_warnings(data.source, data.x, include_missing=False),
    ]:
        notify(line)
    imputed = model.impute_dataset(data, seed)
    if is_array:
        write_examples(out, model, [imputed], len(imputed))
    else:
        tables.write_table(table, out, model.encoder, data, imputed)
    counts = (np.isnan(data.x) & ~np.isnan(imputed)).sum(axis=0).tolist()
    details = text.format_list(
        (f"{n:,} in {schema.get_feature_name(f)}" for f, n in enumerate(counts) if n), 20
    )
    line = f"filled {sum(counts):,} missing cell(s){': ' * bool(details)}{details}"
    has_others = len(data.schema.roles.replace(BLANK, "")) > schema.feature_count
    return line + "; labels and non-feature columns are unchanged" * has_others
