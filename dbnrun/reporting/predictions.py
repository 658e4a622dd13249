"""Figures of a model's predictions. `split_name` is the split that they show."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from dbnrun.arrays import Array
from dbnrun.reporting.panels import create_panels, format_label

_MAX_CLASSES, _MAX_POINTS, _MAX_BARS = 100, 5000, 20


def plot_calibration(
    path: Path, split_name: str, class_name: str, predicted: Array, observed: Array, counts: Array
) -> None:
    """Plot a reliability diagram, for `class_name` or else for the predicted class."""
    subject = f"'{format_label(class_name, 24)}'" if class_name else "the predicted class"
    with create_panels(path, 1, (4.8, 4.6)) as (axes,):
        axes.plot([0, 1], [0, 1], color="grey", ls=":", label="calibrated")
        margins = 2 * np.sqrt(predicted * (1 - predicted) / counts)
        axes.errorbar(
            predicted, observed, margins, fmt="o", capsize=3, label="model, ± 2 standard errors"
        )
        axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), ylabel="observed frequency")
        axes.set_xlabel(f"predicted probability of {subject}")
        axes.set_title(f"{split_name} examples", y=1)
        axes.legend(loc="lower right")


def plot_regression(
    path: Path, split_name: str, targets: Array, predicted: Array, is_logarithmic: bool
) -> None:
    step, scale = -(-len(targets) // _MAX_POINTS), "log" if is_logarithmic else "linear"
    targets, predicted = targets[::step], predicted[::step]
    with create_panels(path, 1, (5.2, 4.8), (1.0, 0.55, 0.3, 0.4)) as (axes,):
        axes.plot(*[[targets.min(), targets.max()]] * 2, color="grey", ls=":")
        axes.plot(targets, predicted, ".", alpha=min(0.8, 15 / len(targets) ** 0.5), mew=0)
        axes.set(xlabel="true", ylabel="predicted", xscale=scale, yscale=scale)
        axes.set_title(f"{split_name} examples", y=1)


def plot_importances(path: Path, split_name: str, names: Sequence[str], importances: Array) -> None:
    features = np.argsort(importances, kind="stable")[-_MAX_BARS:].tolist()
    labels = [format_label(names[feature], 28) for feature in features]
    margins = (0.4 + 0.08 * max(map(len, labels)), 0.55, 0.3, 0.4)
    with create_panels(path, 1, (6.4, 1.4 + 0.24 * len(features)), margins) as (axes,):
        axes.barh(range(len(features)), importances[features], tick_label=labels)
        axes.set_xlabel("increase in the loss when the column is shuffled")
        axes.set_title(f"{split_name} examples", y=1)


def plot_confusion_matrix(
    path: Path, split_name: str, classes: Sequence[str], y: Array, predicted: Array
) -> None:
    size = min(len(classes), _MAX_CLASSES)
    mask = (y < size) & (predicted < size)
    counts = np.bincount(y[mask] * size + predicted[mask], minlength=size**2).reshape(size, -1)
    labels = [format_label(name, 12) for name in classes[:size]]
    margin = 0.6 + 0.08 * (max_length := max(map(len, labels)))
    with create_panels(path, 1, (6.4, 6.4), (margin, margin, 0.3, 0.4)) as (axes,):
        fractions = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
        axes.imshow(np.sqrt(fractions), cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
        axes.set(xlabel="predicted", ylabel="true")
        axes.set_title(f"{split_name} examples", y=1)
        if size <= 40:
            axes.set_xticks(range(size), labels, rotation=90 if max_length > 2 else 0)
            axes.set_yticks(range(size), labels)
            for row, column in np.argwhere(counts):
                colour = "white" if fractions[row, column] > 0.35 else "black"
                text, font_size = str(counts[row, column]), 9 if size <= 12 else 6
                axes.text(column, row, text, ha="center", va="center", color=colour, size=font_size)


PLOTS: dict[str, Callable[..., None]] = {
    "confusion": plot_confusion_matrix,
    "calibration": plot_calibration,
    "predicted": plot_regression,
}
"""By the figure names that tasks use."""
