import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import parametrize_with_checks

import dbnrun
from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.dispatch import read_in_memory
from dbnrun.data.sample_weights import apply_sample_weights
from dbnrun.estimator import DBNClassifier, DBNRegressor, RBMTransformer

QUICK = {"pretrain.max_epochs": 2, "finetune.max_epochs": 20}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        DBNClassifier((20,), overrides=QUICK),
        DBNRegressor((20,), overrides=QUICK),
        RBMTransformer((5,), overrides=QUICK),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_bad_labels_are_refused_before_pretraining(monkeypatch):
    monkeypatch.setattr("dbnrun.estimator.run_pipeline", pytest.fail)
    with pytest.raises(ValueError, match="one class only"):
        DBNClassifier().fit(np.eye(8), ["a"] * 8)


def test_the_estimator_trains_as_the_command_does(tiny):
    with np.load("tiny.npz") as arrays:
        x, y = arrays["x"].reshape(120, -1), arrays["y"]
    ordered = apply_sample_weights(read_in_memory("", x, ReadOptions(), y), None)
    np.savez("tiny.npz", x=ordered.x, y=ordered.labels)
    model = dbnrun.load(dbnrun.run(tiny))
    classifier = DBNClassifier(config=tiny).fit(x, y)
    assert_allclose(classifier.predict_proba(x), model.predict_proba(x), atol=1e-6)
    extended = DBNClassifier(config=tiny).fit(x, y, unlabelled=1 - x)
    assert np.abs(extended.predict_proba(x) - model.predict_proba(x)).max() > 1e-3


def make_blobs(rng, classes):
    y = np.array(classes * 30)
    return np.searchsorted(np.unique(y), y)[:, None] * 4 + rng.normal(size=(len(y), 3)), y


@pytest.mark.parametrize(
    ("classes", "marker", "expected"),
    [
        ([-1, 0, 1, 2], "auto", [0, 1, 2]),
        ([-1, 1], "auto", [-1, 1]),
        ([-2, -1, 0, 1], "auto", [-2, -1, 0, 1]),
        ([-1, 0, 1], -1, [0, 1]),
        ([-1, 0, 1], None, [-1, 0, 1]),
    ],
)
def test_minus_one_marks_unlabelled_rows_where_that_is_unambiguous(rng, classes, marker, expected):
    classifier = DBNClassifier((20,), overrides=QUICK, unlabelled_marker=marker)
    assert classifier.fit(*make_blobs(rng, classes)).classes_.tolist() == expected


def test_minus_one_beside_zero_and_one_is_rejected_with_advice(rng):
    with pytest.raises(ValueError, match="unlabelled_marker"):
        DBNClassifier().fit(*make_blobs(rng, [-1, 0, 1]))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_frames_one_hot_labels_and_pickles(rng):
    x, y = make_blobs(rng, [0, 1, 2])
    frame = pd.DataFrame({"a": x[:, 0], "b": -x[:, 1], "kind": np.array(["p", "q", None])[y]})
    classifier = DBNClassifier((20,), overrides=QUICK).fit(frame, np.eye(3)[y])
    assert classifier.score(frame, np.eye(3)[y]) > 0.9
    stored = pickle.dumps(classifier)
    assert b"dbnrun.models" not in stored and b"dbnrun.inference" not in stored
    expected = classifier.predict_proba(frame)
    for rows in (frame[["kind", "b", "a"]], frame.to_numpy()):
        assert_allclose(pickle.loads(stored).predict_proba(rows), expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("variant", ["rows", "classes", "balanced"])
def test_weights_shift_the_probabilities_as_they_should(rng, variant):
    x, y = rng.integers(2, size=(2000, 1)), np.where(np.arange(2000) % 4, "common", "rare")
    weights = {"classes": {"rare": 3}, "balanced": "balanced"}.get(variant)
    by_row = np.where(y == "rare", 1.5, 0.5) if variant == "rows" else None
    classifier = DBNClassifier((8,), overrides=QUICK, class_weight=weights)
    p = classifier.fit(x, y, sample_weight=by_row).predict_proba(x)
    assert p[:, 1].mean() == pytest.approx(0.5, abs=0.05)
