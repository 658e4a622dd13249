"""Duplicate rows: copies of one example, or distinct examples that are equal by chance."""

import hashlib
from collections.abc import Sequence

import numpy as np

from dbnrun.arrays import Array, RowView

_SAMPLE_ELEMENTS = 500_000
_DEPENDENCE_FACTOR = 3  # dependent features repeat more often than independent ones
_COMMON_ROW_FRACTION = (
    0.05  # of all rows; one this common, such as all zeros, is a value and not an example
)
MAX_COPY_RATIO = 20  # times the mean count; up to here a row is an example, however common


def compute_fingerprints(rows: RowView, as_float32: bool = False) -> Array:
    """Return a 64-bit hash of each of `rows` that does not depend on their dtype."""
    digests = bytearray()
    for chunk in rows.iter_chunks():
        floats = octets = np.ascontiguousarray(chunk)
        are_bytes = np.ones(len(chunk), bool)
        if chunk.dtype != np.uint8:
            floats = floats.astype(np.float32 if as_float32 else np.float64) + 0  # turns −0 into 0
            floats[np.isnan(floats)] = np.inf
            octets = floats.clip(0, 255).astype(np.uint8)
            are_bytes = (octets == floats).all(axis=1)
        for row, is_bytes in enumerate(are_bytes.tolist()):
            digests += hashlib.sha1((octets if is_bytes else floats)[row].data).digest()[:8]
    return np.frombuffer(digests, np.int64)


def assign_duplicate_ids(
    matrices: Sequence[Array], repeats: str | None, has_labels: bool = True
) -> tuple[Array, bool]:
    """Return an ID for each row of the concatenated matrices, which only duplicates share.

    The second result says whether equal rows were taken to be distinct examples that agree by
    chance. `repeats` is `copies`, `chance`, or None to infer which.
    """
    as_float32 = any(x.dtype == np.float32 for x in matrices)
    rows = RowView([(x, np.arange(len(x))) for x in matrices])
    digests = np.concatenate(
        [compute_fingerprints(RowView.from_array(x), as_float32) for x in matrices]
    )
    _, first_indices, inverse, sizes = np.unique(digests, True, True, True)
    by_chance = len(first_indices) < len(rows) and (
        repeats == "chance"
        or (repeats is None and _are_repeats_expected(rows, first_indices, sizes))
    )
    # Without labels there is none to leak, and a row's frequency is what the model must learn.
    min_count = max(_COMMON_ROW_FRACTION * len(rows) * has_labels, MAX_COPY_RATIO * sizes.mean())
    is_value = by_chance | ((sizes > min_count) & (repeats is None))[inverse]
    return np.where(is_value, np.arange(len(rows)), first_indices[inverse]), by_chance


def _are_repeats_expected(rows: RowView, distinct_indices: Array, counts: Array) -> bool:
    """Return True if no more rows repeat than chance explains, as with 16 yes/no answers.

    With independent features, the count of a row is Poisson with a mean λ that is the number of
    rows times the product of its values' frequencies.
    """
    sample_size = max(50, _SAMPLE_ELEMENTS // rows.feature_count)
    sample = rows[distinct_indices[:: -(-len(distinct_indices) // sample_size)]]
    log_means = np.full(len(sample), np.log(len(rows)))
    for values in sample.T:
        _, levels, level_counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(level_counts) > 1:
            log_means += np.log((level_counts[levels] - 0.5) / len(sample))
    means = np.exp(log_means.clip(-25, 5))
    repeat_probability = 1 - means / np.expm1(means)  # p(count > 1 | count > 0)
    expected = _DEPENDENCE_FACTOR * len(counts) * repeat_probability.mean()
    return bool((counts > 1).sum() <= expected + 2 * expected**0.5)
