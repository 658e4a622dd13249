import numpy as np
import pytest

from dbnrun.backend.numpy import threads
from dbnrun.backend.numpy.random import generate_uint16
from dbnrun.backend.ops import dropout
from dbnrun.models.units import BERNOULLI, GAUSSIAN

TOLERANCE = 4  # standard errors of tolerance


def test_random_bits_are_those_of_splitmix64():
    # Its well-known first outputs for the seed 0.
    reference = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    with np.errstate(over="ignore"):
        assert generate_uint16(np.uint64(0), 0, 12).view(np.uint64).tolist() == reference


@pytest.mark.parametrize("order", "CF")
def test_samples_have_their_units_moments(rng, order):
    z = np.array(np.tile([np.log(3), -np.log(9), 50, -50], (40_000, 1)), np.float32, order=order)
    on, real = BERNOULLI.sample(z, rng), GAUSSIAN.sample(z, rng)
    assert on.mean(axis=0)[:2] == pytest.approx([0.75, 0.1], abs=TOLERANCE * 0.5 / 200)
    assert on.mean(axis=0)[2:].tolist() == [1, 0]
    assert real.mean(axis=0, dtype=float) == pytest.approx(z[0], abs=TOLERANCE / 200)
    assert real.std(axis=0, dtype=float) == pytest.approx(1, abs=TOLERANCE / 200)


def test_draws_are_uncorrelated_within_a_call_and_between_calls(rng):
    draws = np.hstack([GAUSSIAN.sample(np.zeros((40_000, 5)), rng) for _ in range(2)])
    assert np.corrcoef(draws.T) == pytest.approx(np.eye(10), abs=TOLERANCE / 200)


@pytest.mark.parametrize("columns", [slice(None), slice(1, None)])
def test_dropout_keeps_the_expectation(rng, columns):
    x = dropout(np.ones((201, 199), np.float32)[:, columns], 0.2, rng, None)
    assert set(np.unique(x)) == {0, 1.25}
    assert x.mean() == pytest.approx(1, abs=TOLERANCE * 0.5 / 200)


def test_draws_do_not_depend_on_the_number_of_threads():
    z, actual = np.ones((101, 333), np.float32), []
    for count in (1, 3):
        with threads.parallel_region(count):
            rng = np.random.default_rng(0)
            actual.append([BERNOULLI.sample(z, rng), dropout(z, 0.3, rng, None)])
    assert np.array_equal(*actual)


def test_dropping_to_a_fill_value_keeps_the_mean_and_leaves_the_fill_value_exact(rng):
    fill_values = np.float32([0.1, -0.7, 0.3])
    x = np.tile(np.float32([0.1, 1.3, 0.3]), (20_000, 1))
    dropped = dropout(x, 0.25, rng, fill_values)
    assert (dropped[:, [0, 2]] == fill_values[[0, 2]]).all()
    assert np.unique(dropped[:, 1]) == pytest.approx([-0.7, -0.7 + 2 / 0.75])
    assert dropped[:, 1].mean() == pytest.approx(1.3, abs=TOLERANCE * 2 * (1 / 3 / 20_000) ** 0.5)
