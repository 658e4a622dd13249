"""Learning curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from dbnrun.arrays import Array
from dbnrun.config.stage_names import FINETUNE
from dbnrun.reporting.panels import create_panels, format_label
from dbnrun.training.early_stopping import EpochRecord

Curves = Mapping[str, Sequence[EpochRecord]]


def _label_axes(axes: Axes, title: str, label: str) -> None:
    axes.set(xlabel="epoch", ylabel=label)
    axes.set_title(title, y=1)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def _plot_values(axes: Axes, values: Sequence[float | None] | Array, **style: Any) -> None:
    """Plot the `values` that are not None, by epoch."""
    y = np.array(values, float)
    known = np.flatnonzero(~np.isnan(y))
    axes.plot(known + 1, y[known], marker="." if len(known) < max(10, len(y)) else None, **style)


def _share_y(panels: Sequence[Axes]) -> None:
    """Otherwise a flat curve fills its panel, and seems to fall."""
    for axes in panels[1:]:
        axes.sharey(panels[0])


def _plot_losses(axes: Axes, title: str, epochs: Sequence[EpochRecord], label: str) -> None:
    _plot_values(axes, [epoch.train_loss for epoch in epochs], label="training")
    if epochs and epochs[0].validation_loss is not None:
        _plot_values(axes, [epoch.validation_loss for epoch in epochs], label="validation")
    _label_axes(axes, title, label)
    axes.ticklabel_format(axis="y", useOffset=False)


def plot_learning_curves(
    path: Path, stages: Curves, kept_epochs: Mapping[str, int] | None = None, metric_name: str = ""
) -> None:
    """Plot each stage's loss, and its log-likelihood or validation score if it has one."""
    contents = [
        (name, field)
        for name, records in stages.items()
        for field in ("errors", _get_score_field(records))
        if field
    ]
    with create_panels(path, len(contents)) as panels:
        for axes, (name, field) in zip(panels, contents, strict=True):
            epochs = stages[name]
            if field == "errors":
                _plot_losses(
                    axes, name, epochs, "error" if name == FINETUNE else "reconstruction error"
                )
            else:
                split_name = "training" if epochs[0].validation_loss is None else "validation"
                _plot_values(
                    axes, [getattr(epoch, field) for epoch in epochs], color="C1", label=split_name
                )
                label = metric_name if name == FINETUNE else "log-likelihood"
                _label_axes(axes, name, label)
            if (
                kept_epochs
                and name in kept_epochs
                and (name == FINETUNE or _get_score_field(epochs))
            ):
                axes.axvline(kept_epochs[name], color="grey", ls=":", label="kept epoch")
            axes.legend()


def _get_score_field(epochs: Sequence[EpochRecord]) -> str | None:
    names = ("validation_score", "log_likelihood")
    return next((name for name in names if epochs and getattr(epochs[0], name) is not None), None)


def plot_compared_curves(path: Path, runs: Curves) -> None:
    """Plot the fine-tuning losses of several classifiers side by side."""
    with create_panels(path, len(runs)) as panels:
        _share_y(panels)
        for axes, (title, epochs) in zip(panels, runs.items(), strict=True):
            _plot_losses(axes, title, epochs, "cross-entropy")
            axes.legend()


def plot_overlaid_curves(
    path: Path,
    groups: Mapping[str, Sequence[Sequence[EpochRecord]]],
    labels: Mapping[str, str],
    final_scores: tuple[str, Mapping[str, Sequence[float]]] | None = None,
) -> None:
    """Plot every run of the `groups`, in one colour for each group of seeds.

    Parameters
    ----------
    labels : the axis label of each field of `EpochRecord` that gets a panel.
    final_scores : for a further panel, a label and each group's values.
    """
    legend_height = 0.2 * len(groups) + 0.1
    margins = (0.9, 0.55 + legend_height, 0.2, 0.2)
    with create_panels(
        path, len(labels) + bool(final_scores), (5.2, 3.8 + legend_height), margins
    ) as panels:
        for axes, (field, label) in zip(panels, labels.items(), strict=False):
            for number, (name, runs) in enumerate(groups.items()):
                for index, epochs in enumerate(runs):
                    values = [getattr(epoch, field) for epoch in epochs]
                    key = None if index else f" {format_label(name, 110)}"
                    _plot_values(axes, values, color=f"C{number}", label=key, alpha=0.7, lw=1.2)
            _label_axes(axes, "", label)
        if final_scores:
            for number, scores in enumerate(map(final_scores[1].__getitem__, groups)):
                panels[-1].plot([number] * len(scores), scores, "o", color=f"C{number}", alpha=0.7)
            panels[-1].set(xticks=[], xlim=(-0.5, len(groups) - 0.5), ylabel=final_scores[0])
        panels[0].legend(loc="upper left", bbox_to_anchor=(0, -0.15), fontsize=8)


def plot_weight_change(path: Path, stages: Curves) -> None:
    """Plot the mean absolute change of each layer's weights in each epoch."""
    with create_panels(path, len(stages), (5.6, 3.6), (0.9, 0.55, 1.4, 0.4)) as panels:
        for axes, (title, epochs) in zip(panels, stages.items(), strict=True):
            layers = np.array([epoch.weight_change for epoch in epochs]).T
            with np.errstate(divide="ignore"):
                log_changes = np.log10(layers)
            for number, changes in enumerate(log_changes, 1):
                _plot_values(
                    axes,
                    changes,
                    label="output" if 1 < number == len(layers) else f"layer {number}",
                )
            _label_axes(axes, title, "log₁₀ of the mean weight change")
            if len(layers) > 1:
                axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), reverse=True)
