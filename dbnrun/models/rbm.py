"""The restricted Boltzmann machine. `training/stages/contrastive_divergence.py` trains it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.geometry import Geometry
from dbnrun.models.connections import DENSE, Connection
from dbnrun.models.units import BERNOULLI, Units
from dbnrun.nn.activations import SIGMOID, Activation
from dbnrun.nn.layers import Layer


class RBM(NamedTuple):
    """Two layers of units and a connection, with p(v, h) ∝ exp(−E(v, h)).

    With binary units and a dense connection, E(v, h) = −b·v − c·h − vᵀWh. Rows are samples: v has
    shape (n_samples, n_visible), and h has shape (n_samples, n_hidden).
    """

    weights: Array  # W
    visible_bias: Array  # b
    hidden_bias: Array  # c
    visible: Units = BERNOULLI
    hidden: Units = BERNOULLI
    connection: Connection = DENSE
    modes: Array | None = None  # see `annealing.MixturePath`; only if trained in equilibrium
    fill_values: Array | None = (
        None  # the constant state of missing units, if training omitted them
    )

    @property
    def weight_count(self) -> int:
        """The number of visible–hidden links. A shared weight counts once for each position."""
        return math.prod(self.weights.shape) * self.connection.position_count

    @property
    def hidden_shape(self) -> int | Geometry:
        """The number of hidden units, or the geometry of a convolutional RBM."""
        return self.connection.geometry or len(self.hidden_bias)

    @property
    def output_count(self) -> int:
        """The number of inputs of the RBM above, which are the hidden units after any pooling."""
        geometry = self.connection.geometry
        return geometry.output_count if geometry else len(self.hidden_bias)

    @property
    def has_pooling(self) -> bool:
        return self.output_count < len(self.hidden_bias)

    def compute_hidden_preactivation(self, v: Array) -> Array:
        """Return vW + c."""
        return self.connection.propagate_up(v, self.weights, self.hidden_bias)

    def compute_visible_preactivation(self, h: Array) -> Array:
        """Return hWᵀ + b."""
        return self.connection.propagate_down(h, self.weights, self.visible_bias)

    def compute_output_preactivation(self, v: Array) -> Array:
        """Return vW + c after any max pooling, shape (n_samples, output_count)."""
        return self.connection.build_layer(self.weights, self.hidden_bias, SIGMOID).forward(v)[0]

    def compute_hidden_mean(self, v: Array) -> Array:
        """Return E[h | v], which for binary units is σ(vW + c)."""
        return self.hidden.compute_mean(self.compute_hidden_preactivation(v))

    def compute_visible_mean(self, h: Array) -> Array:
        """Return E[v | h]."""
        return self.visible.compute_mean(self.compute_visible_preactivation(h))

    def sample_hidden(self, v: Array, rng: np.random.Generator) -> Array:
        """Return a draw from p(h | v)."""
        return self.hidden.sample(self.compute_hidden_preactivation(v), rng)

    def sample_visible(self, h: Array, rng: np.random.Generator) -> Array:
        """Return a draw from p(v | h)."""
        return self.visible.sample(self.compute_visible_preactivation(h), rng)

    def compute_free_energy(self, v: Array, z: Array | None = None) -> Array:
        """Return F(v) = −log Σₕ exp(−E(v, h)), shape (n_samples,). `z` is vW + c, if known."""
        z = self.compute_hidden_preactivation(v) if z is None else z
        hidden_term = self.hidden.compute_log_normalizer(z, self.hidden_bias)
        return self.visible.compute_energy(v, self.visible_bias) - hidden_term

    def compute_reconstruction_error(
        self, v: Array, rng: np.random.Generator
    ) -> tuple[float, float]:
        """Return the mean error per row after one Gibbs step, and its expectation given h."""
        z = self.compute_visible_preactivation(self.sample_hidden(v, rng))
        sampled, expected = self.visible.compute_reconstruction_error(v, z, rng)
        return sampled / len(v), expected / len(v)

    def prepare_for_chains(self, chain_count: int, step_count: int) -> "RBM":
        """Return the same RBM, optimised by the back end for this much Gibbs sampling."""
        if self.connection.geometry:
            return self
        weights = ops.prepare_for_transposes(self.weights, chain_count, step_count)
        return self if weights is self.weights else self._replace(weights=weights)

    def build_layer(self, activation: Activation = SIGMOID) -> Layer:
        """Return the feed-forward layer that this RBM initialises."""
        scale = activation.rbm_scale
        return self.connection.build_layer(
            scale * self.weights, scale * self.hidden_bias, activation
        )

    def map_arrays(self, function: Callable[[Array], Array]) -> "RBM":
        """Return a copy with `function` applied to each parameter."""
        w, b, c = map(function, (self.weights, self.visible_bias, self.hidden_bias))
        modes, fill_values = (
            x if x is None else function(x) for x in (self.modes, self.fill_values)
        )
        return RBM(w, b, c, self.visible, self.hidden, self.connection, modes, fill_values)
