"""Sample weights."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from dbnrun.arrays import Array, RowView
from dbnrun.data.dataset import Dataset, RowLocations
from dbnrun.data.duplicates import MAX_COPY_RATIO, compute_fingerprints
from dbnrun.data.splits import Split
from dbnrun.errors import DataError


def apply_sample_weights(data: Dataset, sample_weight: ArrayLike | None) -> Dataset:
    """Return `data` with `sample_weight`, in an order that depends only on its content.

    As in scikit-learn, a weight of 0 removes its row and an integer weight repeats it, in scaling
    and pre-training too. Fractions and large numbers weight the fine-tuning loss.
    """
    weights = np.ones(len(data)) if sample_weight is None else np.asarray(sample_weight, float)
    if weights.shape != (len(data),) or not np.isfinite(weights).all() or (weights < 0).any():
        raise DataError(f"sample_weight: must be {len(data):,} numbers, none of them negative")
    if not weights.any():
        raise DataError("sample_weight: every weight is zero")
    keys = [
        compute_fingerprints(RowView.from_array(data.x)),
        *([] if data.labels is None else [data.labels]),
    ]
    order = np.lexsort([weights, *([] if data.groups is None else [data.groups]), *keys])
    are_counts = (weights == weights.round()).all() and weights.max() <= MAX_COPY_RATIO
    order = order.repeat((weights[order] if are_counts else weights[order] > 0).astype(int))
    return replace(
        data,
        x=data.x[order],
        labels=None if data.labels is None else data.labels[order],
        weights=None if are_counts else weights[order],
        groups=None if data.groups is None else data.groups[order],
        times=None if data.times is None else data.times[order],
        split_names=None if data.split_names is None else data.split_names[order],
        locations=RowLocations([(data.source, len(order))]),
    )


def compute_sample_weights(
    split: Split, targets: Array, class_weights: Array | None
) -> Array | None:
    """Return each row's weight times its class's, with mean 1, or None if there are neither."""
    factors = [] if class_weights is None else [class_weights[targets]]
    factors += [] if split.data.weights is None else [split.data.weights[split.indices]]
    if not factors or not (weights := np.prod(factors, axis=0)).any():
        return None
    return np.asarray(weights / weights.mean(), np.float32)
