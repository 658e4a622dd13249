"""Annealed importance sampling, AIS (Neal, 2001), from a mixture at an RBM's modes to the RBM.

Gibbs sampling cannot cross between distant modes. Here it need not: every mode has chains of its
own from the start, and their importance weights give each mode its true mass.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.groups import Groups
from dbnrun.backend.ops import get_namespace
from dbnrun.models.rbm import RBM

SMALL_HIDDEN_COUNT = 32  # up to here, each hidden state may be a mode of its own


class WeightedChains(NamedTuple):
    visible_states: Array  # on the device, shape (n_chains, n_visible)
    log_weights: Array  # a NumPy array, shape (n_chains,)

    def compute_log_mean_weight(self) -> float:
        return float(np.logaddexp.reduce(self.log_weights) - np.log(len(self.log_weights)))

    def compute_effective_size(self) -> float:
        """Return (Σw)² / Σw², the number of unweighted draws that would be as precise."""
        log_sum, log_square_sum = (np.logaddexp.reduce(n * self.log_weights) for n in (1, 2))
        return float(np.exp(2 * log_sum - log_square_sum))

    def resample(self, count: int, rng: Generator, uniform_fraction: float = 0.0) -> Array:
        """Return `count` states, of which `uniform_fraction` are drawn regardless of weight."""
        shares = np.exp(self.log_weights - np.logaddexp.reduce(self.log_weights))
        shares += uniform_fraction * (1 / len(shares) - shares)
        indices = draw_systematically(shares, count, rng)
        v = self.visible_states
        states: Array = v[ops.to_device_of(v, indices)]
        return states


def draw_systematically(weights: Array, count: int, rng: Generator) -> Array:
    """Return `count` ascending indices, each within one of its expected number of times."""
    totals = np.cumsum(weights, dtype=float)
    positions = (np.arange(count) + rng.random()) / count * totals[-1]
    return np.asarray(np.searchsorted(totals, positions).clip(max=len(weights) - 1))


class MixturePath:
    """The distributions p*(v, h, k) = p₀(v, h | k)¹⁻ᵝ exp(−E(v, h))ᵝ / K.

    At β = 0 this is a mixture of K components, whose normaliser is 1. At β = 1 it is `rbm`, whose
    normaliser is Z. In component k all units are independent: h has the logits cₖ and the means
    λₖ = σ(cₖ), and v is drawn from the RBM's p(v | h = λₖ).

    Parameters
    ----------
    modes : the logits cₖ, shape (K, n_hidden). A mode may occur several times.
    flips_units : take collapsed Gibbs steps too if `rbm` is small. They cost several times more.
    """

    def __init__(self, rbm: RBM, modes: Array, flips_units: bool = False) -> None:
        is_small = len(rbm.hidden_bias) <= SMALL_HIDDEN_COUNT and not rbm.connection.geometry
        self._rbm, self._modes, self._flips_units = rbm, modes, flips_units and is_small
        self._components, self._means = Groups([len(modes)]), rbm.hidden.compute_mean(modes)
        log_normalizers = (
            rbm.visible.compute_log_normalizer(
                rbm.compute_visible_preactivation(self._means), rbm.visible_bias
            )
            + rbm.hidden.compute_log_normalizer(modes, rbm.hidden_bias)
            + self._means @ rbm.hidden_bias
        )
        self._log_normalizers = get_namespace(modes).astype(log_normalizers, modes.dtype)

    def anneal_forward(self, chain_count: int, step_count: int, rng: Generator) -> WeightedChains:
        """Return weighted draws from the RBM. Their mean weight estimates Z."""
        rbm, indices = self._rbm, draw_systematically(np.ones(len(self._modes)), chain_count, rng)
        components = ops.to_device_of(rbm.weights, indices)
        v = rbm.sample_visible(self._means[components], rng)
        h = rbm.hidden.sample(self._modes[components], rng)
        return self._anneal(v, h, _get_betas(step_count), rng)

    def anneal_to_effective_size(
        self, size: int, max_chains: int, step_count: int, rng: Generator
    ) -> WeightedChains:
        """Anneal batches of chains until their effective size is `size`, or up to `max_chains`."""
        batch_size = min(max_chains, max(size, len(self._modes)))
        chains = self.anneal_forward(batch_size, step_count, rng)
        for _ in range(round(max_chains / batch_size) - 1):
            if chains.compute_effective_size() >= size:
                break
            v, log_weights = self.anneal_forward(batch_size, step_count, rng)
            chains = WeightedChains(
                get_namespace(v).concat([chains.visible_states, v]),
                np.concatenate([chains.log_weights, log_weights]),
            )
        return chains

    def anneal_backward(self, v: Array, step_count: int, rng: Generator) -> WeightedChains:
        """Anneal the draws `v` from the RBM to the mixture. Their mean weight estimates 1 / Z."""
        h = self._rbm.sample_hidden(v, rng)
        return self._anneal(v, h, _get_betas(step_count)[::-1], rng)

    def _anneal(self, v: Array, h: Array, betas: Array, rng: Generator) -> WeightedChains:
        """A chain's log-weight is the sum of log p*(v, h | next β) − log p*(v, h | β)."""
        rbm, xp = self._rbm, get_namespace(v)
        weights = xp.concat([self._means, self._modes], axis=1)

        downward, log_weights = rbm.prepare_for_chains(len(v), len(betas)), ops.sum_precisely(0 * h)
        for step, (previous_beta, beta) in enumerate(pairwise(betas.tolist())):
            # The log-densities of the RBM and of each component, without the terms they share.
            z = rbm.compute_hidden_preactivation(v)
            log_p = xp.vecdot(z, h)
            log_p0 = ops.linear(xp.concat([z, h], axis=1), weights.T, -self._log_normalizers)

            # Move to the next β, and sum over k.
            logits = ops.log_softmax((1 - previous_beta) * log_p0)
            logits = logits + (beta - previous_beta) * (log_p[:, None] - log_p0)
            log_weights += _log_sum_exp(logits)

            # One Gibbs step at that β: k, then h, then v.
            k = (1 - beta) * ops.sample_categorical(logits, self._components, rng)
            component_input = k @ self._modes
            h = rbm.hidden.sample(beta * z + component_input, rng)
            z = downward.compute_visible_preactivation(beta * h + k @ self._means)
            if self._flips_units:
                hidden_bias = beta * rbm.hidden_bias + component_input
                h, z = _resample_hidden_unit(rbm, beta, hidden_bias, h, z, step % h.shape[1], rng)
            v = rbm.visible.sample(z, rng)
        return WeightedChains(v, ops.to_numpy(log_weights))


