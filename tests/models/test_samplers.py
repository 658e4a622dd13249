import numpy as np
import pytest
from helpers import compute_joint, enumerate_states, make_random_rbm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax

from dbnrun.backend import ops
from dbnrun.backend.numpy.threads import parallel_region
from dbnrun.models import tempering
from dbnrun.models.composite_units import CompositeUnits
from dbnrun.models.dbn import DeepBeliefNet
from dbnrun.models.partition_function import (
    compute_exact_log_z,
    compute_unnormalized_log_prob,
    run_ais,
)
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import GibbsSampler
from dbnrun.models.units import BERNOULLI

OBSERVED = np.array([1.0, np.nan, 0, np.nan, np.nan])


def compute_conditional_means(rbm):
    v, _, weight = compute_joint(rbm)
    weight = weight.sum(axis=1) * (v[:, 0] == 1) * (v[:, 2] == 0)
    return weight @ v / weight.sum()


def test_clamped_chains_follow_the_conditional_distribution(rng):
    rbm, observed = make_random_rbm(rng, 5, 3), np.tile(OBSERVED, (10_000, 1))
    for method in (GibbsSampler(30).sample_missing, GibbsSampler(30).estimate_missing):
        actual = method(rbm, observed, np.zeros(5), rng).mean(axis=0)
        assert_allclose(actual, compute_conditional_means(rbm), atol=4 * 0.5 / 100)


@pytest.mark.parametrize("temperatures", [1, 4])
def test_clamped_draws_follow_it_too(rng, temperatures):
    rbm = make_random_rbm(rng, 5, 3)
    v, h, weight = compute_joint(rbm)
    weight = weight[(v[:, 0] == 1) & (v[:, 2] == 0)].sum(axis=0)
    z = tempering.sample_by_annealing(rbm, 5000, 40, temperatures, rng, OBSERVED)
    assert_allclose(BERNOULLI.compute_mean(z).mean(axis=0), weight @ h / weight.sum(), atol=0.03)


def test_tempering_weighs_modes_that_gibbs_never_leaves(rng):
    rbm = RBM(np.full((10, 2), 5.0), np.full(10, -5.0), np.full(2, -24.3))
    v, _, weight = compute_joint(rbm)
    exact = weight.sum(axis=1) @ v[:, 0] / weight.sum()
    assert 0.7 < exact < 0.9
    all_off = rbm.compute_hidden_preactivation(np.zeros((8 * 400, 10)))
    assert GibbsSampler(300).run_chains(rbm, all_off[:400], rng)[0].mean() < 0.05
    actual, _ = tempering.ParallelTempering(300, 8, np.zeros(10)).run_chains(rbm, all_off, rng)
    assert actual[:400].mean() == pytest.approx(exact, abs=4 * 0.4 / 20)


def test_reverse_annealing_agrees_with_enumeration(rng):
    rbm = make_random_rbm(rng, 8, 5)
    assert run_ais(rbm, 300, 400, rng)[1].log_z == pytest.approx(compute_exact_log_z(rbm), abs=0.05)


@given(st.integers(0, 1000), st.sampled_from([0, 0.1, 1]))
def test_missing_cells_are_summed_out_from_below(seed, coupling):
    units = CompositeUnits([("binary", [2]), ("ordinal", [2]), ("softmax", [3])])
    rbm = make_random_rbm(np.random.default_rng(seed), 7, 3, units)
    rbm = rbm._replace(weights=coupling * rbm.weights)
    levels = np.tri(3, 2, -1)
    completions = np.array([[1, b, *k, *c] for b in (0, 1) for k in levels for c in np.eye(3)])
    exact = np.logaddexp.reduce(-rbm.compute_free_energy(completions))
    (bound,) = compute_unnormalized_log_prob(rbm, np.array([[1, *[np.nan] * 6]]))
    assert exact - 1.5 * coupling**2 - 1e-6 < bound < exact + 1e-6


def test_a_belief_net_classifies_by_the_joint_distribution(rng):
    top = make_random_rbm(rng, 4 + 3, 5, CompositeUnits([("binary", [4]), ("softmax", [3])]))
    x, h = enumerate_states(4), enumerate_states(5)
    energies = [
        np.logaddexp.reduce((v @ top.weights + top.hidden_bias) @ h.T, axis=1)
        + v @ top.visible_bias
        for v in (np.hstack([x, np.tile(label, (16, 1))]) for label in np.eye(3))
    ]
    actual = softmax(DeepBeliefNet.from_rbms([], [top], 3).compute_outputs(x), axis=1)
    assert_allclose(actual, softmax(np.transpose(energies), axis=1), atol=1e-9)


@pytest.mark.parametrize("sample_visible", [False, True])
@pytest.mark.parametrize(("chain_count", "visible", "hidden"), [(1, 3, 2), (13, 131, 37)])
def test_fused_chains_equal_the_steps_one_by_one(rng, sample_visible, chain_count, visible, hidden):
    rbm = make_random_rbm(rng, visible, hidden).map_arrays(np.float32)
    z = rng.normal(size=(chain_count, hidden)).astype(np.float32)
    expected = GibbsSampler(6, sample_visible).run_chains(rbm, z, np.random.default_rng(1))
    with parallel_region(1):
        actual = ops.run_binary_chains(z, *rbm[:3], 6, sample_visible, np.random.default_rng(1))
    for a, b in zip(actual, expected, strict=True):
        assert_allclose(a, b, atol=2e-4)
