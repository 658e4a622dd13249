"""The data loader, which turns stored rows into shuffled mini-batches of float32 inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from dbnrun.arrays import Array, RowView, compute_nanmean
from dbnrun.backend import get_backend, ops

_MEAN_SAMPLE_SIZE, _MODE_SAMPLE_SIZE = 4000, 500
_MODE_CANDIDATES = 10  # a value is a mode only if more than one row in this many has it

Transform = Callable[[Array, np.random.Generator | None], Array]
"""Maps stored rows to inputs on the device. It augments them only if it is given a generator."""


@dataclass(frozen=True)
class DataLoader:
    """Applies `transform` lazily, a chunk of `rows` at a time."""

    rows: RowView
    transform: Transform
    may_be_missing: bool = False  # whether `transform` can return NaN

    @classmethod
    def from_array(cls, x: Array, may_be_missing: bool = False) -> "DataLoader":
        """Return a loader of `x`, shape (n_samples, n_inputs), which needs no transformation."""
        backend, xp = get_backend(), ops.get_namespace(x)
        return cls(
            RowView.from_array(x),
            lambda rows, _: backend.to_device(xp.astype(rows, xp.float32, copy=False)),
            may_be_missing,
        )

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def input_count(self) -> int:
        return int(self.subsample_evenly(1).shape[1])

    def select(self, indices: Array) -> "DataLoader":
        """Return a loader of the rows at the ascending `indices`."""
        return DataLoader(self.rows.take(indices), self.transform, self.may_be_missing)

    def get_inputs(self, indices: Array) -> Array:
        """Return the inputs of the rows at `indices`, without augmentation."""
        return self.transform(self.rows[indices], None)

    def subsample_evenly(self, max_rows: int) -> Array:
        """Return the inputs of up to `max_rows` evenly spaced rows, without augmentation."""
        return self.transform(self.rows.subsample_evenly(max_rows), None)

    def iter_chunks(self) -> Iterator[Array]:
        """Yield all inputs in order, without augmentation."""
        return (self.transform(chunk, None) for chunk in self.rows.iter_chunks())

    def has_missing_values(self) -> bool:
        """Return True if any input is NaN."""
        return self.may_be_missing and any(
            ops.get_namespace(x).isnan(x).any() for x in self.iter_chunks()
        )

    def estimate_mean(self) -> Array:
        """Return the mean of each input, as a NumPy array."""
        return compute_nanmean(ops.to_numpy(self.subsample_evenly(_MEAN_SAMPLE_SIZE)))

    def estimate_mode(self) -> Array:
        """Return each input's most frequent value, or its mean if no value is frequent."""
        x = np.sort(np.nan_to_num(ops.to_numpy(self.subsample_evenly(_MODE_SAMPLE_SIZE))), axis=0)
        candidates = x[:: -(-len(x) // _MODE_CANDIDATES)]  # includes every frequent value
        frequencies = np.array([(x == row).mean(axis=0) for row in candidates])
        modes = np.take_along_axis(candidates, frequencies.argmax(axis=0)[None], 0)[0]
        is_frequent = frequencies.max(axis=0) > 1 / _MODE_CANDIDATES
        return np.asarray(np.where(is_frequent, modes, x.mean(axis=0)))

    def cache(self) -> "DataLoader":
        """Return a loader of the precomputed inputs, or this one if they are too large to keep."""
        if not get_backend().can_cache(4 * len(self) * self.input_count):
            return self
        row, end = self.subsample_evenly(1), 0
        shape = (len(self), self.input_count)
        x = ops.get_namespace(row).empty(shape, dtype=row.dtype, device=row.device)
        for chunk in self.iter_chunks():
            x[end : (end := end + len(chunk))] = chunk
        return DataLoader.from_array(x, self.may_be_missing)

    def iter_batches(
        self, batch_size: int, rng: np.random.Generator, *lookups: Callable[[Array], Array] | None
    ) -> Iterator[list[Any]]:
        """Yield the shuffled, augmented mini-batches of one epoch.

        Each is a list of the inputs and the result of each of `lookups`, on the device. A lookup,
        such as `targets.take`, maps row indices to values. One that is None gives None.
        """
        backend, order = get_backend(), rng.permutation(len(self))
        batches = [
            order[start:end] for start, end in pairwise(get_batch_bounds(len(self), batch_size))
        ]
        group_size = max(
            1,
            backend.get_prefetch_row_count(max(self.rows.feature_count, self.input_count))
            // batch_size,
        )
        for first in range(0, len(batches), group_size):
            indices = np.concatenate(group := batches[first : first + group_size])
            arrays = [self.transform(self.rows[indices], rng)]
            extras = [lookup and backend.to_device(lookup(indices)) for lookup in lookups]
            for start, end in pairwise(accumulate(map(len, group), initial=0)):
                yield [None if x is None else x[start:end] for x in (*arrays, *extras)]


def get_batch_bounds(row_count: int, batch_size: int) -> list[int]:
    """Return the index at which each batch starts, followed by `row_count`.

    Batch sizes differ by at most 1 (13 rows at size 10 give 6 and 7), so that a short last batch
    does not give its rows extra weight.
    """
    batch_count = -(-row_count // batch_size)
    return [row_count * batch // batch_count for batch in range(batch_count + 1)]
