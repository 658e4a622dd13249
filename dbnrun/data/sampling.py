"""Draw held-out rows and cross-validation folds, keeping each group of rows together.

A group is a set of rows that no split may separate: an entity, a timestamp or a set of duplicates.
"""

from collections.abc import Callable, Iterator

import numpy as np

from dbnrun.arrays import Array

Stratify = Callable[[Array], Array]
"""Maps labels to strata."""


def draw_stratified(
    labels: Array,
    count: int,
    rng: np.random.Generator,
    stratify: Stratify,
    keep_one: bool = False,
    is_deferred: Array | None = None,
) -> Array:
    """Return the sorted indices of `count` of the `labels`, with each stratum in proportion.

    The r-th of a stratum's n shuffled items ranks at (r + ½)/n, and the lowest ranks are taken.
    With `keep_one`, the last item of a stratum is never taken. Items marked in `is_deferred` come
    last in their stratum.
    """
    order = rng.permutation(len(labels))
    if is_deferred is not None:
        order = order[np.argsort(is_deferred[order], kind="stable")]
    _, strata, sizes = np.unique(stratify(labels[order]), return_inverse=True, return_counts=True)
    starts = np.repeat(sizes.cumsum() - sizes, sizes)
    positions = np.empty(len(strata))
    positions[np.argsort(strata, kind="stable")] = np.arange(len(strata)) - starts
    ranked = np.argsort((positions + 0.5) / sizes[strata], kind="stable")
    if keep_one:
        ranked = ranked[(positions < sizes[strata] - 1)[ranked]]
    return np.sort(order[ranked[:count]])


def rank_by_time(group_ids: Array, times: Array) -> Array:
    """Return, for each row, the fraction of rows whose group starts no later than its own.

    Rows without a time count as the earliest.
    """
    _, group_indices = np.unique(group_ids, return_inverse=True)
    starts = np.full(len(group_ids), np.inf)
    np.minimum.at(starts, group_indices, np.nan_to_num(times, nan=-np.inf))
    row_starts = starts[group_indices]
    return np.searchsorted(np.sort(row_starts), row_starts, "right") / len(group_ids)


def make_folds(
    group_ids: Array, strata: Array, times: Array | None, fold_count: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Yield the row indices to train on, and those to hold out, for each fold.

    With `times`, each fold holds out one period and trains on the earlier ones. Otherwise groups
    are assigned to the folds by stratum, and a stratum's only group is never held out.
    """
    if times is not None:
        periods = np.ceil(rank_by_time(group_ids, times) * (fold_count + 1))
        for period in np.unique(periods)[1:]:
            yield np.flatnonzero(periods < period), np.flatnonzero(periods == period)
        return
    first_rows = np.sort(np.unique(group_ids, return_index=True)[1])
    rows = first_rows[rng.permutation(len(first_rows))]
    rows = rows[np.argsort(strata[rows], kind="stable")]
    _, stratum_indices, sizes = np.unique(strata[rows], return_inverse=True, return_counts=True)
    rows = rows[sizes[stratum_indices] > 1]
    for fold in range(min(fold_count, len(rows))):
        is_held_out = np.isin(group_ids, group_ids[rows[fold::fold_count]])
        yield np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
