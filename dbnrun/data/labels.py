"""Labels, which are stored as text. The empty string marks an unlabelled example."""

from collections.abc import Sequence

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.dataset import RowLocations
from dbnrun.errors import DataError
from dbnrun.io import text

MAX_LABEL_LENGTH = 256
_LABEL_MARKERS = frozenset({"", "?", "nan", "#n/a", "<na>"})


def normalize_labels(labels: Sequence[str], source: str) -> Array:
    """Return the normalised `labels` as an array. `source` names their file in errors."""
    normalized = {label: text.normalize_text(label) for label in set(labels)}
    for label in normalized.values():
        if len(label) > MAX_LABEL_LENGTH:
            raise DataError(
                f"{source}: the label '{label[:20]}...' is over {MAX_LABEL_LENGTH} characters long"
            )
    return np.array([normalized[label] for label in labels], str)


def blank_missing_labels(
    names: Sequence[str], missing: Sequence[str] | None, decimal_mark: str
) -> list[str]:
    """Return the distinct label `names`, with "" for those that mark a missing label.

    Among numbers every default marker does. Among words `NA` may be a class, and among single
    characters so may `?`.
    """
    values = [name for name in names if name.lower() not in text.MISSING_NUMBER]
    if all(map(text.is_number, values)) and values:
        defaults = text.MISSING_NUMBER
    elif all(len(name) == 1 for name in values) and not all(map(str.isalnum, values)):
        defaults = _LABEL_MARKERS - {"?"}
    else:
        defaults = _LABEL_MARKERS
    markers = text.get_marker_keys(missing, defaults)
    marker_values = text.get_numeric_markers(missing)

    def is_missing(name: str) -> bool:
        if marker_values and text.parse_number(name, decimal_mark) in marker_values:
            return True
        return text.get_category_key(name) in markers

    return ["" if is_missing(name) else name for name in names]


def parse_numeric_labels(labels: Array) -> Array:
    """Return the value of each label, or NaN if it is not a number."""
    spellings, inverse = np.unique(labels, return_inverse=True)
    return np.array([text.parse_number(label, ".") for label in spellings.tolist()], float)[inverse]


def decode_one_hot(flags: Array, names: Sequence[str], locations: RowLocations) -> Array:
    """Return the name of the column of `flags` that is 1 in each row, or "" for a row of zeros."""
    flags = np.nan_to_num(flags)
    is_invalid = ((flags != 0) & (flags != 1)).any(axis=1) | (flags.sum(axis=1) > 1)
    if is_invalid.any():
        raise DataError(
            f"{locations.get_location(int(is_invalid.argmax()))}: one-hot labels need a single 1 "
            "among zeros"
        )
    return np.where(flags.any(axis=1), np.array(names)[flags.argmax(axis=1)], "")
