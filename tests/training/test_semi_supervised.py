"""Learning from unlabelled rows, and choosing which to label."""

from pathlib import Path

import numpy as np
import pytest
from helpers import read_json, read_run_results, sigmoid
from numpy.testing import assert_allclose
from scipy.spatial import cKDTree
from sklearn.datasets import make_circles

import dbnrun
from dbnrun.config.loading import load_config
from dbnrun.config.stages import NetworkSettings
from dbnrun.data.loader import DataLoader
from dbnrun.experiment.data_loading import load_splits
from dbnrun.models import neighbours
from dbnrun.tasks import Classification
from dbnrun.training.semi_supervised.label_propagation import NeighbourGraph, _estimate_class_priors
from dbnrun.training.semi_supervised.self_training import (
    SelfTraining,
    SemiSupervisedBatch,
    SemiSupervisedDataset,
)
from dbnrun.training.stages.network_stage import LabelledBatch, LabelledDataset

RUN = ["run", "data.train=set.npz", "data.test=test.npz", "layers=[32,16]", "figures=false"]
RUN += ["pretrain.max_epochs=2", "finetune.dropout=0", "data.validation_share=0"]


def test_a_step_is_the_textbook_formula(rng):
    x, y, unlabelled = rng.normal(size=(2, 3)), np.array([0, 1]), rng.normal(size=(5, 3))
    w1, w2, b1, b2 = (rng.normal(size=shape) for shape in [(3, 4), (4, 2), 4, 2])
    parameters = {"weights_1": w1, "weights_2": w2, "bias_1": b1, "bias_2": b2}
    pool = SemiSupervisedDataset(DataLoader.from_array(unlabelled), np.array([0, 0, 0, 0, 1]), 2.0)
    settings = NetworkSettings(unlabelled={"adversarial": 0.25})
    stage = SelfTraining(
        settings,
        [4],
        Classification("ab"),
        (),
        LabelledDataset(DataLoader.from_array(x), y),
        None,
        pool,
    )
    stage.init_parameters(0, "stage")
    batch = SemiSupervisedBatch(unlabelled, pool.propagated_labels, None, LabelledBatch(x, y), 1.0)
    gradients, state, _ = stage.step(parameters, {"shares": np.array([0.9, 0.1])}, batch, rng)

    def forward(x):
        a = sigmoid(x @ w1 + b1)
        return a, np.exp(a @ w2 + b2) / np.exp(a @ w2 + b2).sum(axis=1, keepdims=True)

    x = np.r_[x, unlabelled]
    a, p = forward(x)
    hinted = p[2:] * np.exp(np.eye(2)[pool.propagated_labels])
    fractions = 0.99 * np.array([0.9, 0.1]) + 0.01 * (hinted.T / hinted.sum(axis=1)).mean(axis=1)
    t = np.eye(2)[np.r_[y, (hinted * [5 / 7, 2 / 7] / fractions).argmax(axis=1)]]
    input_gradient = ((p - t) @ w2.T * a * (1 - a)) @ w1.T
    x = x + 0.5 * input_gradient / np.linalg.norm(input_gradient, axis=1)[:, None]
    a, p = forward(x)
    d2 = (p - t) / np.array([2, 2, 5, 5, 5, 5, 5])[:, None]
    d1 = d2 @ w2.T * a * (1 - a)
    assert_allclose(state["shares"], fractions)
    for name, expected in zip(parameters, [x.T @ d1, a.T @ d2, d1.sum(0), d2.sum(0)], strict=True):
        assert_allclose(gradients[name], expected, atol=1e-9)


def test_neighbours_are_nearly_exact_at_a_cost_that_is_not_quadratic(rng, monkeypatch):
    pairs, measure = [], neighbours.compute_squared_distances
    monkeypatch.setattr(
        neighbours,
        "compute_squared_distances",
        lambda a, b: pairs.append(len(a) * len(b)) or measure(a, b),
    )
    points = rng.normal(size=(6000, 4)).astype(np.float32)
    actual, exact = (
        neighbours.find_nearest_neighbours(points, 5, rng).indices,
        cKDTree(points).query(points, 6)[1][:, 1:],
    )
    assert (actual == exact).mean() > 0.99 and sum(pairs) <= 8 * 800 * len(points)


def test_labels_propagate_within_clusters_and_not_to_those_without_one(rng):
    points = (rng.normal(size=(90, 2)) + 50 * (np.arange(90) % 3)[:, None]).astype(np.float32)
    labels = NeighbourGraph(neighbours.find_nearest_neighbours(points, 8, rng)).propagate_labels(
        np.array([0, 1]), np.array([1, 0]), 2
    )
    assert labels.tolist() == [1, 0, -1] * 30


def test_balance_gives_the_classes_the_labels_frequencies(rng):
    line = np.linspace(0, 1, 60, dtype=np.float32)[:, None]
    graph = NeighbourGraph(neighbours.find_nearest_neighbours(line, 10, rng))
    sources = np.array([0, 2, 4, 59]), np.array([0, 0, 0, 1]), 2
    unbalanced, balanced = (
        np.mean(graph.propagate_labels(*sources, balance) == 0) for balance in (False, True)
    )
    assert abs(balanced - 0.75) <= abs(unbalanced - 0.75) - 0.1


