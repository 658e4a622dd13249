"""Gibbs sampling and mean-field inference. Each row is one Markov chain.

An argument `observed`, shape (n_chains, n_visible), clamps the visible units. Its NaN entries mark
the free units.
"""

from dataclasses import dataclass

from numpy.random import Generator

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.groups import Groups
from dbnrun.backend.ops import get_namespace
from dbnrun.models.rbm import RBM
from dbnrun.models.units import BERNOULLI

_MEAN_FIELD_STEPS, _COMPLETION_STEPS = 15, 3


def clamp(v: Array, observed: Array | None) -> Array:
    """Return `observed`, with its NaN entries taken from `v`."""
    xp = get_namespace(v)
    return v if observed is None else xp.where(xp.isnan(observed), v, observed)


@dataclass(frozen=True)
class GibbsSampler:
    """Block Gibbs sampling: h → v → h → … → v."""

    step_count: int = 1
    sample_visible: bool = True  # otherwise visible units take their means

    def run_chains(
        self, rbm: RBM, z: Array, rng: Generator, observed: Array | None = None
    ) -> tuple[Array, Array]:
        """Advance chains whose hidden pre-activations are `z`, shape (n_chains, n_hidden).

        Returns the last visible states, and their hidden pre-activations.
        """
        if observed is None and rbm.visible is BERNOULLI and not rbm.connection.geometry:
            parameters = rbm.weights, rbm.visible_bias, rbm.hidden_bias
            if fused := ops.run_binary_chains(
                z, *parameters, self.step_count, self.sample_visible, rng
            ):
                return fused
        downward = rbm.prepare_for_chains(len(z), self.step_count)
        for _ in range(self.step_count):
            h = rbm.hidden.sample(z, rng)
            if self.sample_visible:
                v = downward.sample_visible(h, rng)
            else:
                v = downward.compute_visible_mean(h)
            v = clamp(v, observed)
            z = rbm.compute_hidden_preactivation(v)
        return v, z

    def sample_missing(self, rbm: RBM, observed: Array, initial: Array, rng: Generator) -> Array:
        """Return `observed` with a draw of its free units, from chains that start at `initial`."""
        z = rbm.compute_hidden_preactivation(clamp(initial, observed))
        return self.run_chains(rbm, z, rng, observed)[0]

    def estimate_missing(self, rbm: RBM, observed: Array, initial: Array, rng: Generator) -> Array:
        """Return `observed` with the posterior mean of its free units, after a 20% burn-in."""
        v, burn_in = clamp(initial, observed), self.step_count // 5
        total = get_namespace(v).zeros_like(observed)
        for step in range(self.step_count):
            z = rbm.compute_visible_preactivation(rbm.sample_hidden(v, rng))
            v = clamp(rbm.visible.sample(z, rng), observed)
            total += rbm.visible.compute_mean(z) if step >= burn_in else 0
        return clamp(total / (self.step_count - burn_in), observed)


def start_conditional_chains(rbm: RBM, observed: Array, rng: Generator) -> Array:
    """Return visible states from which to sample given `observed`, each in a probable mode."""
    if rbm.modes is None:
        return rbm.visible.compute_mean(run_mean_field(rbm, observed))
    xp, z = (
        get_namespace(observed),
        rbm.compute_visible_preactivation(rbm.hidden.compute_mean(rbm.modes)),
    )
    is_observed = ~xp.isnan(observed)
    log_p = xp.where(is_observed, observed, 0) @ z.T  # of the observed units, in each mode
    log_p -= xp.astype(is_observed, z.dtype) @ rbm.visible.compute_unit_log_normalizers(z).T
    return rbm.visible.sample(ops.sample_categorical(log_p, Groups([len(z)]), rng) @ z, rng)


def sample_missing(rbm: RBM, x: Array, rng: Generator, initial: Array | None = None) -> Array:
    """Return `x` with its NaN values drawn from `rbm`, so that their expected gradient is zero."""

    def complete_rows(rows: Array) -> Array:
        start = start_conditional_chains(rbm, rows, rng) if initial is None else initial
        return GibbsSampler(_COMPLETION_STEPS).sample_missing(rbm, rows, start, rng)

    xp = get_namespace(x)
    return ops.replace_rows(x, xp.any(xp.isnan(x), axis=1), complete_rows)


def run_mean_field(rbm: RBM, observed: Array) -> Array:
    """Return the visible pre-activations at the mean-field fixed point, which is deterministic."""
    if rbm.fill_values is not None:  # the free units have no effect on the hidden ones
        h = rbm.compute_hidden_mean(clamp(rbm.fill_values, observed))
        return rbm.compute_visible_preactivation(h)
    xp, shape = get_namespace(observed), (len(observed), len(rbm.hidden_bias))
    h = xp.full(shape, 0.5, dtype=observed.dtype, device=observed.device)
    for _ in range(_MEAN_FIELD_STEPS):
        h = rbm.compute_hidden_mean(clamp(rbm.compute_visible_mean(h), observed))
    return rbm.compute_visible_preactivation(h)
