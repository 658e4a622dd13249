"""The interfaces of tasks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from dbnrun.arrays import Array
from dbnrun.config.presets import Preset
from dbnrun.data.dataset import Dataset
from dbnrun.errors import ConfigError, DataError, RunError
from dbnrun.io import text
from dbnrun.nn.onnx import GraphBuilder

Scores = dict[str, Any]
"""The metrics of one split, as `metrics.json` stores them."""

Figures = dict[str, tuple[Any, ...]]
"""The arguments of `reporting.predictions.PLOTS`, by figure name."""


class Task(ABC):
    """Defines how a run's scores are formatted and compared."""

    name: ClassVar[str]  # in configs and model files
    baseline_name: ClassVar[str]  # the predictor that needs no training
    compared_metrics: ClassVar[tuple[str, ...]]  # the scores that `compare` tabulates
    uses_labels: ClassVar[bool] = False

    @classmethod
    def select_valid_scores(cls, scores: Scores) -> Scores:
        """Return `scores` without any that must not be compared."""
        return scores

    @classmethod
    def get_sort_key(cls, scores: Scores) -> tuple[float, ...]:
        """Return a key that is lowest for the best of several runs' `scores`."""
        return (scores[cls.compared_metrics[0]],)

    def compute_baseline_scores(self, scores: Scores) -> Scores:
        """Return those of the baseline's scores, on the same examples, that `scores` imply."""
        return {"r2": 0.0}

    @abstractmethod
    def outperforms_baseline(self, scores: Scores) -> bool:
        """Return True if `scores` are significantly better than those of the baseline."""

    @abstractmethod
    def format_scores(self, scores: Scores) -> str:
        """Return `scores` as one line of text."""


class NetworkTask(Task):
    """Interprets a network's `outputs`, shape (n_samples, output_count). Each is a dataclass."""

    metric_name: ClassVar[str]  # of `compute_validation_metric`
    serialized_fields: ClassVar[Mapping[str, str]]  # the attribute for each key in model files
    training_method: ClassVar[str] = "backpropagation"
    preset: ClassVar[Preset] = {}
    reserved_layer_count: ClassVar[int] = 0  # the top layers that an RBM cannot initialise
    models_inputs: ClassVar[bool] = False  # so missing inputs must stay marked as NaN
    supports_self_training: ClassVar[bool] = False
    supports_cross_validation: ClassVar[bool] = True  # False if short folds would learn too little
    has_frames: ClassVar[bool] = False  # a row of outputs is a sequence of `output_count` each

    @property
    @abstractmethod
    def output_count(self) -> int: ...

    @property
    def class_names(self) -> Sequence[str]:
        return ()

    @property
    def supervised(self) -> "SupervisedTask | None":
        """This task, if its targets are labels."""
        return None

    def with_frame_count(self, frame_count: int) -> Self:
        """Return the task for a network that outputs `frame_count` frames."""
        return self

    @abstractmethod
    def describe(self) -> str:
        """Return one line on what is learned."""

    @abstractmethod
    def compute_loss_and_gradient(
        self, outputs: Array, targets: Array, smoothing: float = 0.0
    ) -> tuple[Array, Array]:
        """Return each row's loss, shape (n_samples,), and δ = dE/d`outputs`."""

    def compute_adversarial_gradient(self, outputs: Array, targets: Array) -> Array:
        """Return δ, rescaled by row if necessary so that it does not vanish."""
        return self.compute_loss_and_gradient(outputs, targets)[1]

    def compute_consistency_gradient(self, outputs: Array, clean_outputs: Array) -> Array:
        """Return δ for the divergence of `outputs` from `clean_outputs`, here ½(z − z_clean)²."""
        return outputs - clean_outputs

    def compute_mean_loss(
        self, outputs: Array, targets: Array, weights: Array | None = None
    ) -> float:
        losses, _ = self.compute_loss_and_gradient(outputs, targets)
        return float(np.average(losses.astype(float), weights=weights))

    @abstractmethod
    def compute_validation_metric(self, outputs: Array, targets: Array) -> float:
        """Return the score that each epoch records, which is 1 at best."""

    def fit_inverse_temperature(
        self, outputs: Array, targets: Array, weights: Array | None, prior_weight: float = 1
    ) -> float:
        """Return the factor on the outputs that calibrates them on these held-out rows."""
        return 1.0

    def add_onnx_outputs(self, graph: GraphBuilder, outputs: str) -> None:
        """Add the predictions for the value `outputs` to `graph`."""


class SupervisedTask(NetworkTask):
    """A task whose targets are labels. Labels are text, and targets are their encoded form."""

    uses_labels = True
    has_ordered_labels: ClassVar[bool] = False

    @property
    def supervised(self) -> Self:
        return self

    @classmethod
    @abstractmethod
    def fit(cls, labels: Array) -> Self:
        """Return the task for the training `labels`."""

    @classmethod
    @abstractmethod
    def validate_labels(cls, data: Dataset, indices: Array, exact_labels: bool) -> None:
        """Raise `DataError` if the labels of `data` at `indices` cannot be trained on."""

    @classmethod
    def get_strata(cls, labels: Array) -> Array:
        """Return the stratum of each label, for stratified splits."""
        return labels

    @abstractmethod
    def encode_labels(self, labels: Array) -> Array:
        """Return the target for each label."""

    @abstractmethod
    def is_learnable(self, targets: Array) -> Array:
        """Return a mask of the `targets` that the outputs can match."""

    def get_targets(self, data: Dataset, indices: Array) -> Array:
        """Return the targets of `data` at `indices`. At least one must be learnable."""
        assert data.labels is not None
        targets = self.encode_labels(labels := data.labels[indices])
        if not self.is_learnable(targets).any():
            raise DataError(
                f"{data.source}: none of its labels ({text.format_list(np.unique(labels), 4)}) "
                f"matches the model, which has {self.describe()}"
            )
        return targets

    def compute_class_weights(
        self, setting: Mapping[str | int, float] | str, targets: Array
    ) -> Array:
        """Return the weight of each class, from `finetune.class_weights` and training `targets`."""
        raise ConfigError(f"finetune.class_weights: task={self.name} has no classes")

    def compute_probabilities(self, outputs: Array) -> Array:
        """Return the class probabilities, shape (n_samples, n_classes)."""
        raise RunError(f"predict_proba requires a classifier; this model has task={self.name}")

    def format_top_predictions(self, outputs: Array, count: int) -> dict[str, Array]:
        """Return the columns of the `count` most probable classes."""
        raise RunError(f"--top-k requires a classifier; this model has task={self.name}")

    def compute_confidences(self, outputs: Array) -> Array:
        """Return a number that is higher where a row's prediction is more certain."""
        return np.zeros(len(outputs))

    @abstractmethod
    def compute_scores(
        self,
        outputs: Iterable[Array],
        targets: Array,
        fonts: Array | None = None,
        groups: Array | None = None,
    ) -> Scores:
        """Return the metrics, from consecutive chunks of `outputs`.

        `fonts` and `groups` give each row's font and entity, for a breakdown and for intervals.
        """

    @abstractmethod
    def format_predictions(self, outputs: Array) -> dict[str, Array]:
        """Return the columns that `predict` prints. The first is the prediction."""

    @abstractmethod
    def get_figures(self, outputs: Array, targets: Array) -> Figures: ...
