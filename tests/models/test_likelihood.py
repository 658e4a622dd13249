import json

import numpy as np
import pytest
from helpers import compute_joint, make_random_rbm
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dbnrun.models.partition_function import compute_exact_log_z, run_ais
from dbnrun.models.rbm import RBM
from dbnrun.models.units import BERNOULLI, GAUSSIAN
from dbnrun.runs.serialization import load_rbm


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(1, 6))
def test_exact_log_z_matches_the_sum_over_both_layers(seed, visible, hidden):
    rbm = make_random_rbm(np.random.default_rng(seed), visible, hidden)
    assert compute_exact_log_z(rbm) == pytest.approx(np.log(compute_joint(rbm)[2].sum()))


def test_a_gaussian_rbms_density_integrates_to_one(rng):
    rbm = make_random_rbm(rng, 1, 3, GAUSSIAN)
    v = np.linspace(-20, 20, 4001)
    density = np.exp(-rbm.compute_free_energy(v[:, None]) - compute_exact_log_z(rbm))
    assert np.trapezoid(density, v) == pytest.approx(1)


@pytest.mark.parametrize("visible", [BERNOULLI, GAUSSIAN])
def test_annealing_agrees_with_enumeration(rng, visible):
    rbm = make_random_rbm(rng, 8, 5, visible)
    estimate = run_ais(rbm, 500, 200, rng)[0]
    width = estimate.high - estimate.low  # about four standard errors
    assert 0 < width < 0.2
    assert estimate.log_z == pytest.approx(compute_exact_log_z(rbm), abs=width)


def test_annealing_crosses_between_modes_that_block_gibbs_never_leaves(rng):
    # One hidden unit pins 300 visible ones. Its two modes change rank late in the annealing.
    rbm = RBM(np.full((300, 1), 4.0), np.full(300, -1.0), np.array([-815.0]))
    assert run_ais(rbm, 200, 50, rng)[0].log_z == pytest.approx(compute_exact_log_z(rbm), abs=0.5)


def test_a_pretrained_run_gives_likelihoods_and_samples(cli, tiny, rng, tmp_path):
    x = (rng.random((30, 5)) < 0.3).astype(np.uint8)
    np.save("x.npy", x)
    cli("pretrain", tiny, "data.train=x.npy", "--out", "run")
    v, _, weight = compute_joint(load_rbm(tmp_path / "run", "rbm-1"))
    truth = np.log(weight.sum(axis=1) / weight.sum())[x @ 2 ** np.arange(5)[::-1]].mean()
    exact = json.loads(cli("likelihood", "run", "x.npy", "--json").stdout)
    assert exact["method"] == "exact"
    assert exact["log_likelihood"] == pytest.approx(truth, abs=1e-4)
    options = ["--method", "ais", "--steps", 500, "--json"]
    annealed = json.loads(cli("likelihood", "run", "x.npy", *options).stdout)
    low, high = annealed["log_likelihood_interval"]
    assert annealed["log_likelihood"] == pytest.approx(truth, abs=high - low)

    assert annealed["reverse_log_likelihood"] == pytest.approx(truth, abs=0.1)

    np.save("grey.npy", np.full((4000, 5), 0.5))
    grey = cli("likelihood", "run", "grey.npy", "--json")
    assert "binarised" in grey.stderr
    evenly = np.log(weight.sum(axis=1) / weight.sum()).mean()
    assert json.loads(grey.stdout)["log_likelihood"] == pytest.approx(evenly, abs=0.1)
    np.save("wild.npy", 7 * v)
    assert "wild.npy, row 2, feature 5: 7" in cli.fails("likelihood", "run", "wild.npy")
    cli("sample", "run", "--out", "samples.png", "--steps", 10)
    with Image.open("samples.png") as image:
        assert len(image.getcolors()) > 2


def test_what_has_no_exact_likelihood_is_refused(cli, tiny):
    cli("pretrain", tiny, "layers=[30]", "--out", "wide")
    assert "--method ais" in cli.fails("likelihood", "wide", "tiny.npz", "--method", "exact")
