"""Checking a model's samples against the data, with held-out rows as the baseline."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from dbnrun.arrays import Array, RowView, compute_nanmean
from dbnrun.backend.random import make_rng
from dbnrun.inference.model import Model
from dbnrun.inference.sampling import SamplingOptions, require_complete_rows
from dbnrun.models import neighbours
from dbnrun.models.annealing import draw_systematically

SAMPLE_COUNT, MIN_ROWS = 1000, 20
_MAX_REFERENCE_ROWS, _MAX_REFERENCE_ELEMENTS = 5000, 20_000_000
_MAX_COVARIANCE_INPUTS = 1500  # wider data is measured on this many, chosen at random
_MIN_STEPS, _MAX_STEPS, _SAMPLING_BUDGET = 50, 250, 4 * 10**7  # weights × steps
_COMPONENT_COUNT, _CLUSTER_COUNT = 4, 8
# By how much the samples may score worse than held-out rows.
_MAX_R_DEFICIT, _MAX_TV_EXCESS, _MAX_AATS_DEFICIT = 0.15, 0.08, 0.15
_MAX_COVARIANCE_ERROR = 1.3  # in sampling errors; below it, a low r means only that r is noisy
_MIN_WEIGHTED_ROWS = 200


class Diagnosis(NamedTuple):
    scores: dict[str, Any]  # as `metrics.json` has them under `samples`
    projections: tuple[Array, Array]  # of the data and the samples, on principal components
    covariances: tuple[Array, Array]  # of the data and the samples, for each pair of inputs


class Reference:
    """Measures rows against the data `x`. `columns` holds the column of each of its inputs."""

    def __init__(self, x: Array, columns: Array, rng: Generator) -> None:
        self._x, self._mean = x, x.mean(axis=0)
        self._inputs = rng.permutation(np.flatnonzero(np.ptp(x, axis=0)))[:_MAX_COVARIANCE_INPUTS]
        self._is_pair = columns[self._inputs, None] < columns[self._inputs]
        self.covariances, centred = self.compute_covariances(x), x - self._mean
        basis = neighbours.compute_principal_components(centred, 4 * _COMPONENT_COUNT, rng)
        rotation = np.linalg.svd(centred @ basis, full_matrices=False)[2]
        self._components = basis @ rotation[:_COMPONENT_COUNT].T
        self._centroids = neighbours.fit_kmeans(self.project(x), min(len(x), _CLUSTER_COUNT), rng)

    def project(self, x: Array) -> Array:
        return np.asarray((x - self._mean) @ self._components)

    def compute_covariances(self, x: Array) -> Array:
        centred = x[:, self._inputs] - x[:, self._inputs].mean(axis=0)
        return np.asarray((centred.T @ centred / len(x))[self._is_pair])

    def _compute_shares(self, x: Array) -> Array:
        clusters = neighbours.assign_clusters(self.project(x), self._centroids)
        return np.bincount(clusters, minlength=_CLUSTER_COUNT) / len(x)

    def compute_covariance_error(self, x: Array) -> float:
        """Return the RMS error of the covariances of `x`, in units of their sampling error."""
        variances = self._x[:, self._inputs].var(axis=0)
        noise = np.outer(variances, variances)[self._is_pair].sum() * (
            1 / len(x) + 1 / len(self._x)
        )
        errors = np.square(self.compute_covariances(x) - self.covariances).sum()
        # The mean of few pairs' squares varies: this is three standard deviations above 1.
        limit = 1 + 3 * (2 / max(1, len(self.covariances))) ** 0.5
        return float(np.sqrt(errors / noise / limit)) if noise else 0.0

    def measure(self, x: Array) -> dict[str, float]:
        a, b = (
            c - c.sum() / max(1, len(c)) for c in (self.covariances, self.compute_covariances(x))
        )
        return {
            "covariance_r": float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-30)),
            "cluster_tv": float(
                np.abs(self._compute_shares(x) - self._compute_shares(self._x)).sum() / 2
            ),
            "aats": compute_aats(self._x[: len(x)], x[: len(self._x)]),
        }


def compute_aats(a: Array, b: Array) -> float:
    """Return how often a row's nearest neighbour is of its own set, where a tie counts half."""
    rows = np.concatenate([a, b]).astype(float)
    distances = neighbours.compute_squared_distances(rows, rows).round(6)
    np.fill_diagonal(distances, np.inf)
    is_nearest = distances == distances.min(axis=1, keepdims=True)
    is_in_a = np.arange(len(rows)) < len(a)
    is_own = is_in_a[:, None] == is_in_a
    return float(((is_nearest & is_own).sum(axis=1) / is_nearest.sum(axis=1)).mean())


