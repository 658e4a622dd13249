import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    compute_finite_differences,
    compute_joint,
    make_random_rbm,
    read_json,
    read_run_results,
)
from numpy.testing import assert_allclose

import dbnrun
from dbnrun.config.loading import load_config
from dbnrun.experiment.dry_run import describe_run
from dbnrun.inference.couplings import correct_average_product
from dbnrun.inference.diagnostics import Reference, compute_aats, find_problems
from dbnrun.models.annealing import MixturePath, WeightedChains
from dbnrun.models.modes import search_modes
from dbnrun.models.partition_function import compute_exact_log_z, run_ais
from dbnrun.models.rbm import RBM
from dbnrun.models.samplers import start_conditional_chains
from dbnrun.runs.serialization import load_rbm, save_stage_result
from dbnrun.training.equilibrium.exact_start import (
    compute_exact_gradient,
    compute_hidden_distribution,
)
from dbnrun.training.equilibrium.mode_calibration import fit_tilt

SHARES = np.array([0.6, 0.3, 0.1])


def make_multimodal_rbm(rng, shares):
    """Return an RBM whose hidden states are distant modes, and with these `shares` for h₁."""
    weights = rng.choice([-1.5, 1.5], (120, 4))
    rbm = RBM(weights, -weights.sum(axis=1) / 2, np.zeros(4))
    h, _, p, _ = compute_hidden_distribution(rbm)
    offset = np.log(shares[1] / shares[0] * p[h[:, 0] == 0].sum() / p[h[:, 0] == 1].sum())
    return rbm._replace(hidden_bias=np.array([offset, 0, 0, 0]))


def test_weighted_chains_have_the_modes_shares_and_log_z_of_enumeration(rng):
    rbm = make_multimodal_rbm(rng, [0.8, 0.2])
    h, _, p, log_z = compute_hidden_distribution(rbm)
    chains = MixturePath(rbm, search_modes(rbm, 20, rng)).anneal_forward(3000, 30, rng)
    assert chains.compute_log_mean_weight() == pytest.approx(log_z, abs=0.1)
    means = rbm.compute_hidden_mean(chains.resample(3000, rng)).mean(axis=0)
    assert_allclose(means, p @ h, atol=0.04)
    assert means[0] == pytest.approx(0.2, abs=0.04)
    assert_allclose([e.log_z for e in run_ais(rbm, 100, 200, rng)], log_z, atol=0.2)


def test_annealing_stops_at_the_effective_size_or_at_the_limit(rng):
    assert WeightedChains(
        np.zeros((3, 1)), np.log([1, 1, 2]) + 500
    ).compute_effective_size() == pytest.approx(16 / 6)
    rbm = make_multimodal_rbm(rng, [0.8, 0.2])
    path = MixturePath(rbm, search_modes(rbm, 20, rng))
    chains = path.anneal_to_effective_size(600, 60_000, 5, rng)
    assert 600 <= chains.compute_effective_size() < 1200 and len(chains.log_weights) > 600
    assert len(path.anneal_to_effective_size(600, 600, 5, rng).log_weights) == 600


def test_resampling_follows_the_weights(rng):
    chains = WeightedChains(np.arange(3)[:, None], np.log(SHARES) + 500)
    assert np.bincount(chains.resample(100, rng)[:, 0]).tolist() == [60, 30, 10]


def test_the_exact_gradient_matches_finite_differences(rng):
    rbm, v = make_random_rbm(rng, 5, 3), rng.integers(2, size=(7, 5)).astype(float)
    _, *gradients = compute_exact_gradient(rbm, v)
    for gradient, array in zip(gradients, rbm[:3], strict=True):
        expected = compute_finite_differences(
            lambda: rbm.compute_free_energy(v).mean() + np.log(compute_joint(rbm)[2].sum()), array
        )
        assert_allclose(gradient, expected, atol=1e-5)


def test_the_tilt_of_a_gaussian_is_minus_its_mean(rng):
    features = rng.normal([0.5, -0.3], 1, (20_000, 2))
    assert_allclose(fit_tilt(features, np.zeros(20_000)), [-0.5, 0.3], atol=0.04)


def test_conditional_chains_start_in_modes_by_bayes_rule(rng):
    modes = np.array([[-20.0], [-20], [-20], [20]])  # a prior of 3 to 1
    rbm = RBM(np.array([[2.0], [40]]), np.array([-1.0, -20]), np.zeros(1), modes=modes)
    v = start_conditional_chains(rbm, np.tile([1, np.nan], (10_000, 1)), rng)
    assert v[:, 1].mean() == pytest.approx(np.e / (np.e + 3), abs=0.02)


def test_closed_forms_of_the_measures(rng):
    a = rng.normal(size=(300, 3))
    assert compute_aats(a, a + 1e-3) < 0.02 < 0.98 < compute_aats(a, a + 50)
    assert compute_aats(np.zeros((50, 2)), np.zeros((50, 2))) == pytest.approx(49 / 99)
    assert_allclose(correct_average_product(np.full((4, 4), 3.0)), 0, atol=1e-12)


