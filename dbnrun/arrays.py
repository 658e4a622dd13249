"""The array type, and row-wise access to matrices that are too large to convert at once."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
"""A NumPy array or, in code that uses the Array API, an array of any back end."""

_CHUNK_ELEMENTS = 2**20
_CHUNK_ROWS = 1024


def get_chunk_size(column_count: int) -> int:
    """Return the rows per chunk: enough for efficient products, few enough for the CPU cache."""
    return max(1, min(_CHUNK_ROWS, _CHUNK_ELEMENTS // max(1, column_count)))


def iter_chunks(x: Array) -> Iterator[Array]:
    """Yield consecutive row slices of the matrix `x`."""
    step = get_chunk_size(x.shape[1])
    return (x[start : start + step] for start in range(0, len(x), step))


def compute_nanmean(x: Array) -> Array:
    """Return the mean of each column of `x`, ignoring NaN. A column of only NaN gives 0."""
    return np.asarray(np.nansum(x, axis=0) / (~np.isnan(x)).sum(axis=0).clip(1), x.dtype)


class RowView:
    """Selected rows of one or more matrices, indexed as a single matrix without a copy.

    Parameters
    ----------
    blocks : pairs of a matrix, shape (n_rows, n_features), and the indices of its selected rows.
    """

    def __init__(self, blocks: Sequence[tuple[Array, Array]]) -> None:
        self._blocks = [block for block in blocks if len(block[1])] or blocks[:1]
        self._offsets = np.cumsum([0] + [len(indices) for _, indices in self._blocks])
        self.feature_count: int = blocks[0][0].shape[1]

    @classmethod
    def from_array(cls, x: Array) -> "RowView":
        return cls([(x, np.arange(len(x)))])

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*(x for x, _ in self._blocks))

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def __getitem__(self, positions: Array) -> Array:
        """Return a copy of the rows at `positions`."""
        if len(self._blocks) == 1:
            x, indices = self._blocks[0]
            return x[indices[positions]]
        rows = np.empty((len(positions), self.feature_count), self.dtype)
        for (x, indices), offset in zip(self._blocks, self._offsets, strict=False):
            mask = (positions >= offset) & (positions < offset + len(indices))
            rows[mask] = x[indices[positions[mask] - offset]]
        return rows

    def take(self, positions: Array) -> "RowView":
        """Return a view of the rows at the ascending `positions`."""
        blocks = zip(self._blocks, pairwise(self._offsets), strict=True)
        return RowView(
            [
                (x, indices[positions[(start <= positions) & (positions < end)] - start])
                for (x, indices), (start, end) in blocks
            ]
        )

    def select_columns(self, columns: slice | Sequence[int]) -> "RowView":
        return RowView([(x[:, columns], indices) for x, indices in self._blocks])

    def get_column(self, column: int) -> Array:
        return np.concatenate([x[indices, column] for x, indices in self._blocks])

    def iter_chunks(self) -> Iterator[Array]:
        positions, step = np.arange(len(self)), get_chunk_size(self.feature_count)
        return (self[positions[start : start + step]] for start in range(0, len(positions), step))

    def subsample_evenly(self, max_rows: int) -> Array:
        """Return up to `max_rows` rows, evenly spaced from the first to the last."""
        positions = np.linspace(0, len(self) - 1, min(max_rows, len(self)))
        return self[positions.round().astype(np.intp)]