def diagnose_model(
    model: Model,
    rows: RowView,
    held_out: RowView | None,
    seed: int,
    row_weights: Array | None = None,
    held_out_weights: Array | None = None,
) -> Diagnosis:
    """Compare samples of `model` with the raw `rows`.

    Without enough `held_out` rows, the baseline compares one half of `rows` with the other.
    """
    encoder, rbms, rng = model.encoder, model.require_rbms(), make_rng(seed, "diagnose")
    require_complete_rows(rbms[0], "diagnose")
    visible, limit = rbms[0].visible, _MAX_REFERENCE_ELEMENTS // encoder.input_count

    def encode_rows(view: RowView, max_count: int, weights: Array | None = None) -> Array:
        indices = rng.permutation(len(view))
        if weights is not None:  # few enough that most are distinct
            count = min(len(view), max_count, max(_MIN_WEIGHTED_ROWS, round(weights.sum())))
            indices = rng.permutation(indices[draw_systematically(weights[indices], count, rng)])
        x = encoder.transform_for_rbm(view[indices[:max_count]], visible)
        return visible.binarize_stochastically(x, rng)

    data = encode_rows(rows, max(SAMPLE_COUNT, min(_MAX_REFERENCE_ROWS, limit)), row_weights)
    step_count = max(_MIN_STEPS, min(_MAX_STEPS, _SAMPLING_BUDGET // rbms[-1].weight_count))
    chunks = model.iter_samples(SamplingOptions(SAMPLE_COUNT, step_count, None, seed))
    samples = encode_rows(RowView.from_array(np.concatenate(list(chunks))), SAMPLE_COUNT)

    # The samples lose the cells that rows of the data lack, so that both are treated alike.
    mean, is_missing = compute_nanmean(data), np.isnan(data)
    samples = np.where(is_missing[np.arange(len(samples)) % len(data)], mean, samples)
    data = np.where(is_missing, mean, data)
    reference = Reference(data, encoder.input_features, rng)
    if held_out is not None and len(held_out) >= MIN_ROWS:
        others = encode_rows(held_out, SAMPLE_COUNT, held_out_weights)
        baseline = reference.measure(np.where(np.isnan(others), mean, others))
    else:
        first, others = np.array_split(data, 2)
        baseline = Reference(first, encoder.input_features, rng).measure(others[:SAMPLE_COUNT])
    scores = reference.measure(samples)
    problems = find_problems(scores, baseline, reference.compute_covariance_error(samples))
    verdict = "; ".join(problems) or "the samples match the data about as well as held-out rows do"
    return Diagnosis(
        {**scores, "held_out": baseline, "passed": not problems, "verdict": verdict},
        (reference.project(data), reference.project(samples)),
        (reference.covariances, reference.compute_covariances(samples)),
    )


def find_problems(
    scores: dict[str, float], baseline: dict[str, float], covariance_error: float
) -> list[str]:
    changes = {name: value - baseline[name] for name, value in scores.items()}
    problems = {
        "the samples give the data's clusters wrong shares": changes["cluster_tv"] > _MAX_TV_EXCESS,
        "the samples have other covariances than the data": (
            changes["covariance_r"] < -_MAX_R_DEFICIT and covariance_error > _MAX_COVARIANCE_ERROR
        ),
        "the samples copy the training rows": min(0.5, baseline["aats"]) - scores["aats"]
        > _MAX_AATS_DEFICIT,
    }
    return [problem for problem, applies in problems.items() if applies]


def format_diagnosis(scores: dict[str, Any]) -> str:
    """Return the verdict and the measures of `Diagnosis.scores` as one line."""
    measures = (
        f"{n} {scores[n]:.2f} (held-out rows {x:.2f})" for n, x in scores["held_out"].items()
    )
    return (
        f"{'passed' if scores['passed'] else 'FAILED'}: {scores['verdict']}; {', '.join(measures)}"
    )
