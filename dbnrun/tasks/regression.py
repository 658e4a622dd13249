"""Regression: one output, which predicts the conditional mean of a number."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.ops import get_namespace
from dbnrun.data.dataset import Dataset
from dbnrun.data.labels import parse_numeric_labels
from dbnrun.errors import DataError
from dbnrun.nn.onnx import DOUBLE, GraphBuilder
from dbnrun.tasks.base import Figures, Scores, SupervisedTask
from dbnrun.tasks.metrics import compute_r2_interval

_MAX_EXPONENT = 30.0  # on a logarithmic scale, so that the prediction stays finite
_MAX_GRADIENT = 10.0
_STRATUM_SIZE = 20


@dataclass(frozen=True)
class Regression(SupervisedTask):
    """The prediction is m = centre + scale·z or, if `is_logarithmic`, exp(centre + scale·z)."""

    name = "regress"
    metric_name = "R²"
    baseline_name = "the mean"
    compared_metrics = ("rmse", "r2")
    serialized_fields = {
        "centre": "centre",
        "scale": "scale",
        "logarithmic": "is_logarithmic",
        "non_negative": "is_non_negative",
    }
    has_ordered_labels = True
    output_count = 1

    centre: float
    scale: float
    is_logarithmic: bool = False
    is_non_negative: bool = False  # no training target was negative

    @classmethod
    def fit(cls, labels: Array) -> Self:
        """Positive targets with a heavy tail are learned on a logarithmic scale."""
        y = parse_numeric_labels(labels)
        is_logarithmic = bool(y.min() > 0 and y.mean() > 2 * np.median(y))
        scaled = np.log(y) if is_logarithmic else y
        return cls(
            float(scaled.mean()), float(scaled.std()) or 1.0, is_logarithmic, bool(y.min() >= 0)
        )

    @classmethod
    def validate_labels(cls, data: Dataset, indices: Array, exact_labels: bool = False) -> None:
        assert data.labels is not None
        if len(invalid := indices[~(np.abs(parse_numeric_labels(data.labels[indices])) <= 1e150)]):
            location, label = data.get_location(invalid[0]), data.labels[invalid[0]]
            raise DataError(f"{location}: the label '{label}' is not a number")

    @classmethod
    def get_strata(cls, labels: Array) -> Array:
        """The strata are quantile bins."""
        ranks = np.argsort(np.argsort(parse_numeric_labels(labels), kind="stable"))
        return np.asarray(ranks * max(1, len(labels) // _STRATUM_SIZE) // len(labels))

    def describe(self) -> str:
        return "one numeric target" + ", on a logarithmic scale" * self.is_logarithmic

    def encode_labels(self, labels: Array) -> Array:
        return parse_numeric_labels(labels)

    def is_learnable(self, targets: Array) -> Array:
        return np.asarray(np.isfinite(targets))

    def get_targets(self, data: Dataset, indices: Array) -> Array:
        self.validate_labels(data, indices)
        return super().get_targets(data, indices)

    def predict_values(self, outputs: Array) -> Array:
        """Return the float64 predictions, shape (n_samples,)."""
        means = self._compute_means(outputs[:, 0].astype(float))
        return np.maximum(means, 0) if self.is_non_negative else means

    def _compute_means(self, z: Array) -> Array:
        if not self.is_logarithmic:
            return self.centre + self.scale * z
        return get_namespace(z).exp(
            self.centre + (self.scale * z).clip(-_MAX_EXPONENT, _MAX_EXPONENT)
        )

    def compute_loss_and_gradient(
        self, outputs: Array, targets: Array, smoothing: float = 0.0
    ) -> tuple[Array, Array]:
        """E = ½((m − y) / scale)², or on a logarithmic scale the gamma deviance y/m − log(y/m) − 1.

        Both are minimal where m is the mean of y. The second's gradient is clipped for outliers.
        """
        xp = get_namespace(outputs)
        m = self._compute_means(xp.astype(outputs[:, 0], targets.dtype))
        if self.is_logarithmic:
            ratio = (targets / m).clip(1e-30)
            loss, delta = ratio - xp.log(ratio) - 1, (1 - ratio).clip(-_MAX_GRADIENT) * self.scale
        else:
            delta = (m - targets) / self.scale
            loss = 0.5 * delta**2
        return loss, xp.astype(delta[:, None], outputs.dtype)

    def compute_validation_metric(self, outputs: Array, targets: Array) -> float:
        return float(self.compute_scores([outputs], targets)["r2"])

    def compute_scores(
        self,
        outputs: Iterable[Array],
        targets: Array,
        fonts: Array | None = None,
        groups: Array | None = None,
    ) -> Scores:
        residuals = np.concatenate([self.predict_values(chunk) for chunk in outputs]) - targets
        mse, variance = float(np.square(residuals).mean()), float(targets.var())
        return {
            "rmse": mse**0.5,
            "mae": float(np.abs(residuals).mean()),
            "r2": 1 - mse / variance if variance else float(not mse),
            "total": len(targets),
        } | ({"r2_interval": compute_r2_interval(residuals, targets, groups)} if variance else {})

    def compute_baseline_scores(self, scores: Scores) -> Scores:
        rmse = scores["rmse"] / (1 - scores["r2"]) ** 0.5 if scores["r2"] < 1 else None
        return {"rmse": rmse, "r2": 0.0}

    def outperforms_baseline(self, scores: Scores) -> bool:
        return bool(scores["r2"] > max(0.02, 2 / scores["total"]))

    def format_predictions(self, outputs: Array) -> dict[str, Array]:
        return {"value": self.predict_values(outputs)}

    def format_scores(self, scores: Scores) -> str:
        bounds = scores.get("r2_interval")
        interval = ", 95% interval {:.2f} to {:.2f}".format(*bounds) if bounds else ""
        return (
            f"RMSE {scores['rmse']:.5g}, mean absolute error {scores['mae']:.5g}, "
            f"R² {scores['r2']:.4f} ({scores['total']} examples{interval})"
        )

    def get_figures(self, outputs: Array, targets: Array) -> Figures:
        return {"predicted": (targets, self.predict_values(outputs), self.is_logarithmic)}

    def add_onnx_outputs(self, graph: GraphBuilder, outputs: str) -> None:
        add, limit = graph.add_node, np.array(_MAX_EXPONENT, np.float32)
        z = add("Mul", add("Squeeze", outputs, np.array([1])), np.array(self.scale, np.float32))
        z = add("Clip", z, np.negative(limit), limit) if self.is_logarithmic else z
        value = add("Add", add("Cast", z, to=DOUBLE), np.array(self.centre))
        value = add("Exp", value) if self.is_logarithmic else value
        graph.add_output(
            "value", add("Max", value, np.array(0.0)) if self.is_non_negative else value, DOUBLE
        )
