"""Checks for labels that would make a classifier meaningless."""

import re
from collections.abc import Sequence

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.dataset import Dataset
from dbnrun.errors import DataError
from dbnrun.io import text

_MIN_LABELS_TO_REPEAT = 50  # among this many labels of real classes, most occur more than once


def require_two_classes(data: Dataset, indices: Array) -> None:
    assert data.labels is not None
    if len(names := np.unique(data.labels[indices]).tolist()) > 1:
        return
    advice = "; two or more are needed"
    if data.times is not None and len(np.unique(data.labels[data.get_labelled_indices()])) > 1:
        advice = " in its earliest rows; set data.time_column=false"
    raise DataError(f"{data.source}: has one class only ('{names[0]}'){advice}")


def reject_label_typos(data: Dataset) -> None:
    """Raise `DataError` if labels rarely repeat, or if one class has two spellings."""
    assert data.labels is not None
    labels = data.labels[indices := data.get_labelled_indices()]
    names, advice = np.unique(labels).tolist(), "or set data.exact_labels=true if that is intended"
    task = "task=transcribe, which reads the text in an image" if data.schema.is_image else "task"
    if len(labels) >= _MIN_LABELS_TO_REPEAT and len(names) > 0.8 * len(labels):
        raise DataError(
            f"{data.source}: has {len(names):,} different labels in {len(labels):,} rows, like "
            f"names or measurements; check data.label_column and {task}, {advice}"
        )
    spellings: dict[str, str] = {}
    for name in names:
        key = name.casefold() if len(name) > 1 else name  # single letters may differ by case
        if (other := spellings.setdefault(re.sub(r"(?<=\d)\.0+$", "", key), name)) != name:
            raise DataError(
                f"{data.get_location(indices[labels == other][0])}: the label '{other}' is also "
                f"spelled '{name}'; use one spelling, {advice}"
            )


def describe_combined_labels(names: Sequence[str]) -> str:
    """Return a further line if the classes are combinations of tags, as in multi-label data."""
    tag_sets = [set(re.split(r"[ ,;|+]+", name)) for name in names]
    tags = sorted(set().union(*tag_sets))
    if (
        len(tags) >= len(names)
        or len(names) > 1000
        or not any(a < b for a in tag_sets for b in tag_sets)
    ):
        return ""
    return (
        f"\nthe labels combine the tags {text.format_list(tags)}; each combination is one class, "
        "so to predict the tags separately, train one run for each"
    )