@pytest.fixture(scope="module")
def clustered(tmp_path_factory):
    """A default run on three clusters, with its arguments and the clusters' centres."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("clustered")
    centres = rng.random((3, 60)) < 0.5
    x = centres[rng.choice(3, 600, p=SHARES)] ^ (rng.random((600, 60)) < 0.08)
    np.save(directory / "x.npy", x.astype(np.uint8))
    arguments = ["default", f"data.train={directory}/x.npy", "layers=[16]", "pretrain.max_epochs=8"]
    return dbnrun.run(*arguments, "figures=false", out=directory / "run"), arguments, centres


def assign_clusters(x, centres):
    return (x[:, None] != centres).sum(axis=2).argmin(axis=1)


def test_a_default_run_samples_its_clusters_at_their_shares(clustered):
    run, _, centres = clustered
    model, metrics = dbnrun.load(run), read_json(run / "metrics.json")
    clusters = assign_clusters(model.sample(1000, steps=200), centres)
    assert_allclose(np.bincount(clusters) / 1000, SHARES, atol=0.07)
    assert np.ptp(clusters[:30]) > 0  # they are not sorted by mode
    assert metrics["samples"]["passed"]
    assert {"covariance_r", "cluster_tv", "aats"} <= metrics["samples"].keys()
    assert metrics["train"]["log_z"] == pytest.approx(compute_exact_log_z(model.rbms[0]), abs=1e-3)

    given = np.where(np.arange(60) < 20, centres[2], np.nan)[None]
    draws = model.sample(50, steps=5, given=given)
    assert (draws[:, :20] == centres[2, :20]).all()
    assert (assign_clusters(draws, centres) == 2).mean() > 0.9
    assert (model.impute(given) == centres[2]).mean() > 0.95


def test_the_check_fails_on_a_collapsed_model(cli, clustered):
    run, _, centres = clustered
    shutil.copytree(run, "collapsed")
    rbm = load_rbm(run, "rbm-1")
    collapsed = rbm._replace(visible_bias=(rbm.visible_bias + centres[0] - 0.5).astype(np.float32))
    save_stage_result(Path("collapsed"), "rbm-1", collapsed)
    scores = json.loads(cli("diagnose", "collapsed", "--json").stdout)
    assert not scores["passed"] and scores["cluster_tv"] > 0.3
    assert "wrong shares" in scores["verdict"]
    assert Path("collapsed/figures/covariances.png").exists()


def test_estimates_that_disagree_are_not_reported(cli, tiny, rng):
    cli("pretrain", tiny, "layers=[200]", "--out", "run")
    rbm = load_rbm(Path("run"), "rbm-1")
    glassy = rbm._replace(weights=3 * rng.standard_normal(rbm.weights.shape, np.float32))
    glassy = glassy._replace(
        visible_bias=-glassy.weights.sum(1) / 2, hidden_bias=-glassy.weights.sum(0) / 2
    )
    save_stage_result(Path("run"), "rbm-1", glassy)
    options = "likelihood", "run", "tiny.npz", "--steps", 1, "--chains", 2
    assert "not measured" in cli(*options).stdout
    assert json.loads(cli(*options, "--json").stdout)["log_likelihood"] is None


def test_resuming_is_exact(clustered):
    class Interrupt(dbnrun.Callback):
        def on_epoch_end(self, trainer, record):
            if record.epoch == 3:
                raise KeyboardInterrupt

    run, arguments, _ = clustered
    arguments = [*arguments, "figures=false", "checkpoint_seconds=0"]
    with pytest.raises(KeyboardInterrupt):
        dbnrun.run(*arguments, out="resumed", callbacks=[Interrupt()])
    assert read_run_results(dbnrun.run(*arguments, out="resumed")) == read_run_results(run)


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("seed=1", "true"),
        ("pretrain.gibbs_steps=10", "false"),
        ("pretrain.optimiser=adam", "false"),
    ],
)
def test_a_setting_of_cd_selects_cd_and_there_is_never_a_stack(rng, override, expected):
    np.save("x.npy", rng.integers(2, size=(6000, 64), dtype=np.uint8))
    description = describe_run(load_config("default", ["data.train=x.npy", override]))
    assert f"equilibrium: {expected}" in description and "rbm-2" not in description


def test_mostly_missing_ratings_are_imputed_better_than_by_column_means(cli, rng):
    ratings = (3 + np.outer(rng.normal(size=500), rng.choice([-1, 1], 60))).round().clip(1, 5)
    is_known = rng.random(ratings.shape) < 0.15
    np.save("x.npy", x := np.where(is_known, ratings, np.nan))
    output = cli(
        "run", "data.train=x.npy", "pretrain.max_epochs=30", "figures=false", "--out", "run"
    )
    assert "withheld cells" in output.stdout
    imputed = dbnrun.load("run").impute(x)
    errors = [
        np.square(prediction - ratings)[~is_known].mean()
        for prediction in (imputed, np.nanmean(x, 0))
    ]
    assert errors[0] < 0.5 * errors[1] and (imputed[is_known] == ratings[is_known]).all()
    assert "use impute" in cli.fails("sample", "run", "--out", "samples.csv")


def test_true_draws_pass_the_check_where_r_is_only_noise(rng):
    for _ in range(10):
        data, samples = (rng.integers(2, size=(n, 4)).astype(np.float32) for n in (900, 1000))
        reference = Reference(data, np.arange(4), rng)
        scores, error = reference.measure(samples), reference.compute_covariance_error(samples)
        assert not find_problems(scores, scores | {"covariance_r": 1.0}, error)
