"""Classification metrics, and 95% confidence intervals over held-out rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dbnrun.arrays import Array

_Z = 1.96


def summarize_accuracy(correct: int, total: int) -> dict[str, Any]:
    return {"accuracy": correct / total, "correct": correct, "total": total}


def summarize_accuracy_by(groups: Array, names: Sequence[str], is_correct: Array) -> dict[str, Any]:
    """Return the accuracy of each group that occurs. `groups` holds indices into `names`."""
    totals, correct = np.bincount(groups), np.bincount(groups, is_correct)
    return {
        names[i]: summarize_accuracy(int(correct[i]), int(n)) for i, n in enumerate(totals) if n
    }


def compute_balanced_accuracy_and_f1(
    y: Array, predicted: Array, class_count: int
) -> tuple[float, float]:
    """Return the macro-averaged recall and F1 of the `predicted` classes for the true `y`."""
    actual, selected, correct = (
        np.bincount(a, minlength=class_count) for a in (y, predicted, y[y == predicted])
    )
    both = actual + selected
    recall, f1 = correct[actual > 0] / actual[actual > 0], 2 * correct[both > 0] / both[both > 0]
    return float(recall.mean()), float(f1.mean())


def compute_auc(y: Array, log_p: Array) -> float | None:
    """Return the macro-averaged one-vs-rest ROC AUC, or None if `y` has one class only."""
    areas = []
    for index in np.unique(y) if (y != y[:1]).any() else ():
        positives, negatives = log_p[y == index, index], np.sort(log_p[y != index, index])
        ranks = np.searchsorted(negatives, positives) + np.searchsorted(
            negatives, positives, "right"
        )
        areas.append(ranks.mean() / 2 / len(negatives))
    return float(np.mean(areas)) if areas else None


def compute_calibration_curve(
    probabilities: Array, outcomes: Array, bin_count: int = 10
) -> tuple[Array, Array, Array]:
    """Return the mean probability, the observed frequency and the size of each non-empty bin."""
    bins = np.minimum(probabilities * bin_count, bin_count - 1).astype(int)
    counts = np.bincount(bins)
    predicted, observed = (
        np.bincount(bins, x)[counts > 0] / counts[counts > 0] for x in (probabilities, outcomes)
    )
    return predicted, observed, counts[counts > 0]


def compute_effective_count(values: Array, groups: Array | None) -> float:
    """Return how many independent rows would give the mean of `values` the same variance."""
    if groups is None:
        return len(values)
    _, group_indices = np.unique(groups, return_inverse=True, equal_nan=False)
    deviations = values - values.mean()
    group_sums = np.bincount(group_indices, deviations)
    if len(group_sums) == 1:  # the variance between entities cannot be estimated
        return 1.0
    ratio = np.square(deviations).sum() / (np.square(group_sums).sum() + 1e-300)
    return float(np.clip(len(values) * ratio, len(group_sums), len(values)))


def compute_accuracy_interval(is_correct: Array, groups: Array | None) -> list[float]:
    """Return Wilson's score interval for the mean of `is_correct`."""
    n, p = compute_effective_count(is_correct, groups), is_correct.mean()
    centre, margin = p + _Z**2 / (2 * n), _Z * np.sqrt(p * (1 - p) / n + _Z**2 / (4 * n**2))
    return [float(np.clip((centre + sign * margin) / (1 + _Z**2 / n), 0, 1)) for sign in (-1, 1)]


def compute_r2_interval(residuals: Array, targets: Array, groups: Array | None) -> list[float]:
    """Return an interval for R², by the delta method on log(1 − R²)."""
    errors, deviations = np.square(residuals), np.square(targets - targets.mean())
    influence = errors / (errors.mean() + 1e-300) - deviations / deviations.mean()
    margin = _Z * influence.std() / np.sqrt(max(1, compute_effective_count(influence, groups) - 1))
    return [float(1 - errors.mean() / deviations.mean() * np.exp(s * margin)) for s in (1, -1)]
