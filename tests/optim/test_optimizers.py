from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dbnrun.optim.optimizers import SGD, Adam


def create_updater(optimizer, w):
    state = optimizer.init_state(w)
    return SimpleNamespace(
        state=state, update=lambda g, *rates: optimizer.update(w, g, state, *rates)
    )


def to_float32(*values):
    return np.array(values, np.float32)


def test_gains_worked_by_hand():
    w = to_float32(0, 0)
    optimiser = create_updater(SGD(0.5, gain_rule=(0.3, 1.2, 0.5, 0.5)), w)
    for gradient, gain, velocity, weight in [
        ((1, 1), (0.5, 0.5), (1, 1), (-0.05, -0.05)),  # no velocity yet to agree with
        ((1, -2), (1.0, 0.3), (1.5, -1.5), (-0.2, -0.005)),  # 0.25 is clipped to 0.3
        ((1, -1), (1.2, 0.8), (1.75, -1.75), (-0.41, 0.135)),  # 1.5 is clipped to 1.2
    ]:
        optimiser.update(to_float32(*gradient), 0.1, 0.0)
        assert_allclose(optimiser.state["gain"], gain, rtol=1e-6)
        assert_allclose(optimiser.state["velocity"], velocity, rtol=1e-6)
        assert_allclose(w, weight, rtol=1e-5)


@given(st.floats(0, 0.95), st.integers(1, 30))
def test_momentum_sums_a_geometric_series(momentum, steps):
    w = to_float32(0)
    optimiser = create_updater(SGD(momentum), w)
    for _ in range(steps):
        optimiser.update(to_float32(1), 1.0, 0.0)
    velocities = [(1 - momentum**t) / (1 - momentum) for t in range(1, steps + 1)]
    assert w[0] == pytest.approx(-sum(velocities), rel=1e-4)


@given(st.floats(0.01, 100), st.integers(1, 30))
def test_adam_moves_at_its_rate_under_any_constant_gradient(size, steps):
    w = to_float32(0, 0)
    optimiser = create_updater(Adam(0.9), w)
    for _ in range(steps):
        optimiser.update(to_float32(size, -size), 0.1, 0.0)
    assert_allclose(w, [-0.1 * steps, 0.1 * steps], rtol=1e-3)


def test_adams_second_step_worked_by_hand():
    w = to_float32(0)
    optimiser = create_updater(Adam(0.9), w)
    optimiser.update(to_float32(1), 1.0, 0.0)
    optimiser.update(to_float32(-2), 1.0, 0.0)
    mean, square = (0.09 - 0.2) / 0.19, (0.000999 + 0.004) / (1 - 0.999**2)
    assert w[0] == pytest.approx(-1 - mean / square**0.5, rel=1e-4)


def test_an_idle_velocity_reaches_zero_without_going_denormal():
    optimiser = create_updater(SGD(0.5), to_float32(0))
    optimiser.update(to_float32(1), 0.1, 0.0)
    for _ in range(130):
        optimiser.update(to_float32(0), 0.1, 0.0)
    assert optimiser.state["velocity"][0] == 0
