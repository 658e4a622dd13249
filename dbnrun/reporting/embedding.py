"""The scatter plot of a two-dimensional latent code."""

from pathlib import Path

import numpy as np

from dbnrun.arrays import Array
from dbnrun.data.labels import parse_numeric_labels
from dbnrun.reporting.panels import create_panels, format_label
from dbnrun.tasks import Classification

_MAX_COLOURS = 10


def plot_embedding(path: Path, codes: Array, labels: Array, are_numbers: bool) -> None:
    """Plot `codes` (n, 2), coloured by numeric `labels` or by the most frequent classes."""
    labels = labels if len(labels) else np.full(len(codes), "")
    size = min(30, max(4, 30_000 / len(codes)))
    with create_panels(path, 1, (7.2, 5.8), (0.8, 0.55, 1.6, 0.3)) as (axes,):
        names, counts = np.unique(labels[labels != ""], return_counts=True)
        plotted = names if are_numbers else names[np.argsort(-counts, kind="stable")[:_MAX_COLOURS]]
        is_plotted = np.isin(labels, plotted)
        (x, y), (other_x, other_y) = codes[is_plotted].T, codes[~is_plotted].T
        axes.scatter(other_x, other_y, size, "0.7" if len(plotted) else "C0", linewidths=0)
        if are_numbers:
            points = axes.scatter(
                x, y, size, parse_numeric_labels(labels[is_plotted]), linewidths=0
            )
            axes.figure.colorbar(points, axes.inset_axes((1.04, 0, 0.04, 1)), label="label")
        elif len(plotted):
            task = Classification.fit(plotted)
            colours = [f"C{number}" for number in task.encode_labels(labels[is_plotted])]
            axes.scatter(x, y, size, colours, linewidths=0)
            keys = [axes.scatter([], [], 30, f"C{number}") for number in range(task.output_count)]
            titles = [f" {format_label(name, 18)}" for name in task.names]
            axes.legend(keys, titles, loc="center left", bbox_to_anchor=(1, 0.5))
        axes.set(xlabel="code unit 1", ylabel="code unit 2")
