"""Figures of a model of the data: its samples beside the data, and its couplings."""

from pathlib import Path

import numpy as np

from dbnrun.arrays import Array
from dbnrun.inference.diagnostics import Diagnosis
from dbnrun.reporting.panels import create_panels

_MAX_POINTS = 20_000
_MIN_SEPARATION = 5  # sites, since neighbours in a sequence are always in contact


def plot_projections(path: Path, diagnosis: Diagnosis) -> None:
    """Plot the samples over the data, on principal components 1 and 2, and on 3 and 4."""
    data, samples = (np.pad(x, [(0, 0), (0, 4 - x.shape[1])]) for x in diagnosis.projections)
    with create_panels(path, 2, (4.8, 4.4)) as panels:
        for axes, first in zip(panels, (0, 2), strict=True):
            axes.plot(*data[:, first : first + 2].T, ".", color="0.65", ms=7, mew=0, label="data")
            axes.plot(
                *samples[:, first : first + 2].T, "C3.", ms=3, mew=0, alpha=0.5, label="samples"
            )
            axes.set(xlabel=f"component {first + 1}", ylabel=f"component {first + 2}")
        panels[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, markerscale=2)


def plot_covariances(path: Path, diagnosis: Diagnosis) -> None:
    data, samples = (x[:: 1 + len(x) // _MAX_POINTS] for x in diagnosis.covariances)
    with create_panels(path, 1, (4.8, 4.6)) as (axes,):
        low, high = (
            min(data.min(initial=0), samples.min(initial=0)),
            max(data.max(initial=0), samples.max(initial=0)),
        )
        axes.plot([low, high], [low, high], color="grey", ls=":", label="equal")
        axes.legend(loc="upper left")
        axes.plot(data, samples, ".", alpha=min(0.8, 40 / (1 + len(data)) ** 0.5), ms=4, mew=0)
        axes.set(xlabel="covariance in the data", ylabel="covariance in the samples")
        axes.set_title(f"r = {diagnosis.scores['covariance_r']:.3f}", y=1)


def plot_couplings(path: Path, scores: Array, is_sequence: bool) -> None:
    """Plot all `scores` above the diagonal, and as many strong pairs as columns below it."""
    size = len(scores)
    i, j = np.triu_indices(size, _MIN_SEPARATION if is_sequence else 1)
    strongest = np.argsort(-scores[i, j], kind="stable")[:size]
    limit = np.quantile(scores[i, j], 0.995) if len(i) else scores.max()
    name, edges = "site" if is_sequence else "column", (0.5, size + 0.5, size + 0.5, 0.5)
    with create_panels(path, 1, (7.0, 6.2), (0.7, 0.55, 1.1, 0.4)) as (axes,):
        image = axes.imshow(np.triu(scores), "Blues", vmin=0, vmax=max(limit, 1e-9), extent=edges)
        strengths = scores[i, j][strongest].clip(0) / max(scores[i, j].max(initial=0), 1e-9)
        areas = max(2, min(10, 380 / size)) ** 2 * strengths
        axes.scatter(i[strongest] + 1, j[strongest] + 1, areas, "C3", marker="s", linewidths=0)
        axes.locator_params(integer=True)
        axes.figure.colorbar(image, axes.inset_axes((1.03, 0, 0.04, 1)), label="coupling")
        axes.set(xlabel=name, ylabel=name)
        apart = f" at least {_MIN_SEPARATION} sites apart" * is_sequence
        axes.set_title(f"In red, the {len(strongest):,} strongest pairs{apart}, by area", y=1)
