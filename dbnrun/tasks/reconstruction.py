"""The autoencoder's task. Its targets are its inputs, with NaN for missing values."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.ops import get_namespace
from dbnrun.config import presets
from dbnrun.tasks.base import NetworkTask, Scores


@dataclass(frozen=True)
class Reconstruction(NetworkTask):
    """The reconstruction is σ(z) if the inputs are bounded by 0 and 1, and otherwise z."""

    name = "autoencode"
    metric_name = "explained variance"
    baseline_name = "the mean"
    compared_metrics = ("squared_error",)
    serialized_fields = {"inputs": "input_count", "bounded": "is_bounded"}
    training_method = "autoencoder"
    preset = presets.AUTOENCODER
    reserved_layer_count = 1  # the latent code is linear
    models_inputs = True

    input_count: int
    is_bounded: bool

    @property
    def output_count(self) -> int:
        return self.input_count

    def describe(self) -> str:
        return "the inputs, to reconstruct from a latent code"

    def predict_values(self, outputs: Array) -> Array:
        """Return the reconstructed inputs, shape (n_samples, n_inputs)."""
        return ops.sigmoid(outputs) if self.is_bounded else outputs

    def compute_loss_and_gradient(
        self, outputs: Array, targets: Array, smoothing: float = 0.0
    ) -> tuple[Array, Array]:
        """The squared error, and δ = y − x for the reconstruction y.

        That is the gradient of the cross-entropy where y = σ(z), and otherwise of ½(y − x)².
        """
        xp, delta = get_namespace(outputs), self.predict_values(outputs) - targets
        delta[xp.isnan(targets)] = 0
        return xp.vecdot(delta, delta), delta

    def compute_validation_metric(self, outputs: Array, targets: Array) -> float:
        return float(self.compute_scores([(outputs, targets)])["r2"])

    def compute_scores(self, chunks: Iterable[tuple[Array, Array]]) -> Scores:
        """Return the metrics, from `chunks` of outputs and inputs."""
        error, row_count, (counts, sums, squares) = 0.0, 0, np.zeros((3, self.input_count))
        for outputs, x in chunks:
            error += self.compute_mean_loss(outputs, x) * len(x)
            row_count += len(x)
            counts += (~np.isnan(x)).sum(axis=0)
            sums += np.nansum(x, axis=0, dtype=float)
            squares += np.nansum(np.square(x, dtype=float), axis=0)
        sum_of_squares = float((squares - np.square(sums) / counts.clip(1)).sum())
        r2 = 1 - error / sum_of_squares if sum_of_squares > 1e-9 else 0.0
        return {"squared_error": error / row_count, "r2": r2, "total": row_count}

    def outperforms_baseline(self, scores: Scores) -> bool:
        return bool(scores["r2"] > 0.02)

    def format_scores(self, scores: Scores) -> str:
        return (
            f"squared error {scores['squared_error']:.4g}, {scores['r2']:.1%} of the variance "
            f"explained ({scores['total']} examples)"
        )