def _get_betas(step_count: int) -> Array:
    """The steps shrink toward β = 1, where the chains mix most slowly."""
    return 1 - np.linspace(1, 0, step_count + 1) ** 2


def _log_sum_exp(logits: Array) -> Array:
    xp = get_namespace(logits)
    maxima = xp.max(logits, axis=1)
    return maxima + xp.log(xp.sum(xp.exp(logits - maxima[:, None]), axis=1))


def _resample_hidden_unit(
    rbm: RBM, beta: float, hidden_bias: Array, h: Array, z: Array, unit: int, rng: Generator
) -> tuple[Array, Array]:
    """Return `h` and its visible pre-activations `z` after a collapsed Gibbs step on one `unit`.

    In a small RBM many visible units determine each hidden unit, so block Gibbs sampling rarely
    flips it. `hidden_bias` has the shape of `h`.
    """
    xp, sign = get_namespace(h), 1 - 2 * h[:, unit]
    flipped = z + beta * sign[:, None] * rbm.weights[:, unit]
    new, old = (rbm.visible.compute_log_normalizer(x, rbm.visible_bias) for x in (flipped, z))
    is_flipped = ops.sample_bernoulli(sign * hidden_bias[:, unit] + new - old, rng)[:, None] > 0
    is_unit = xp.arange(h.shape[1], device=h.device) == unit
    return xp.where(is_flipped & is_unit, 1 - h, h), xp.where(is_flipped, flipped, z)
