"""A partition of a matrix's columns into consecutive groups, for grouped ops."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dbnrun.arrays import Array


class Groups:
    """Consecutive groups of columns, with `sizes[g]` columns in group g."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes, self.ends = np.array(sizes), np.cumsum(sizes)
        self.starts = self.ends - self.sizes
        self.indices = np.repeat(np.arange(len(sizes)), sizes)  # the group of each column

    @cached_property
    def membership(self) -> Array:
        """The indicator matrix of each column's group, shape (n_columns, n_groups)."""
        return np.eye(len(self.sizes), dtype=np.float32)[self.indices]

    @cached_property
    def levels(self) -> "Groups":
        """For ordinal units: a group of K columns has K + 1 levels."""
        return Groups((self.sizes + 1).tolist())

    @cached_property
    def level_states(self) -> Array:
        """Each level's thermometer code, shape (n_levels, n_columns): level k has k ones."""
        states = np.zeros((self.levels.ends[-1], self.ends[-1]), np.float32)
        for group, (start, end) in enumerate(zip(self.starts, self.ends, strict=True)):
            size = end - start
            states[start + group : end + group + 1, start:end] = np.tri(size + 1, size, -1)
        return states
