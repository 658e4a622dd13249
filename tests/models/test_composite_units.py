from itertools import product

import numpy as np
import pytest
from helpers import enumerate_states, make_random_rbm, train_stage
from numpy.testing import assert_allclose

from dbnrun.config.stages import RBMSettings
from dbnrun.data.loader import DataLoader
from dbnrun.models.composite_units import CompositeUnits
from dbnrun.models.partition_function import compute_exact_log_z, run_ais
from dbnrun.models.samplers import GibbsSampler
from dbnrun.training.stages.contrastive_divergence import ContrastiveDivergence

UNITS = CompositeUnits([("unused", [1]), ("ordinal", [2, 1]), ("softmax", [3, 2])])
GROUPS = [[[0]], [[0, 0], [1, 0], [1, 1]], [[0], [1]], np.eye(3), np.eye(2)]
STATES = np.array([np.concatenate(groups) for groups in product(*GROUPS)])


def compute_unnormalized_probabilities(rbm):
    h = enumerate_states(len(rbm.hidden_bias))
    fields = (STATES @ rbm.visible_bias)[:, None] + h @ rbm.hidden_bias
    return np.exp(fields + STATES @ rbm.weights @ h.T).sum(axis=1)


def test_means_samples_and_normalisers_match_enumeration(rng):
    z = rng.normal(size=9)
    weights = np.exp(STATES @ z)
    mean = weights @ STATES / weights.sum()
    assert_allclose(UNITS.compute_mean(z[None])[0], mean)
    assert UNITS.compute_log_normalizer(z, z) == pytest.approx(np.log(weights.sum()))
    assert_allclose(UNITS.compute_mean(UNITS.compute_bias_from_mean(mean)), mean)
    samples = UNITS.sample(np.tile(z, (40_000, 1)), rng)
    assert {*map(tuple, samples)} <= {*map(tuple, STATES)}
    assert_allclose(samples.mean(axis=0), mean, atol=4 * 0.5 / 200)


def test_the_partition_function_matches_enumeration(rng):
    rbm = make_random_rbm(rng, 9, 3, UNITS)
    assert_allclose(
        rbm.compute_free_energy(STATES), -np.log(compute_unnormalized_probabilities(rbm))
    )
    assert compute_exact_log_z(rbm) == pytest.approx(
        truth := np.log(compute_unnormalized_probabilities(rbm).sum())
    )
    assert run_ais(rbm, 300, 200, rng)[0].log_z == pytest.approx(truth, abs=0.1)


def test_clamped_sampling_draws_from_the_conditional(rng):
    rbm, observed = make_random_rbm(rng, 9, 3, UNITS), np.r_[0, 1, 0, [np.nan] * 4, 0, 1]
    weights = compute_unnormalized_probabilities(rbm) * (
        (observed == STATES) | np.isnan(observed)
    ).all(axis=1)
    samples = GibbsSampler(30).sample_missing(rbm, np.tile(observed, (10_000, 1)), np.zeros(9), rng)
    assert_allclose(samples.mean(axis=0), weights @ STATES / weights.sum(), atol=4 * 0.5 / 100)


def test_missing_cells_are_not_learned_as_values(rng):
    """Two columns agree wherever both are known, but the second is mostly missing."""
    x = np.eye(2)[rng.integers(2, size=600)]
    x = np.c_[x, np.where(rng.random((600, 1)) < 0.6, np.nan, x)]
    settings = RBMSettings(
        optimiser="adam", learning_rate=0.03, max_epochs=40, batch_size=16, sample_visible=True
    )
    rbm = train_stage(
        ContrastiveDivergence(
            settings,
            CompositeUnits([("softmax", [2, 2])]),
            4,
            DataLoader.from_array(x, may_be_missing=True),
        )
    ).build_model()
    agree, differ = rbm.compute_free_energy(np.array([[1, 0, 1, 0], [1, 0, 0, 1.0]]))
    assert differ - agree > np.log(10)
