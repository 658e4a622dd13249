"""Selecting the task: the one that the config names, or the one that the labels imply."""

import re

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.dataset import Dataset
from dbnrun.data.labels import parse_numeric_labels
from dbnrun.data.schema import Schema
from dbnrun.errors import DataError
from dbnrun.io import text
from dbnrun.tasks.base import NetworkTask, SupervisedTask
from dbnrun.tasks.classification import Classification
from dbnrun.tasks.regression import Regression

_MAX_INTEGER_CLASSES, _MAX_FRACTIONAL_CLASSES = 20, 10
_MIN_TEXT_ASPECT = 1.5  # width over height
_CLASS_COLUMN_WORDS = {"class", "category", "code", "id", "type"}


def infer_task(
    requested: type[NetworkTask] | None, data: Dataset, exact_labels: bool
) -> type[SupervisedTask] | None:
    """Return `requested` if it uses labels, or else the task that the labels of `data` imply.

    Returns None if they could be class codes, measurements or the text in an image.
    """
    if requested and issubclass(requested, SupervisedTask):
        return requested
    if data.labels is None or exact_labels or (data.files and not data.image_directories):
        return Classification
    spellings, counts = np.unique(data.labels[data.get_labelled_indices()], return_counts=True)
    if _resembles_text(data.schema, spellings, counts):
        return None
    is_number = np.isfinite(values := parse_numeric_labels(spellings))
    if not is_number.any() or is_number.mean() < 0.8 or any(re.match(r"0\d", s) for s in spellings):
        return Classification
    order = np.argsort(values)[: is_number.sum()]
    values, counts = values[order], counts[order]
    if (values != values.round()).any():
        is_continuous = len(values) > min(_MAX_FRACTIONAL_CLASSES, counts.sum() / 2)
        return Regression if is_continuous else Classification
    if len(values) <= _MAX_INTEGER_CLASSES:
        is_continuous = len(values) > max(_MAX_FRACTIONAL_CLASSES, counts.sum() / 2)
        return Regression if is_continuous else Classification
    words = {word for name in data.schema.label_names for word in text.split_words(name)}
    is_named_label = bool(words & {"label", "labels"})
    are_sparse_codes = is_named_label and counts.mean() >= 3 and np.ptp(values) > 10 * len(values)
    if words & _CLASS_COLUMN_WORDS or are_sparse_codes:
        return Classification
    if data.schema.is_image and len(set(map(len, spellings))) == 1 < len(spellings[0]) - 1:
        return None  # digit strings of one length may be the text in the image
    return _infer_from_integers(values, counts, is_named_label or data.schema.is_image)


def _resembles_text(schema: Schema, spellings: Array, counts: Array) -> bool:
    """Return True for wide images whose labels are many short strings that rarely recur."""
    is_wide = schema.is_image and schema.shape[1] >= _MIN_TEXT_ASPECT * schema.shape[0]
    if not is_wide or len(spellings) <= _MAX_INTEGER_CLASSES or np.median(counts) > 3:
        return False
    return bool(np.char.isalnum(spellings).mean() > 0.9)


def _infer_from_integers(
    values: Array, counts: Array, expects_classes: bool
) -> type[SupervisedTask] | None:
    """Class codes count from 0 or 1, and each recurs. Measurements are rare in their tails."""
    is_enumeration = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    if is_enumeration and (expects_classes or counts.max() <= 5 * counts.min() > 5):
        return Classification
    tail_size = max(1, len(counts) // 10)
    has_tails = min(counts[:tail_size].mean(), counts[-tail_size:].mean()) < counts.mean() / 3
    if counts.mean() < 3 or (counts == 1).mean() > 0.1 or (has_tails and not expects_classes):
        return Regression
    return Classification if expects_classes else None


def create_missing_labels_error(data: Dataset) -> DataError:
    return DataError(
        f"{data.source}: has no labels to fine-tune on; a table needs data.label_column, images "
        "need one subdirectory for each class or data.label_pattern, and an NPZ file needs y"
    )


def fit_task(
    task_type: type[SupervisedTask] | None, data: Dataset, indices: Array, exact_labels: bool
) -> SupervisedTask:
    """Validate the labels of `data` at `indices`, and return a task fitted to them."""
    if data.labels is None or not len(indices):
        raise create_missing_labels_error(data)
    if task_type is None and data.schema.is_image:
        raise DataError(
            f"{data.source}: its labels could be the text in each image, classes or measurements; "
            "set task=transcribe, task=classify or task=regress"
        )
    if task_type is None:
        raise DataError(
            f"{data.source}: its labels could be codes of classes, or measurements; set "
            "task=classify or task=regress"
        )
    task_type.validate_labels(data, indices, exact_labels)
    return task_type.fit(data.labels[indices])
