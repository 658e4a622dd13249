"""Transcription: a string of any length from one image, trained by CTC."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import ops
from dbnrun.backend.ops import get_namespace
from dbnrun.data.dataset import Dataset
from dbnrun.errors import DataError
from dbnrun.nn.onnx import FLOAT, STRING, GraphBuilder
from dbnrun.tasks import ctc, metrics
from dbnrun.tasks.base import Figures, Scores, SupervisedTask

UNKNOWN_CHARACTER = -1


@dataclass(frozen=True)
class Transcription(SupervisedTask):
    """The outputs are logits for each frame. Token 0 is the blank, and the others `alphabet`."""

    name = "transcribe"
    metric_name = "accuracy"
    baseline_name = "random characters"
    compared_metrics = ("accuracy", "character_error_rate")
    serialized_fields = {"alphabet": "alphabet", "frames": "frame_count"}
    has_frames = supports_self_training = True
    supports_cross_validation = False

    alphabet: str
    frame_count: int = 0

    @classmethod
    def fit(cls, labels: Array) -> Self:
        return cls("".join(sorted(set("".join(labels.tolist())))))

    @classmethod
    def validate_labels(cls, data: Dataset, indices: Array, exact_labels: bool) -> None:
        if not data.schema.is_image:
            raise DataError(
                f"{data.source}: task=transcribe needs images; for flat rows set data.image_shape"
            )

    @classmethod
    def get_strata(cls, labels: Array) -> Array:
        return np.char.str_len(labels)

    def with_frame_count(self, frame_count: int) -> Self:
        return replace(self, frame_count=frame_count)

    @property
    def output_count(self) -> int:
        return 1 + len(self.alphabet)

    def describe(self) -> str:
        shown = self.alphabet[:100] + "..." * (len(self.alphabet) > 100)
        return f"strings of {len(self.alphabet):,} different characters: {shown}"

    def encode_labels(self, labels: Array) -> Array:
        tokens = {character: token for token, character in enumerate(self.alphabet, 1)}
        targets = np.full((len(labels), np.char.str_len(labels).max(initial=1)), ctc.BLANK)
        for row, label in zip(targets, labels.tolist(), strict=True):
            row[: len(label)] = [tokens.get(character, UNKNOWN_CHARACTER) for character in label]
        return targets

    def is_learnable(self, targets: Array) -> Array:
        return np.asarray((targets != UNKNOWN_CHARACTER).all(axis=1))

    def get_targets(self, data: Dataset, indices: Array) -> Array:
        """Raises `DataError` for a string that no path over the frames can spell."""
        assert data.labels is not None
        required = ctc.count_required_frames(targets := super().get_targets(data, indices))
        if required.max() > self.frame_count:
            index = indices[required.argmax()]
            raise DataError(
                f"{data.get_location(index)}: the label '{data.labels[index][:60]}' is too long "
                f"for its image: it needs {required.max()} frames, and the layers leave "
                f"{self.frame_count}; correct it, or widen data.image_shape"
            )
        return targets

    def compute_initial_bias(self, targets: Array) -> Array:
        """Return the logits at which the blank has its share of the frames, shape (n_tokens,).

        From equal logits, the first updates do nothing but favour the blank. The network can then
        settle on emitting every string at the image's border, and never learn to read.
        """
        length, bias = ctc.count_tokens(targets).mean(), np.zeros(self.output_count, np.float32)
        bias[ctc.BLANK] = np.log(len(self.alphabet) * max(1, self.frame_count / length - 1))
        return bias

    def compute_log_probabilities(self, outputs: Array) -> Array:
        """Return log p of each token, shape (n_samples, n_frames, n_tokens)."""
        log_p = ops.log_softmax(outputs.reshape(-1, self.output_count))
        return log_p.reshape(len(outputs), -1, self.output_count)

    def compute_loss_and_gradient(
        self, outputs: Array, targets: Array, smoothing: float = 0.0
    ) -> tuple[Array, Array]:
        """E = −log p(string). Its gradient is p − t, where t is the posterior given the string."""
        log_p = self.compute_log_probabilities(outputs)
        log_total, posteriors = ctc.compute_posteriors(log_p, targets)
        t = (1 - smoothing) * posteriors + smoothing / self.output_count
        return -log_total, (get_namespace(outputs).exp(log_p) - t).reshape(outputs.shape)

    def compute_consistency_gradient(self, outputs: Array, clean_outputs: Array) -> Array:
        """The gradient of each frame's KL divergence from the clean probabilities."""
        log_ps = map(self.compute_log_probabilities, (outputs, clean_outputs))
        p, clean_p = map(get_namespace(outputs).exp, log_ps)
        return (p - clean_p).reshape(outputs.shape)

    def decode(self, outputs: Array) -> tuple[Array, Array]:
        """Return the predicted strings as padded tokens, and the probability of each."""
        log_p = self.compute_log_probabilities(outputs.astype(float))
        tokens = ctc.decode_best_path(log_p)
        tokens = tokens[:, : max(1, ctc.count_tokens(tokens).max())]
        return tokens, np.exp(ctc.compute_log_probability(log_p, tokens)).clip(0, 1)

    def compute_confidences(self, outputs: Array) -> Array:
        return self.decode(outputs)[1]

    def compute_validation_metric(self, outputs: Array, targets: Array) -> float:
        return float((_compute_edit_distances(self.decode(outputs)[0], targets) == 0).mean())

    def compute_scores(
        self,
        outputs: Iterable[Array],
        targets: Array,
        fonts: Array | None = None,
        groups: Array | None = None,
    ) -> Scores:
        chunks, end = [], 0
        for chunk in outputs:
            expected = targets[end : (end := end + len(chunk))]
            chunks.append(_compute_edit_distances(self.decode(chunk)[0], expected))
        is_correct = (distances := np.concatenate(chunks)) == 0
        return metrics.summarize_accuracy(int(is_correct.sum()), len(targets)) | {
            "accuracy_interval": metrics.compute_accuracy_interval(is_correct, groups),
            "character_error_rate": float(distances.sum() / ctc.count_tokens(targets).sum()),
        }

    @classmethod
    def get_sort_key(cls, scores: Scores) -> tuple[float, ...]:
        return -scores["accuracy"], scores["character_error_rate"]

    def compute_baseline_scores(self, scores: Scores) -> Scores:
        return {"character_error_rate": 1 - 1 / len(self.alphabet)}

    def outperforms_baseline(self, scores: Scores) -> bool:
        """Return True if a quarter fewer characters are wrong than by chance."""
        return bool(scores["character_error_rate"] <= 0.75 * (1 - 1 / len(self.alphabet)))

    def format_scores(self, scores: Scores) -> str:
        low, high = scores["accuracy_interval"]
        return (
            f"accuracy {scores['accuracy']:.2%} ({scores['correct']}/{scores['total']} whole "
            f"strings), 95% interval {low:.1%} to {high:.1%}, character error rate "
            f"{scores['character_error_rate']:.2%}"
        )

    def format_predictions(self, outputs: Array) -> dict[str, Array]:
        tokens, probabilities = self.decode(outputs)
        labels = ["".join(row) for row in np.array(["", *self.alphabet])[tokens].tolist()]
        return {"label": np.array(labels), "probability": probabilities.round(8)}

    def get_figures(self, outputs: Array, targets: Array) -> Figures:
        """The confusion matrix is of the characters of predictions that have the right length."""
        tokens, probabilities = self.decode(outputs)
        is_correct = _compute_edit_distances(tokens, targets) == 0
        is_aligned = ctc.count_tokens(tokens) == ctc.count_tokens(targets)
        characters = (x[is_aligned][x[is_aligned] != ctc.BLANK] - 1 for x in (targets, tokens))
        return {
            "confusion": (list(self.alphabet), *characters),
            "calibration": ("", *metrics.compute_calibration_curve(probabilities, is_correct)),
        }

    def add_onnx_outputs(self, graph: GraphBuilder, outputs: str) -> None:
        add, shape = graph.add_node, (self.frame_count, self.output_count)
        logits = add("Reshape", outputs, np.array([-1, *shape]))
        graph.add_output("probabilities", add("Softmax", logits, axis=2), FLOAT, *shape)
        path = add("ArgMax", logits, axis=2, keepdims=0)
        is_repeat = add("Equal", path, add("Pad", path, np.array([0, 1, 0, -1])))
        tokens = add("Where", is_repeat, np.array(ctc.BLANK), path)
        characters = add("Gather", np.array(["", *self.alphabet], object), tokens)
        label, *others = (add("Gather", characters, np.array(n), axis=1) for n in range(shape[0]))
        for character in others:
            label = add("StringConcat", label, character)
        graph.add_output("label", label, STRING)


def _compute_edit_distances(a: Array, b: Array) -> Array:
    """Return the Levenshtein distance between each row of `a` and of `b`, which are padded."""
    columns, rows = np.arange(b.shape[1] + 1), np.arange(len(b))
    distances = np.tile(columns, (len(b), 1))  # from the prefix of `a` to each prefix of `b`
    for token in a.T[:, :, None]:
        updated = distances + 1
        np.minimum(updated[:, 1:], distances[:, :-1] + (token != b), out=updated[:, 1:])
        updated = np.minimum.accumulate(updated - columns, axis=1) + columns  # insertions
        distances = np.where(token != ctc.BLANK, updated, distances)
    return np.asarray(distances[rows, ctc.count_tokens(b)])
