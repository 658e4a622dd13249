import numpy as np
import pytest
from helpers import compute_joint, make_random_rbm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dbnrun.backend.numpy.elementwise import sigmoid, softplus
from dbnrun.models.rbm import RBM
from dbnrun.models.units import GAUSSIAN


@given(st.integers(0, 1000), st.integers(1, 5), st.integers(1, 4))
def test_conditionals_and_free_energy_match_enumeration(seed, visible, hidden):
    rbm = make_random_rbm(np.random.default_rng(seed), visible, hidden)
    v, h, weight = compute_joint(rbm)
    assert_allclose(
        rbm.compute_hidden_mean(v), weight @ h / weight.sum(axis=1)[:, None], atol=1e-12
    )
    assert_allclose(
        rbm.compute_visible_mean(h), weight.T @ v / weight.sum(axis=0)[:, None], atol=1e-12
    )
    assert_allclose(rbm.compute_free_energy(v), -np.log(weight.sum(axis=1)), atol=1e-12)


def test_extreme_inputs_do_not_overflow():
    z = np.array([-1e30, 0, 1e30], np.float32)
    assert_allclose(softplus(z), [0, np.log(2), 1e30], rtol=1e-6)
    assert sigmoid(z).tolist() == [0, 0.5, 1]


def test_reconstruction_error_is_hamming_or_squared(rng):
    rbm = RBM(np.zeros((2, 1)), np.log([3.0, 1.0]), np.zeros(1))  # p = ¾, ½ whatever h is
    v = np.tile([1.0, 0.0], (10_000, 1))
    sampled, expected = rbm.compute_reconstruction_error(v, rng)
    assert expected == pytest.approx(0.25 + 0.5)
    assert sampled == pytest.approx(0.75, abs=4 * 0.67 / 100)
    squared, _ = rbm._replace(visible=GAUSSIAN).compute_reconstruction_error(v, rng)
    assert squared == pytest.approx((1 - np.log(3)) ** 2)
