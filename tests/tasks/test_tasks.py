import numpy as np
import pytest
from helpers import compute_finite_differences
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics

from dbnrun.data.dataset import ReadOptions
from dbnrun.data.readers.array_files import create_dataset
from dbnrun.tasks import Classification, Regression
from dbnrun.tasks.selection import infer_task


@pytest.mark.parametrize("task", [Regression(2.0, 3.0), Regression(0.5, 0.4, is_logarithmic=True)])
def test_the_regression_gradient_is_right_and_vanishes_at_the_mean(rng, task):
    outputs, y = rng.normal(size=(6, 1)), rng.uniform(1, 3, 6)
    exact = compute_finite_differences(
        lambda: task.compute_loss_and_gradient(outputs, y)[0].sum(), outputs
    )
    assert_allclose(task.compute_loss_and_gradient(outputs, y)[1], exact, atol=1e-6)
    at_mean = ((np.log(y.mean()) if task.is_logarithmic else y.mean()) - task.centre) / task.scale
    assert task.compute_loss_and_gradient(np.full((6, 1), at_mean), y)[1].sum() == pytest.approx(
        0, abs=1e-9
    )


@given(st.integers(0, 999), st.integers(2, 5))
def test_scores_are_scikit_learns(seed, count):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(count), rng.integers(count, size=40)]
    outputs = rng.normal(size=(len(y), count)) + np.eye(count)[y]
    task, best = Classification("abcde"[:count]), outputs.argmax(axis=1)
    scores, p = task.compute_scores(np.split(outputs, [7]), y), task.compute_probabilities(outputs)
    assert [
        scores[k] for k in ("balanced_accuracy", "f1", "auc", "cross_entropy")
    ] == pytest.approx(
        [
            metrics.balanced_accuracy_score(y, best),
            metrics.f1_score(y, best, average="macro"),
            metrics.roc_auc_score(y, p[:, 1] if count == 2 else p, multi_class="ovr"),
            metrics.log_loss(y, p),
        ]
    )
    scores, m = (
        Regression(1.0, 2.0).compute_scores([outputs[:, :1]], 1.0 * y),
        1 + 2 * outputs[:, 0],
    )
    truth = [metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score]
    assert [scores[k] for k in ("rmse", "mae", "r2")] == pytest.approx([f(y, m) for f in truth])


def test_calibration_undoes_a_known_overconfidence_given_enough_rows(rng):
    task, logits = Classification("abc"), 2 * rng.normal(size=(5000, 3))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert task.fit_inverse_temperature(2.5 * logits, y, None) == pytest.approx(0.4, abs=0.03)
    assert task.fit_inverse_temperature(logits[:3], logits[:3].argmax(axis=1), None) < 1.2


def test_uncertainty_points_along_the_gradient_even_when_confident():
    task, y = Classification("abc"), np.array([0])
    delta = task.compute_loss_and_gradient(np.array([[2.0, 1, 0]]), y)[1]
    for margin in (2.0, 500.0):
        assert_allclose(
            task.compute_adversarial_gradient(np.array([[margin, 1, 0]]), y), delta / -delta[0, 0]
        )


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda rng: rng.normal(size=600).round(1), Regression),
        (lambda rng: 1000 * rng.integers(80, 900, 600), Regression),  # prices
        (lambda rng: rng.poisson(30, 600), Regression),  # counts
        (lambda rng: np.r_[rng.normal(size=600).round(2).astype(str), ["oops"]], Regression),
        (lambda rng: rng.integers(3, 10, 600), Classification),
        (lambda rng: rng.choice([0.5, 1.5, 2.5], 600), Classification),
        (lambda rng: np.arange(600) % 100, Classification),
        (lambda rng: np.char.zfill((np.arange(600) % 50 * 7).astype(str), 4), Classification),
        (lambda rng: 18 + np.arange(600) % 40, None),
    ],
)
def test_auto_tells_measurements_from_codes_or_asks(rng, make, kind):
    y = make(rng)
    assert (
        infer_task(None, create_dataset("set", ReadOptions(), np.zeros((len(y), 1)), y), False)
        is kind
    )
