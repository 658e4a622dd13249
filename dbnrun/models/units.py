"""RBM units. Each kind maps pre-activations z, shape (..., n_units), to a distribution."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.ops import get_namespace


class Units(ABC):
    """One layer's units. The default methods suit units whose states are 0 or 1."""

    name: str  # in configs and model files

    @abstractmethod
    def compute_mean(self, z: Array) -> Array:
        """Return the expected state, in the shape of `z`."""

    @abstractmethod
    def sample(self, z: Array, rng: Generator) -> Array:
        """Return a random state for each row of `z`, shape (n_samples, n_units)."""

    @abstractmethod
    def compute_bias_from_mean(self, mean: Array) -> Array:
        """Return the z at which the units have this `mean`, which is a NumPy array."""

    @abstractmethod
    def compute_log_normalizer(self, z: Array, bias: Array) -> Array:
        """Return log Σᵥ exp(−energy(v) + v·(z − bias)) for each row of `z`."""

    def compute_energy(self, v: Array, bias: Array) -> Array:
        """Return the part of E(v, h) that does not involve h, for each row of `v`."""
        return -(v @ bias)

    def compute_entropy(self, z: Array) -> Array:
        """Return each unit's contribution to the entropy, in the shape of `z`."""
        return get_namespace(z).subtract(ops.softplus(z), z * self.compute_mean(z))

    def compute_unit_log_normalizers(self, z: Array) -> Array:
        """Return each unit's part of A(z), where log p(v) = v·z − A(z) + a term without z."""
        return get_namespace(z).add(self.compute_entropy(z), z * self.compute_mean(z))

    def compute_reconstruction_error(
        self, v: Array, z: Array, rng: Generator
    ) -> tuple[float, float]:
        """Return the total Hamming distance from `v` of a sample at `z`, and its expectation."""
        total, sign = _dot(v, get_namespace(v).ones_like(v)), 1 - 2 * v  # |v − s| = v + s(1 − 2v)
        return total + _dot(self.sample(z, rng), sign), total + _dot(self.compute_mean(z), sign)

    def binarize_stochastically(self, v: Array, rng: Generator) -> Array:
        """Return a valid state whose expectation is `v`, such as a grey pixel. NaN is kept."""
        xp = get_namespace(v)
        return xp.where(xp.isnan(v), v, xp.astype(v > ops.sample_uniform(v, rng), v.dtype))

    def mask_unused(self, x: Array) -> Array:
        """Return `x`, shape (..., n_units), with zeros for inputs that the RBM does not model."""
        return x


def _dot(a: Array, b: Array) -> float:
    return float(ops.sum_precisely(get_namespace(a).vecdot(a, b)))


class BernoulliUnits(Units):
    """Binary units: each is 1 with probability σ(z)."""

    name = "binary"

    def compute_mean(self, z: Array) -> Array:
        return ops.sigmoid(z)

    def sample(self, z: Array, rng: Generator) -> Array:
        return ops.sample_bernoulli(z, rng)

    def compute_bias_from_mean(self, mean: Array) -> Array:
        p = np.clip(mean, 1e-3, 1 - 1e-3)
        return np.asarray(np.log(p / (1 - p)))

    def compute_log_normalizer(self, z: Array, bias: Array) -> Array:
        return ops.sum_precisely(ops.softplus(z))


class GaussianUnits(Units):
    """Units with distribution N(z, 1), for standardised real values."""

    name = "gaussian"

    def compute_mean(self, z: Array) -> Array:
        return z

    def sample(self, z: Array, rng: Generator) -> Array:
        return ops.sample_gaussian(z, rng)

    def compute_bias_from_mean(self, mean: Array) -> Array:
        return mean

    def compute_log_normalizer(self, z: Array, bias: Array) -> Array:
        return ops.sum_precisely(0.5 * (z**2 - bias**2 + math.log(2 * math.pi)))

    def compute_energy(self, v: Array, bias: Array) -> Array:
        return get_namespace(v).sum(0.5 * (v - bias) ** 2, axis=-1)

    def compute_entropy(self, z: Array) -> Array:
        """Excludes the ½ by which the expected energy exceeds the energy of the mean."""
        return get_namespace(z).full_like(z, math.log(2 * math.pi) / 2)

    def compute_unit_log_normalizers(self, z: Array) -> Array:
        return get_namespace(z).square(z) / 2

    def compute_reconstruction_error(
        self, v: Array, z: Array, rng: Generator
    ) -> tuple[float, float]:
        """Return the squared error of the mean, as both the sampled and the expected error."""
        squared_error = _dot(residual := z - v, residual)
        return squared_error, squared_error

    def binarize_stochastically(self, v: Array, rng: Generator) -> Array:
        return v


BERNOULLI, GAUSSIAN = BernoulliUnits(), GaussianUnits()
UNITS = {units.name: units for units in (BERNOULLI, GAUSSIAN)}
