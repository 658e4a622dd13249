"""Visible units for a table: one group of units for each column."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.groups import Groups
from dbnrun.backend.ops import get_namespace
from dbnrun.models.units import UNITS, Units

UnitLayout = Sequence[tuple[str, Sequence[int]]]
"""The name of each kind of units, in order, with the sizes of its groups."""


class SoftmaxUnits(Units):
    """Categorical units: in each of the `groups` one unit is 1, with probability ∝ exp(z)."""

    name = "softmax"

    def __init__(self, groups: Groups) -> None:
        self._groups = groups

    def _exponentiate(self, z: Array) -> tuple[Array, Array]:
        """Return exp(z − m), and each group's maximum m."""
        maxima = ops.max_groups(z, self._groups)
        return get_namespace(z).exp(z - ops.repeat_groups(maxima, self._groups)), maxima

    def compute_mean(self, z: Array) -> Array:
        odds, _ = self._exponentiate(z)
        return odds / ops.repeat_groups(ops.sum_groups(odds, self._groups), self._groups)

    def sample(self, z: Array, rng: Generator) -> Array:
        return ops.sample_categorical(z, self._groups, rng)

    def binarize_stochastically(self, v: Array, rng: Generator) -> Array:
        return v  # a category is one-hot already

    def compute_bias_from_mean(self, mean: Array) -> Array:
        return np.asarray(np.log(mean.clip(1e-4)))

    def compute_log_normalizer(self, z: Array, bias: Array) -> Array:
        odds, maxima = self._exponentiate(z)
        return ops.sum_precisely(maxima + get_namespace(z).log(ops.sum_groups(odds, self._groups)))

    def compute_entropy(self, z: Array) -> Array:
        p = self.compute_mean(z)
        return -p * get_namespace(z).log(p + 1e-30)


class OrdinalUnits(Units):
    """Thermometer-coded units, for numbers of any skew or number of modes.

    A group of K units represents one of K + 1 levels, and at level k its first k units are 1. So
    p(level k) ∝ exp(z₁ + … + zₖ): a softmax in which adjacent levels share most of their weights.
    """

    name = "ordinal"

    def __init__(self, groups: Groups) -> None:
        self._groups, self._levels = groups, SoftmaxUnits(groups.levels)

    def _compute_level_logits(self, z: Array) -> Array:
        return z @ ops.to_device_of(z, self._groups.level_states).T

    def compute_mean(self, z: Array) -> Array:
        p = self._levels.compute_mean(self._compute_level_logits(z))
        return p @ ops.to_device_of(z, self._groups.level_states)

    def sample(self, z: Array, rng: Generator) -> Array:
        return ops.sample_ordinal(z, self._groups, rng)

    def compute_bias_from_mean(self, mean: Array) -> Array:
        frequencies = [
            -np.diff(means, prepend=1, append=0)
            for means in np.split(mean, self._groups.ends[:-1], axis=-1)
        ]
        logits = [np.diff(np.log(p.clip(1e-4))) for p in frequencies]
        return np.concatenate(logits, axis=-1, dtype=mean.dtype)

    def compute_log_normalizer(self, z: Array, bias: Array) -> Array:
        return self._levels.compute_log_normalizer(self._compute_level_logits(z), bias)

    def compute_entropy(self, z: Array) -> Array:
        """A group's entropy is divided evenly among its units."""
        by_level = self._levels.compute_entropy(self._compute_level_logits(z))
        sizes = get_namespace(z).astype(ops.to_device_of(z, self._groups.sizes), z.dtype)
        return ops.repeat_groups(
            ops.sum_groups(by_level, self._groups.levels) / sizes, self._groups
        )


