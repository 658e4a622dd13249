"""Classification: a softmax over the logits, and the cross-entropy loss."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.ops import get_namespace
from dbnrun.config import presets
from dbnrun.data.dataset import Dataset
from dbnrun.errors import ConfigError
from dbnrun.io import text
from dbnrun.nn.onnx import FLOAT, STRING, GraphBuilder
from dbnrun.tasks import label_checks, metrics
from dbnrun.tasks.base import Figures, Scores, SupervisedTask

UNKNOWN_CLASS = -1  # the target of a label that is not one of the classes
_LOG_TEMPERATURE_PRIOR_STD = 0.3
_MAX_CALIBRATION_ELEMENTS = 500_000
_MAX_AUC_ELEMENTS = 10_000_000  # beyond this many probabilities, AUC uses evenly spaced rows
_IMBALANCE_RATIO = 3  # from this ratio between class sizes, balanced accuracy is printed too


@dataclass(frozen=True)
class Classification(SupervisedTask):
    """The outputs are logits, and a target is an index into `names`."""

    name = "classify"
    metric_name = "accuracy"
    baseline_name = "the most frequent class"
    compared_metrics = ("accuracy", "cross_entropy")
    serialized_fields = {"names": "names"}

    supports_self_training = True

    names: Sequence[str]

    @classmethod
    def fit(cls, labels: Array) -> Self:
        """The classes are in natural sort order."""
        names = np.unique(labels).tolist()
        return cls(sorted(names, key=text.get_natural_sort_key))

    @classmethod
    def validate_labels(cls, data: Dataset, indices: Array, exact_labels: bool) -> None:
        label_checks.require_two_classes(data, indices)
        if not exact_labels:
            label_checks.reject_label_typos(data)

    @property
    def output_count(self) -> int:
        return len(self.names)

    @property
    def class_names(self) -> Sequence[str]:
        return self.names

    def describe(self) -> str:
        return f"{self.output_count:,} classes: {text.format_list(self.names, 12)}"

    def encode_labels(self, labels: Array) -> Array:
        """`1.0` matches `1`, and `Tall.` matches `tall`, where the match is unique."""
        spellings, inverse = np.unique(labels, return_inverse=True)
        targets = np.full(len(spellings), UNKNOWN_CLASS)
        key_functions: list[Callable[[str], object]] = [str, _get_number_key, _get_word_key]
        for get_key in key_functions:
            class_indices: dict[object, int] = {}
            for index, key in enumerate(map(get_key, self.names)):
                class_indices[key] = UNKNOWN_CLASS if key in class_indices else index
            for index in np.flatnonzero(targets == UNKNOWN_CLASS).tolist():
                targets[index] = class_indices.get(get_key(str(spellings[index])), UNKNOWN_CLASS)
        return targets[inverse]

    def is_learnable(self, targets: Array) -> Array:
        return np.asarray(targets != UNKNOWN_CLASS)

    def compute_class_weights(
        self, setting: Mapping[str | int, float] | str, targets: Array
    ) -> Array:
        if isinstance(setting, str):  # balanced
            return np.asarray(1 / np.bincount(targets))
        weights = np.ones(self.output_count)
        for name, weight in setting.items():
            if (index := self.encode_labels(np.array([str(name)]))[0]) == UNKNOWN_CLASS:
                raise ConfigError(
                    f"finetune.class_weights: '{name}' is not one of the {self.describe()}"
                )
            weights[index] = weight
        return weights

    def compute_probabilities(self, outputs: Array) -> Array:
        return get_namespace(outputs).exp(ops.log_softmax(outputs))

    def compute_loss_and_gradient(
        self, outputs: Array, targets: Array, smoothing: float = 0.0
    ) -> tuple[Array, Array]:
        """E = −log p(y), whose gradient is p − t, where t is the one-hot target.

        Label `smoothing` moves that fraction of t to the uniform distribution. It changes only the
        gradient, so that the reported loss is comparable between runs.
        """
        xp, log_p = get_namespace(outputs), ops.log_softmax(outputs)
        rows = xp.arange(len(targets), device=outputs.device)
        delta = xp.exp(log_p) - smoothing / self.output_count
        delta[rows, targets] -= 1 - smoothing
        return -log_p[rows, targets], delta

    def compute_adversarial_gradient(self, outputs: Array, targets: Array) -> Array:
        """(p − t) / (1 − p(y)), which does not vanish as p(y) approaches 1."""
        xp = get_namespace(outputs)
        is_target = targets[:, None] == xp.arange(self.output_count, device=outputs.device)
        p = self.compute_probabilities(xp.where(is_target, -np.inf, outputs))
        return p - xp.astype(is_target, p.dtype)

    def compute_consistency_gradient(self, outputs: Array, clean_outputs: Array) -> Array:
        """The gradient of the KL divergence from the clean probabilities."""
        return self.compute_probabilities(outputs) - self.compute_probabilities(clean_outputs)

    def compute_confidences(self, outputs: Array) -> Array:
        """The margin between the two highest logits."""
        return np.diff(np.sort(outputs)[:, -2:])[:, 0]

    def compute_validation_metric(self, outputs: Array, targets: Array) -> float:
        return float((outputs.argmax(axis=1) == targets).mean())

    def fit_inverse_temperature(
        self, outputs: Array, targets: Array, weights: Array | None, prior_weight: float = 1
    ) -> float:
        """Temperature scaling (Guo et al., 2017), with a Student's t prior for small samples."""
        rows = slice(None, None, -(-outputs.size // _MAX_CALIBRATION_ELEMENTS))
        outputs, targets, weights = (
            outputs[rows],
            targets[rows],
            None if weights is None else weights[rows],
        )

        def compute_cost(log_factor: float) -> float:
            loss = self.compute_mean_loss(np.exp(log_factor) * outputs, targets, weights)
            penalty = 2 * float(np.log1p((log_factor / _LOG_TEMPERATURE_PRIOR_STD) ** 2 / 4))
            return len(targets) * loss + prior_weight * penalty

        grid = np.linspace(-1.5, 1.5, 11).tolist()
        if (coarse := min(grid, key=compute_cost)) == grid[0]:
            coarse = min(np.linspace(-7.5, -1.5, 21).tolist(), key=compute_cost)
        return float(
            np.exp(min((coarse + np.linspace(-0.15, 0.15, 11)).tolist(), key=compute_cost))
        )

    def compute_scores(
        self,
        outputs: Iterable[Array],
        targets: Array,
        fonts: Array | None = None,
        groups: Array | None = None,
    ) -> Scores:
        """A row of an unknown class counts as wrong in `accuracy`, and in no other metric."""
        known, step = (
            targets != UNKNOWN_CLASS,
            -(-len(targets) * len(self.names) // _MAX_AUC_ELEMENTS),
        )
        is_ranked = known & (np.arange(len(targets)) % step == 0)
        predictions, log_ps, total_loss, end = [], [], 0.0, 0
        for chunk in outputs:
            rows, end = slice(end, end + len(chunk)), end + len(chunk)
            log_p = ops.log_softmax(chunk.astype(float))
            total_loss -= float(log_p[known[rows], targets[rows][known[rows]]].sum())
            predictions.append(chunk.argmax(axis=1))
            log_ps.append(log_p[is_ranked[rows]])
        is_correct = (predicted := np.concatenate(predictions)) == targets
        balanced, f1 = metrics.compute_balanced_accuracy_and_f1(
            targets[known], predicted[known], self.output_count
        )
        scores = metrics.summarize_accuracy(int(is_correct.sum()), len(targets)) | {
            "accuracy_interval": metrics.compute_accuracy_interval(is_correct, groups),
            "cross_entropy": total_loss / int(known.sum()),
            "balanced_accuracy": balanced,
            "f1": f1,
            "auc": metrics.compute_auc(targets[is_ranked], np.concatenate(log_ps)),
            "by_class": metrics.summarize_accuracy_by(
                targets[known], self.names, is_correct[known]
            ),
        }
        if not known.all():
            scores["of_new_classes"] = int((~known).sum())
        if fonts is not None:
            names, indices = np.unique(fonts, return_inverse=True)
            scores["by_font"] = metrics.summarize_accuracy_by(indices, names.tolist(), is_correct)
        return scores

    @classmethod
    def get_sort_key(cls, scores: Scores) -> tuple[float, ...]:
        return -scores["accuracy"], scores["cross_entropy"]

    def compute_baseline_scores(self, scores: Scores) -> Scores:
        counts = np.array([entry["total"] for entry in scores["by_class"].values()])
        priors = counts / counts.sum()
        return {
            "accuracy": counts.max() / scores["total"],
            "cross_entropy": -priors @ np.log(priors),
        }

    def outperforms_baseline(self, scores: Scores) -> bool:
        """Return True if `scores` are significantly better than those of the majority class.

        That is 3% fewer errors by a one-sided 5% test, or a cross-entropy that is 5% below the
        labels' entropy and by at least 2 nats in all. Also True if only one class occurs.
        """
        counts = np.array([entry["total"] for entry in scores["by_class"].values()])
        priors, total = counts / counts.sum(), scores["total"]
        baseline_errors, entropy = total - counts.max(), -priors @ np.log(priors)
        min_gain = max(
            0.03 * baseline_errors, 1.64 * (baseline_errors * counts.max() / total) ** 0.5
        )
        has_fewer_errors = scores["correct"] - counts.max() >= min_gain
        min_margin = min(0.2 * entropy, max(0.05 * entropy, 2 / total))
        return bool(has_fewer_errors or entropy - scores["cross_entropy"] > min_margin)

    def format_predictions(self, outputs: Array) -> dict[str, Array]:
        probabilities = np.exp(ops.log_softmax(outputs).max(axis=1)).astype(float).round(8)
        return {"label": np.array(self.names)[outputs.argmax(axis=1)], "probability": probabilities}

    def format_top_predictions(self, outputs: Array, count: int) -> dict[str, Array]:
        """As `format_predictions`, followed by `label_2`, `probability_2` and so on to `count`."""
        columns, p = self.format_predictions(outputs), self.compute_probabilities(outputs)
        for rank, classes in enumerate(np.argsort(-outputs, kind="stable")[:, 1:count].T, 2):
            columns[f"label_{rank}"] = np.array(self.names)[classes]
            columns[f"probability_{rank}"] = p[np.arange(len(p)), classes].astype(float).round(8)
        return columns

    def format_scores(self, scores: Scores) -> str:
        bounds = scores.get("accuracy_interval")
        interval = "95% interval {:.1%} to {:.1%}, ".format(*bounds) if bounds else ""
        line = (
            f"accuracy {scores['accuracy']:.2%} ({scores['correct']}/{scores['total']}), {interval}"
            f"cross-entropy {scores['cross_entropy']:.4f}"
        )
        counts = {name: entry["total"] for name, entry in scores["by_class"].items()}
        rarest = min(counts, key=counts.__getitem__)
        is_imbalanced = max(counts.values()) >= max(10, _IMBALANCE_RATIO * counts[rarest])
        if is_imbalanced and "balanced_accuracy" in scores:
            line += (
                f"; balanced accuracy {scores['balanced_accuracy']:.2%}, recall of "
                f"'{text.format_list([rarest])}' "
                f"{scores['by_class'][rarest]['correct']}/{counts[rarest]}"
            )
        if len(counts) == 1 < scores["total"]:
            line += f"; every row is of the class '{text.format_list(counts)}'"
        if unknown_count := scores.get("of_new_classes"):
            line += f"; {unknown_count:,} of classes unseen in training count as errors"
        return line

    def get_figures(self, outputs: Array, targets: Array) -> Figures:
        """With two classes, the calibration curve is that of the rarer one."""
        p, predicted = self.compute_probabilities(outputs), outputs.argmax(axis=1)
        curve, class_name = (
            metrics.compute_calibration_curve(p.max(axis=1), predicted == targets),
            "",
        )
        if self.output_count == 2:
            minority_class = int(np.bincount(targets, minlength=2).argmin())
            curve, class_name = (
                metrics.compute_calibration_curve(p[:, minority_class], targets == minority_class),
                self.names[minority_class],
            )
        return {"confusion": (self.names, targets, predicted), "calibration": (class_name, *curve)}

    def add_onnx_outputs(self, graph: GraphBuilder, outputs: str) -> None:
        graph.add_output(
            "probabilities", graph.add_node("Softmax", outputs, axis=1), FLOAT, len(self.names)
        )
        index = graph.add_node("ArgMax", outputs, axis=1, keepdims=0)
        graph.add_output(
            "label", graph.add_node("Gather", np.array(self.names, object), index), STRING
        )


class GenerativeClassification(Classification):
    """Classification by a deep belief net, which models inputs and labels jointly."""

    name = "generate"
    training_method = "up_down"
    preset = presets.GENERATIVE
    reserved_layer_count = 1  # the top RBM needs the labels
    models_inputs = True
    supports_self_training = supports_cross_validation = False


def _get_number_key(label: str) -> object:
    numbers = (text.parse_number(label, mark) for mark in ".,")
    return next((number for number in numbers if number is not None), label)


def _get_word_key(label: str) -> object:
    word = (label if len(label) == 1 else text.normalize_text(label).lower()).strip(".'\"")
    return _get_number_key({"false": "0", "true": "1"}.get(word, word))
