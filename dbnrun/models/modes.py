"""Finding an RBM's modes. Each is represented by the logits of the hidden units there."""

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.ops import get_namespace
from dbnrun.models.annealing import MixturePath
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import GibbsSampler

_MIN_MODES, _MAX_MODES = 64, 512
_MEAN_FIELD_STEPS, _BURN_IN_STEPS = 2, 20
_PILOT_RUNS, _PILOT_CHAINS = 3, 256
UNIFORM_FRACTION = 0.2  # of a mixture, for modes whose mass a run of AIS underestimated


def get_mode_count(visible_count: int) -> int:
    """Return the size of a mixture. In annealing, a component costs about as much as a unit."""
    return max(_MIN_MODES, min(_MAX_MODES, visible_count))


def find_modes(rbm: RBM, v: Array, count: int | None = None) -> Array:
    """Return the hidden logits that mean-field updates reach from evenly spaced rows of `v`.

    The result has shape (count, n_hidden). The default `count` is that of `get_mode_count`.
    """
    count = count or get_mode_count(v.shape[1])
    z = rbm.compute_hidden_preactivation(v[ops.to_device_of(v, np.arange(count) * len(v) // count)])
    for _ in range(_MEAN_FIELD_STEPS):
        z = rbm.compute_hidden_preactivation(rbm.compute_visible_mean(rbm.hidden.compute_mean(z)))
    return z


def sample_from_random_starts(rbm: RBM, chain_count: int, rng: Generator) -> Array:
    """Return the states that Gibbs chains reach from random hidden states of every density."""
    logits = rng.logistic(size=(chain_count, 1)).astype(np.float32)
    z = ops.to_device_of(rbm.weights, logits) + 0 * rbm.hidden_bias
    return GibbsSampler(_BURN_IN_STEPS).run_chains(rbm, z, rng)[0]


def search_modes(rbm: RBM, step_count: int, rng: Generator, rows: Array | None = None) -> Array:
    """Return modes that cover `rbm`, each about in proportion to its mass.

    Chains start at random, at any stored modes, and at the data's `rows`, and others anneal from
    broad distributions. Pilot runs of AIS, of `step_count` steps each, then weigh their modes.
    """
    xp, states = get_namespace(rbm.weights), [sample_from_random_starts(rbm, _PILOT_CHAINS, rng)]
    if rows is not None:
        z = find_modes(rbm, rows, _PILOT_CHAINS)
        states.append(GibbsSampler(_BURN_IN_STEPS).run_chains(rbm, z, rng)[0])
    broad_modes = xp.stack([0 * rbm.hidden_bias + logit for logit in (-2.0, 0.0)])
    path = MixturePath(rbm, broad_modes if rbm.modes is None else rbm.modes, flips_units=True)
    states.append(path.anneal_forward(_PILOT_CHAINS, step_count, rng).visible_states)
    modes = find_modes(rbm, v := xp.concat(states), len(v))
    for _ in range(_PILOT_RUNS):
        path = MixturePath(rbm, modes, flips_units=True)
        chains = path.anneal_forward(max(_PILOT_CHAINS, len(modes)), step_count, rng)
        modes = find_modes(rbm, chains.resample(_MAX_MODES, rng, UNIFORM_FRACTION))
    return modes
