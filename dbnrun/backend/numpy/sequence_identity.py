"""Comparing all pairs of aligned sequences, in memory that is linear in their number."""

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.numpy.jit import jit_kernel, jit_subroutine

_BLOCK_ROWS = 256  # an interrupt takes effect between blocks


def find_similar_rows(letters: Array, min_matches: int) -> tuple[Array, Array]:
    """Return each row's number of similar rows, itself included, and its single-linkage cluster.

    Rows of `letters`, of dtype uint8, are similar if they agree in `min_matches` columns.
    """
    counts, parents = np.ones(len(letters), np.int64), np.arange(len(letters))
    for start in range(0, len(letters), _BLOCK_ROWS):
        end = min(start + _BLOCK_ROWS, len(letters))
        _link_rows(letters, start, end, min_matches, counts, parents)
    while (parents != parents[parents]).any():
        parents = parents[parents]
    return counts, parents


@jit_subroutine
def _find_root(parents: Array, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@jit_kernel
def _link_rows(
    letters: Array, start: int, end: int, min_matches: int, counts: Array, parents: Array
) -> None:
    """Compare the rows from `start` to `end` with each earlier row, and merge their clusters."""
    for j in range(end):
        other = letters[j]
        for i in range(max(start, j + 1), end):
            row, matches = letters[i], np.uint16(0)
            for site in range(len(row)):
                matches = np.uint16(matches + np.uint16(row[site] == other[site]))
            if matches >= min_matches:
                counts[i] += 1
                counts[j] += 1
                parents[_find_root(parents, i)] = _find_root(parents, j)
