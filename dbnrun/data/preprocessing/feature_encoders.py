"""Encoders that give a table's column further inputs, besides its scaled value.

Each maps raw rows, shape (n_samples, n_features), to inputs, shape (n_samples, output_count).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dbnrun.arrays import Array
from dbnrun.io import text


@dataclass(frozen=True)
class PiecewiseLinearEncoder:
    """One input per quantile bin, which rises from 0 to 1 across it (Gorishniy et al., 2022).

    The config calls these inputs ramps. A missing value gives each its training mean.
    """

    feature: int
    knots: Sequence[float]
    means: Sequence[float]
    tie_fractions: Sequence[
        float
    ]  # of the values that each knot represents, the fraction that equal it

    @property
    def output_count(self) -> int:
        return len(self.knots) - 1

    def transform(self, raw: Array) -> Array:
        x = (raw[:, self.feature, None] - np.array(self.knots[:-1])) / np.diff(self.knots)
        return np.where(np.isnan(x), self.means, x.clip(0, 1))

    def is_missing(self, raw: Array) -> Array:
        return np.asarray(np.isnan(raw[:, self.feature]))

    def inverse_transform(self, x: Array) -> Array:
        return np.asarray(self.knots[0] + x @ np.diff(self.knots))

    def sample_values(self, states: Array, rng: np.random.Generator) -> Array:
        """Return a random value from the bin of each row of thermometer-coded `states`."""
        levels = states.sum(axis=1).round().astype(int)
        is_exact = rng.random(len(levels)) < np.array(self.tie_fractions)[levels]
        positions = levels + np.where(is_exact, 0, rng.triangular(-1, 0, 1, len(levels)))
        reflected = self.output_count - np.abs(self.output_count - np.abs(positions))
        return np.asarray(np.interp(reflected, range(len(self.knots)), self.knots))

    def compute_log_bin_width(self, raw: Array, x: Array) -> Array:
        """Return the log width of each value's bin, which grows beyond the outer knots."""
        widths = np.diff(self.knots, prepend=self.knots[0], append=self.knots[-1])
        log_widths = np.log(widths[:-1] + widths[1:])
        below, above = self.knots[0] - raw[:, self.feature], raw[:, self.feature] - self.knots[-1]
        excess = np.fmax(0, np.fmax(below / widths[1], above / widths[-2]))
        return np.asarray(
            log_widths[0] - log_widths.mean() + x @ np.diff(log_widths) + 4 * np.log1p(excess)
        )


@dataclass(frozen=True)
class OneHotEncoder:
    """One input per category. A missing or unseen one is encoded as the training frequencies."""

    feature: int
    names: Sequence[str]
    frequencies: Sequence[float]
    is_verbatim: bool = False  # letter case counts

    @property
    def output_count(self) -> int:
        return len(self.names)

    @cached_property
    def hashes(self) -> Array:
        return np.array([text.hash_category(name, self.is_verbatim) for name in self.names])

    @cached_property
    def aliases(self) -> dict[str, int]:
        """The index of the category that each other spelling means, as `1` means `True`."""
        return {} if self.is_verbatim else text.find_aliases(self.names)

    @cached_property
    def _lookup(self) -> tuple[Array, Array]:
        """The sorted hashes of all spellings, and the category index of each."""
        hashes = np.append(self.hashes, list(map(text.hash_category, self.aliases)))
        indices = np.array([*range(self.output_count), *self.aliases.values()])
        order = np.argsort(hashes, kind="stable")
        return hashes[order], indices[order]

    def find_indices(self, hashes: Array) -> Array:
        """Return the category index of each hash, or -1 if it is missing or new."""
        known_hashes, indices = self._lookup
        positions = np.searchsorted(known_hashes, hashes).clip(max=len(indices) - 1)
        return np.where(known_hashes[positions] == hashes, indices[positions], -1)

    def transform(self, raw: Array) -> Array:
        indices = self.find_indices(raw[:, self.feature])
        x = np.asarray(indices[:, None] == np.arange(self.output_count), np.float32)
        x[indices < 0] = self.frequencies
        return x

    def is_missing(self, raw: Array) -> Array:
        return self.find_indices(raw[:, self.feature]) < 0

    def inverse_transform(self, x: Array) -> Array:
        return np.asarray(self.hashes[x.argmax(axis=1)])


@dataclass(frozen=True)
class CyclicalEncoder:
    """The sine and cosine of the time of day, of the week or of the year."""

    feature: int
    period: float  # seconds
    output_count = 2

    def transform(self, raw: Array) -> Array:
        angle = raw[:, self.feature] % self.period * (2 * np.pi / self.period)
        return np.column_stack([np.nan_to_num(np.sin(angle)), np.nan_to_num(np.cos(angle))])


@dataclass(frozen=True)
class MissingIndicator:
    """One flag per feature that had missing values in training, since that can be informative."""

    features: Sequence[int]

    @property
    def output_count(self) -> int:
        return len(self.features)

    def transform(self, raw: Array) -> Array:
        return np.asarray(np.isnan(raw[:, self.features]))


FeatureEncoder = PiecewiseLinearEncoder | OneHotEncoder | CyclicalEncoder | MissingIndicator
