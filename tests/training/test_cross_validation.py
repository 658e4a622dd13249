import numpy as np
import pytest
from helpers import read_json
from scipy.stats import binomtest

import dbnrun
from dbnrun.inference.importance import compute_permutation_importance
from dbnrun.reporting.panels import format_label
from dbnrun.tasks.metrics import compute_accuracy_interval, compute_r2_interval

SMALL = ["layers=[64]", "figures=false", "--out", "run"]


def test_random_labels_give_an_unbiased_score_and_probabilities(cli, rng):
    np.savez("set.npz", x=rng.integers(256, size=(50, 12, 12), dtype=np.uint8), y=np.arange(50) % 2)
    result = cli("run", "data.train=set.npz", *SMALL)
    scores = read_json("run/metrics.json")["validation"]
    assert (scores["folds"], scores["total"]) == (5, 45)
    assert "95% interval" in result.stdout and "no better than its baseline" in result.stderr
    probabilities = dbnrun.load("run").predict_proba(rng.integers(256, size=(200, 12, 12)))
    assert probabilities.max(axis=1).mean() < 0.6


def test_learnable_labels_stay_confident_and_importance_finds_their_column(cli, rng):
    x = rng.normal(size=(100, 3)) + [[0, 3, 0], [0, -3, 0]] * 50
    np.savez("set.npz", x=x, y=np.arange(100) % 2)
    assert "baseline" not in cli("run", "data.train=set.npz", *SMALL).stderr
    model, y = dbnrun.load("run"), np.arange(100) % 2
    assert np.median(model.predict_proba(x).max(axis=1)) > 0.95
    importances = compute_permutation_importance(model, x, y, rng)
    assert importances[1] > 1 and np.abs(importances[[0, 2]]).max() < 0.1


def test_the_accuracy_interval_is_wilsons_and_counts_a_group_once():
    is_correct = np.arange(20) < 15
    expected = binomtest(15, 20).proportion_ci(method="wilson")
    assert compute_accuracy_interval(is_correct, None) == pytest.approx(list(expected), abs=1e-4)
    grouped = compute_accuracy_interval(is_correct.repeat(6), np.arange(20.0).repeat(6))
    assert grouped == pytest.approx(list(expected), abs=1e-4)


def test_the_r2_interval_covers_the_truth(rng):
    noises, signals = rng.normal(size=(2, 400, 100))
    intervals = [
        compute_r2_interval(e, e + 2 * s, None) for e, s in zip(noises, signals, strict=True)
    ]
    assert 0.91 < np.mean([low < 0.8 < high for low, high in intervals]) < 0.99


def test_a_character_without_a_glyph_is_drawn_as_its_code_point():
    assert format_label("é\U0010fffd", 9) == "é<10FFFD>"