class UnusedUnits(Units):
    """Inputs that only the feed-forward network reads. For an RBM they are always 0."""

    name = "unused"

    def compute_mean(self, z: Array) -> Array:
        return get_namespace(z).zeros_like(z)

    def sample(self, z: Array, rng: Generator) -> Array:
        return self.compute_mean(z)

    def compute_bias_from_mean(self, mean: Array) -> Array:
        return np.zeros_like(mean)

    def compute_log_normalizer(self, z: Array, bias: Array) -> Array:
        return self.compute_mean(z[..., 0])


def _create_units(name: str, sizes: Sequence[int]) -> Units:
    if name in (SoftmaxUnits.name, OrdinalUnits.name):
        return (SoftmaxUnits if name == SoftmaxUnits.name else OrdinalUnits)(Groups(sizes))
    return UNITS.get(name, UnusedUnits())


class CompositeUnits(Units):
    """The concatenation of the kinds of units in `layout`."""

    def __init__(self, layout: UnitLayout) -> None:
        self.layout = [(name, list(sizes)) for name, sizes in layout if sum(sizes)]
        names, counts = zip(*((name, sum(sizes)) for name, sizes in self.layout), strict=True)
        self.name = ", ".join(name for name in names if name != UnusedUnits.name)
        self._is_used = np.repeat([name != UnusedUnits.name for name in names], counts)
        bounds = zip(self.layout, pairwise(accumulate(counts, initial=0)), strict=True)
        self._blocks = [(_create_units(*entry), slice(*edges)) for entry, edges in bounds]

    def _map_blocks(self, function: Callable[[Units, Array], Array], x: Array) -> Array:
        results = [function(units, x[..., columns]) for units, columns in self._blocks]
        return get_namespace(x).concat(results, axis=-1) if results[1:] else results[0]

    def _sum_blocks(
        self, function: Callable[[Units, Array, Array], Array], x: Array, bias: Array
    ) -> Array:
        first, *others = (
            function(u, x[..., columns], bias[columns]) for u, columns in self._blocks
        )
        return sum(others, first)

    def compute_mean(self, z: Array) -> Array:
        return self._map_blocks(lambda units, z: units.compute_mean(z), z)

    def sample(self, z: Array, rng: Generator) -> Array:
        return self._map_blocks(lambda units, z: units.sample(z, rng), z)

    def compute_bias_from_mean(self, mean: Array) -> Array:
        return self._map_blocks(lambda units, mean: units.compute_bias_from_mean(mean), mean)

    def compute_entropy(self, z: Array) -> Array:
        return self._map_blocks(lambda units, z: units.compute_entropy(z), z)

    def compute_unit_log_normalizers(self, z: Array) -> Array:
        return self._map_blocks(lambda units, z: units.compute_unit_log_normalizers(z), z)

    def binarize_stochastically(self, v: Array, rng: Generator) -> Array:
        return self._map_blocks(lambda units, v: units.binarize_stochastically(v, rng), v)

    def compute_energy(self, v: Array, bias: Array) -> Array:
        return self._sum_blocks(lambda units, v, b: units.compute_energy(v, b), v, bias)

    def compute_log_normalizer(self, z: Array, bias: Array) -> Array:
        return self._sum_blocks(lambda units, z, b: units.compute_log_normalizer(z, b), z, bias)

    def compute_reconstruction_error(
        self, v: Array, z: Array, rng: Generator
    ) -> tuple[float, float]:
        errors = [u.compute_reconstruction_error(v[:, c], z[:, c], rng) for u, c in self._blocks]
        sampled, expected = np.sum(errors, axis=0).tolist()
        return sampled, expected

    def mask_unused(self, x: Array) -> Array:
        if self._is_used.all():
            return x
        return get_namespace(x).where(ops.to_device_of(x, self._is_used), x, 0)


def append_label_units(units: Units, unit_count: int, class_count: int) -> CompositeUnits:
    """Return `unit_count` of these `units`, followed by a softmax group for the class."""
    layout = units.layout if isinstance(units, CompositeUnits) else [(units.name, [unit_count])]
    return CompositeUnits([*layout, (SoftmaxUnits.name, [class_count])])