@pytest.mark.parametrize(
    ("counts", "fractions"),
    [
        ([12, 8, 0], [0.5, 0.5, 0]),  # χ² = 0.8, less than the 1 that chance gives
        ([90, 10], [0.9 - 0.4 / 64, 0.1 + 0.4 / 64]),  # χ² = 64
        ([7], [1]),
    ],
)
def test_class_frequencies_are_shrunk_as_far_as_chance_explains_them(counts, fractions):
    assert_allclose(_estimate_class_priors(np.array(counts)), fractions)


def write_rings():
    for name, seed in (("set", 0), ("test", 1)):
        x, y = make_circles(1500, noise=0.04, factor=0.7, random_state=seed)
        np.savez(f"{name}.npz", x=x, y=y)


def test_the_unlabelled_data_helps_where_classes_form_clusters(cli):
    write_rings()
    result = cli(*RUN, "data.labels=24", "data.ramps=0", "--out", "pool")
    cli(*RUN, "data.labels=24", "data.ramps=0", "finetune.unlabelled=null", "--out", "alone")
    pool, supervised = (
        read_json(f"{run}/metrics.json")["test"]["accuracy"] for run in ("pool", "alone")
    )
    assert "learns from the 1,476 unlabelled rows" in result.stderr
    assert pool > 0.98 and supervised < 0.96


def test_a_pool_whose_clusters_mislead_is_ignored(cli, rng):
    for name in ("set", "test"):
        x = np.c_[rng.normal(size=1500), rng.normal(size=(1500, 30))]
        np.savez(f"{name}.npz", x=x, y=(x[:, 0] > 0).astype(int))
    assert (
        "do not clearly help" in cli(*RUN, "data.labels=200", "data.ramps=0", "--out", "run").stderr
    )
    assert "do not clearly help" in read_json("run/run.json")["stages"]["finetune"]["notes"][1]


def test_hidden_labels_play_no_part_and_the_stage_resumes_exactly(cli):
    write_rings()
    run = [
        *RUN,
        "finetune.unlabelled={check: false, spread: 0, hint: 0}",
        "finetune.schedule=constant",
    ]
    cli(*run, "data.labels=20", "finetune.max_epochs=3", "--out", "hidden")
    kept = load_splits(load_config("hidden/config.yaml"), None).train.indices
    with np.load("set.npz") as arrays:
        x, y = arrays["x"], arrays["y"]
    np.savez("set.npz", x=x, y=np.where(np.isin(np.arange(1500), kept), y, np.nan))
    cli(*run, "finetune.max_epochs=2", "--out", "blank")
    assert "resumed" in cli(*run, "finetune.max_epochs=3", "--out", "blank").stderr
    assert read_run_results("blank") == read_run_results("hidden")


@pytest.mark.parametrize("command", ["pretrain", "run"])
def test_suggestions_are_new_and_cover_the_classes_or_the_uncertainty(cli, rng, command):
    y = np.arange(600) % 3
    x = rng.normal(size=(600, 6)) + (6 if command == "pretrain" else 3) * np.eye(6)[y]
    np.savez("set.npz", x=x, y=np.where(np.arange(600) < 300, y, np.nan))
    cli(command, *RUN[1:2], *RUN[3:], "finetune.unlabelled=null", "--out", "run")
    header, *lines = cli("suggest", "run", "set.npz", "--count", 3).stdout.split()
    rows = np.array([int(line.split(":")[1]) - 1 for line in lines])
    model = dbnrun.load("run")
    assert (
        header == "input"
        and rows.min() >= 300
        and rows.tolist() == model.suggest("set.npz", 3).tolist()
    )
    if command == "pretrain":
        assert sorted(y[model.suggest(x, 3)]) == [0, 1, 2]
        np.savez("two.npz", x=x, y=np.where((y < 2) & (np.arange(600) < 300), y, np.nan))
        assert y[model.suggest("two.npz", 2)].tolist() == [2, 2]  # the class without a label
    else:
        confidence = model.predict_proba(x).max(axis=1)
        assert confidence[rows].max() < np.quantile(confidence, 0.2)
    assert model.suggest(["set.npz", Path("set.npz")], 3).max() < 600  # the copies are passed over
    assert "fewer than the 999" in cli.fails("suggest", "run", "set.npz", "--count", 999)


def test_one_label_for_each_class_and_tiny_batches(cli, rng):
    y = np.arange(200) % 4
    for name in ("set", "test"):
        np.savez(f"{name}.npz", x=rng.normal(size=(200, 4)) + 8 * np.eye(4)[y], y=y)
    run = [
        *RUN,
        "data.labels=4",
        "finetune.batch_size=3",
        "finetune.schedule=constant",
        "--out",
        "run",
    ]
    assert "too few to check" in cli(*run, "finetune.max_epochs=5").stderr
    assert read_json("run/metrics.json")["test"]["accuracy"] > 0.95
    assert "propagated labels depends" in cli.fails(*run, "finetune.max_epochs=9")
