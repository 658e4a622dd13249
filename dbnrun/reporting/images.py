"""Figures of images, and of models of images."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.random import make_rng
from dbnrun.data.preprocessing.decoding import decode_inputs
from dbnrun.data.schema import Schema
from dbnrun.inference.model import Model
from dbnrun.io.image_grid import save_rows_as_images
from dbnrun.models.samplers import GibbsSampler
from dbnrun.reporting.panels import create_panels, format_label

_MAX_FILTERS, _MAX_UNITS = 100, 10
_GIBBS_STEPS = (1, 2, 3, 5, 10, 30, 100)
_TOP_FRACTION = 0.02  # of the images, that activate a unit most
_FIGURE_WIDTH, _TILE_HEIGHT = 8.0, 0.62  # inches
_GAP = 0.12  # between tiles, as a fraction of their height


def get_filters(weights: Array, schema: Schema) -> Array:
    """Return the first layer's `weights` as images from −1 to 1, one for each unit or filter."""
    side = math.isqrt(len(weights) // schema.channel_count)
    is_dense = len(weights) == schema.feature_count
    filters = weights.T[:_MAX_FILTERS] / (np.abs(weights).max(axis=0)[:_MAX_FILTERS, None] + 1e-30)
    return np.reshape(
        filters, (-1, *(schema.shape if is_dense else (side, side, *schema.shape[2:])))
    )


def plot_filters(path: Path, weights: Array, schema: Schema) -> None:
    """Plot the weights into each unit, from black (negative) to white (positive)."""
    filters = get_filters(weights, schema)
    save_rows_as_images(path, filters, filters.shape[1:], 10, (-1, 1))


def plot_image_rows(
    path: Path,
    rows: Mapping[str, Array],
    schema: Schema,
    limits: tuple[float, float],
    titles: Sequence[str] = (),
) -> None:
    """Plot equally many flat images in each of the named `rows`, wrapped to the figure's width.

    `limits` are the values of black and white, and `titles` stand above the columns.
    """
    (height, width), count = schema.shape[:2], len(next(iter(rows.values())))
    low, high = limits
    title_height = 0.3 * max((title.count("\n") + 1 for title in titles), default=0)
    step = width / height + _GAP  # in tile heights, like all coordinates below
    tile_size = min(_TILE_HEIGHT * (1.3 if titles else 1), _FIGURE_WIDTH / step)
    block_count = math.ceil(count / max(1, _FIGURE_WIDTH // (tile_size * step)))
    column_count = math.ceil(count / block_count)
    block_height = title_height + len(rows) * (1 + _GAP) + 2 * _GAP
    left = 0.15 + 0.075 * max(map(len, rows))
    size = (
        left + tile_size * step * column_count + 0.1,
        tile_size * block_height * block_count + 0.2,
    )
    with create_panels(path, 1, size, (left, 0.1, 0.1, 0.1)) as (axes,):
        for block, start in enumerate(range(0, count, column_count)):
            top = block * block_height + title_height
            for column, title in enumerate(titles[start : start + column_count]):
                axes.text(
                    (column + 0.5) * step, top - 0.04, title, ha="center", va="bottom", size=7
                )
            for name, images in rows.items():
                tiles = (images[start : start + column_count] - low) / (high - low or 1)
                tiles = tiles.clip(0, 1).reshape(-1, height, width, schema.channel_count)
                gap = max(1, round(_GAP * height))
                tiles = np.pad(tiles, [(0, 0), (0, 0), (0, gap), (0, 0)], constant_values=1)
                strip = np.hstack(list(tiles)).repeat(3 // schema.channel_count, axis=2)
                extent = 0.0, len(tiles) * step, top + 1, top
                axes.imshow(strip, extent=extent, interpolation="nearest")
                axes.text(-_GAP, top + 0.5, name, ha="right", va="center")
                top += 1 + _GAP
        axes.set(xlim=(0, column_count * step), ylim=(block_count * block_height, 0))
        axes.set_axis_off()


def _get_limits(raw: Array) -> tuple[float, float]:
    return float(raw.min()), float(raw.max())


def plot_contact_sheet(
    path: Path, raw: Array, schema: Schema, captions: Sequence[Sequence[str]]
) -> None:
    """Plot the `raw` images, each under the lines of its caption."""
    length = max(13, 12 * schema.shape[1] // schema.shape[0])
    titles = ["\n".join(format_label(line, length) for line in lines) for lines in captions]
    plot_image_rows(path, {"": raw}, schema, _get_limits(raw), titles)


def plot_reconstructions(
    path: Path, raw: Array, models: Mapping[str, Model], schema: Schema
) -> None:
    """Plot the `raw` examples, and below each its reconstruction by each of the named `models`."""
    rows = {name: model.reconstruct_rows(raw) for name, model in models.items()}
    plot_image_rows(path, {"data": raw, **rows}, schema, _get_limits(raw))


def plot_gibbs_chains(path: Path, raw: Array, model: Model) -> None:
    """Plot E[v | h] along one chain of the first RBM from each of the `raw` rows."""
    encoder, rbm, rng = model.encoder, model.rbms[0], make_rng(0, "figures")
    z, frames = rbm.compute_hidden_preactivation(encoder.transform(raw)), [raw]
    for step in range(1, _GIBBS_STEPS[-1] + 1):
        if step in _GIBBS_STEPS:
            frames.append(
                decode_inputs(encoder, rbm.compute_visible_mean(rbm.hidden.sample(z, rng)))
            )
        z = GibbsSampler().run_chains(rbm, z, rng)[1]
    rows = {f"chain {n}": chain for n, chain in enumerate(np.stack(frames, axis=1), 1)}
    titles = ["data", *(f"step {step}" for step in _GIBBS_STEPS)]
    plot_image_rows(path, rows, encoder.schema, _get_limits(raw), titles)


def plot_unit_responses(path: Path, raw: Array, model: Model) -> None:
    """For units of each hidden layer, plot the mean of the `raw` images that excite them most."""
    rows, top_count = {}, max(1, round(_TOP_FRACTION * len(raw)))
    for layer in range(1, len(model.network.hidden_depths) + 1):
        (features,) = model.iter_features([raw], layer)
        by_variance = np.argsort(-features.var(axis=0), kind="stable")
        units = by_variance[np.arange(_MAX_UNITS) * len(by_variance) // (2 * _MAX_UNITS)]
        top_rows = np.argsort(-features[:, units], axis=0, kind="stable")[:top_count]
        rows[f"layer {layer}"] = raw[top_rows].mean(axis=0)
    plot_image_rows(path, rows, model.encoder.schema, _get_limits(raw))
