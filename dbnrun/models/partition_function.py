"""log p(v) = −F(v) − log Z. The partition function Z is enumerated, or estimated by annealing."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array, get_chunk_size
from dbnrun.backend import ops
from dbnrun.backend.ops import get_namespace
from dbnrun.models.annealing import SMALL_HIDDEN_COUNT, MixturePath
from dbnrun.models.modes import search_modes
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import clamp, run_mean_field
from dbnrun.models.units import BERNOULLI

MAX_ENUMERATED_UNITS = 25
_MAX_PILOT_STEPS = 200
_BOOTSTRAP_SAMPLES = 1000


class LogZEstimate(NamedTuple):
    log_z: float
    low: float  # a 95% bootstrap interval over the chains
    high: float


def compute_unnormalized_log_prob(rbm: RBM, v: Array) -> Array:
    """Return −F(v), shape (n_samples,).

    NaN units are marginalised by the mean-field lower bound: −F at their means, plus their entropy.
    """
    xp = get_namespace(v)
    if not xp.any(is_missing := xp.isnan(v)):
        return -rbm.compute_free_energy(v)
    z = run_mean_field(rbm, v)
    entropy = xp.sum(rbm.visible.compute_entropy(z) * is_missing, axis=1)
    return entropy - rbm.compute_free_energy(clamp(rbm.visible.compute_mean(z), v))


def count_enumerated_units(rbm: RBM) -> int:
    """Return the size of the smaller binary layer, whose states an exact sum visits."""
    visible_count, hidden_count = len(rbm.visible_bias), len(rbm.hidden_bias)
    is_symmetric = rbm.visible is BERNOULLI and not rbm.connection.geometry
    return min(visible_count, hidden_count) if is_symmetric else hidden_count


def enumerate_hidden_states(rbm: RBM, start: int, stop: int) -> tuple[Array, Array, Array]:
    """Return the states h that are the binary codes from `start` to `stop`.

    With them come their visible pre-activations, and log Σᵥ exp(−E(v, h)).
    """
    xp, device = get_namespace(rbm.weights), rbm.weights.device
    codes = xp.arange(start, stop, device=device)[:, None]
    h = xp.astype((codes >> xp.arange(len(rbm.hidden_bias), device=device)) & 1, rbm.weights.dtype)
    z = rbm.compute_visible_preactivation(h)
    return h, z, h @ rbm.hidden_bias + rbm.visible.compute_log_normalizer(z, rbm.visible_bias)


def compute_exact_log_z(rbm: RBM) -> float:
    """Return log Z = log Σₕ Σᵥ exp(−E(v, h)), enumerating the smaller layer."""
    if (unit_count := count_enumerated_units(rbm)) < len(rbm.hidden_bias):
        rbm = RBM(rbm.weights.T, rbm.hidden_bias, rbm.visible_bias)
    step, log_sums = get_chunk_size(len(rbm.visible_bias)), []
    for start in range(0, 2**unit_count, step):
        terms = enumerate_hidden_states(rbm, start, min(start + step, 2**unit_count))[2]
        log_sums.append(np.logaddexp.reduce(ops.to_numpy(terms)))
    return float(np.logaddexp.reduce(log_sums))


def get_default_chain_count(rbm: RBM) -> int:
    """Return the number of AIS chains. A small RBM has well-separated modes, so it needs more."""
    return 400 if len(rbm.hidden_bias) <= SMALL_HIDDEN_COUNT else 100


def run_ais(
    rbm: RBM, step_count: int, chain_count: int, rng: Generator, rows: Array | None = None
) -> tuple[LogZEstimate, LogZEstimate]:
    """Estimate log Z by AIS from the RBM's modes, and by annealing its samples back.

    Too few steps make the first estimate too small and the second too large (Grosse et al., 2015).
    Each has its own search for modes, in which the data's `rows` help, so they also disagree if
    either misses a heavy mode.
    """
    pilot_steps = max(1, min(_MAX_PILOT_STEPS, step_count // 30))
    first, second = (
        MixturePath(rbm, search_modes(rbm, pilot_steps, rng, rows), flips_units=True)
        for _ in range(2)
    )
    forward = first.anneal_forward(chain_count, step_count, rng)
    backward = second.anneal_backward(forward.resample(chain_count, rng), step_count, rng)
    forward_means, backward_means = (
        np.logaddexp.reduce(_bootstrap(chains.log_weights, rng), axis=1) - np.log(chain_count)
        for chains in (forward, backward)
    )
    return _summarize(forward_means), _summarize(-backward_means)


def _bootstrap(values: Array, rng: Generator) -> Array:
    """Return a matrix whose first row is `values`, and whose other rows are resamples of them."""
    return np.vstack([values, rng.choice(values, (_BOOTSTRAP_SAMPLES, len(values)))])


def _summarize(log_zs: Array) -> LogZEstimate:
    return LogZEstimate(float(log_zs[0]), *np.quantile(log_zs[1:], [0.025, 0.975]).tolist())
