"""Annealing and parallel tempering, which let Markov chains cross between an RBM's modes."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.ops import get_namespace
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import GibbsSampler, clamp

Beta = float | Array
"""The inverse temperature β of all chains, or one for each, shape (n_chains, 1)."""

_PILOT_CHAINS, _PILOT_STEPS = 100, 20


class AnnealingPath:
    """The RBMs (βW, a + β(b − a), βc), from independent units at β = 0 to `rbm` at β = 1.

    Parameters
    ----------
    base_bias : a, the visible bias at β = 0, shape (n_visible,).
    observed : clamped visible units, shape (n_visible,). Their input to h is the same at every β.
    """

    def __init__(self, rbm: RBM, base_bias: Array, observed: Array | None = None) -> None:
        self.rbm, self._observed, xp = rbm, observed, get_namespace(base_bias)
        self._base_bias = xp.astype(base_bias, rbm.weights.dtype)
        self._bias_shift = rbm.visible_bias - self._base_bias
        self._clamped_input = None
        if observed is not None:
            self._clamped_input = clamp(xp.zeros_like(observed), observed) @ rbm.weights

    def sample_base(self, chain_count: int, rng: Generator) -> Array:
        """Return exact draws of v at β = 0, shape (chain_count, n_visible)."""
        z = get_namespace(self._base_bias).tile(self._base_bias, (chain_count, 1))
        return clamp(self.rbm.visible.sample(z, rng), self._observed)

    def scale_hidden_preactivation(self, z: Array, beta: Beta) -> Array:
        """Return the hidden pre-activations at `beta`, from those at β = 1."""
        clamped = self._clamped_input
        return beta * z if clamped is None else clamped + beta * (z - clamped)

    def compute_visible_preactivation(self, h: Array, beta: Beta) -> Array:
        z: Array = beta * (self.rbm.compute_visible_preactivation(h) - self._base_bias)
        return self._base_bias + z

    def run_gibbs_step(self, z: Array, beta: Beta, rng: Generator) -> Array:
        """Return v after a step at `beta`, from the hidden pre-activations `z` at β = 1."""
        h = self.rbm.hidden.sample(self.scale_hidden_preactivation(z, beta), rng)
        v = self.rbm.visible.sample(self.compute_visible_preactivation(h, beta), rng)
        return clamp(v, self._observed)

    def compute_log_weight_increment(self, v: Array, z: Array, old: Beta, new: Beta) -> Array:
        """Return log p*(v | β = `new`) − log p*(v | β = `old`), shape (n_chains,), for p* = e⁻ᶠ."""
        after, before = (ops.softplus(self.scale_hidden_preactivation(z, b)) for b in (new, old))
        visible_term: Array = (new - old) * (v @ self._bias_shift)[:, None]
        return get_namespace(v).sum(after - before, axis=1) + visible_term[:, 0]


@dataclass(frozen=True)
class ParallelTempering:
    """Replica exchange (Desjardins et al., 2010).

    The chains form `temperature_count` equal groups, from β = 1 down to 0. After each Gibbs step,
    chains of adjacent groups swap states with the Metropolis probability.
    """

    step_count: int
    temperature_count: int
    base_bias: Array

    def get_betas(self, chain_count: int) -> Array:
        """Return the β of each chain, shape (chain_count, 1)."""
        xp, bias = get_namespace(self.base_bias), self.base_bias
        groups = xp.arange(chain_count, device=bias.device) // (
            chain_count // self.temperature_count
        )
        return 1 - xp.astype(groups[:, None], bias.dtype) / max(1, self.temperature_count - 1)

    def run_chains(
        self, rbm: RBM, z: Array, rng: Generator, observed: Array | None = None
    ) -> tuple[Array, Array]:
        """As `GibbsSampler.run_chains`. Only the first group's states are draws from `rbm`."""
        xp, beta, group_size = (
            get_namespace(z),
            self.get_betas(len(z)),
            len(z) // self.temperature_count,
        )
        path = AnnealingPath(
            rbm.prepare_for_chains(len(z), self.step_count), self.base_bias, observed
        )
        chains = xp.arange(len(z), device=z.device)
        phase = chains // group_size + (ops.sample_uniform(beta[0], rng) < 0.5)
        for step in range(self.step_count):
            v = path.run_gibbs_step(z, beta, rng)
            z = rbm.compute_hidden_preactivation(v)
            partners = chains + group_size * (2 * ((phase + step) % 2) - 1)
            partners = xp.where((partners >= 0) & (partners < len(z)), partners, chains)
            increments = path.compute_log_weight_increment(v, z, beta, beta[partners])
            thresholds = xp.log(1 - ops.sample_uniform(increments, rng))[
                xp.minimum(chains, partners)
            ]
            order = xp.where(increments + increments[partners] > thresholds, partners, chains)
            v, z = v[order], z[order]
        return v, z


def sample_by_annealing(
    rbm: RBM,
    sample_count: int,
    step_count: int,
    temperature_count: int,
    rng: Generator,
    observed: Array | None = None,
) -> Array:
    """Return the hidden pre-activations of draws from `rbm`, shape (sample_count, n_hidden).

    The chains anneal from β = 0 for half of `step_count`, and are then tempered.
    """
    base_bias, chain_count = _estimate_base_bias(rbm, rng), sample_count * temperature_count
    tempering = ParallelTempering(step_count - step_count // 2, temperature_count, base_bias)
    path = AnnealingPath(rbm.prepare_for_chains(chain_count, step_count), base_bias, observed)
    z = rbm.compute_hidden_preactivation(path.sample_base(chain_count, rng))
    betas = tempering.get_betas(chain_count)
    for progress in np.linspace(0, 1, step_count // 2).tolist():
        z = rbm.compute_hidden_preactivation(path.run_gibbs_step(z, progress * betas, rng))
    sampler = tempering if temperature_count > 1 else GibbsSampler(tempering.step_count)
    return sampler.run_chains(rbm, z, rng, observed)[1][:sample_count]


def _estimate_base_bias(rbm: RBM, rng: Generator) -> Array:
    """Return a bias that gives about the means of `rbm`. Any is valid, but this one mixes best."""
    z = get_namespace(rbm.weights).tile(0 * rbm.hidden_bias, (_PILOT_CHAINS, 1))
    v = ops.to_numpy(GibbsSampler(_PILOT_STEPS).run_chains(rbm, z, rng)[0])
    mean = 0.95 * v.mean(axis=0) + 0.05 * rbm.visible.compute_mean(np.zeros_like(v[:1]))[0]
    return ops.to_device_of(z, rbm.visible.compute_bias_from_mean(mean))
