"""PNG grids of small images."""

from pathlib import Path

import numpy as np
from PIL import Image

from dbnrun.arrays import Array
from dbnrun.io import files

_TARGET_WIDTH = 900  # tiles are enlarged by an integer factor, toward this many pixels across
_BORDER_LEVEL = 110
_MAX_FEATURES = 256

Limits = tuple[float, float] | None


def save_rows_as_images(
    path: Path, rows: Array, shape: tuple[int, ...] | None, column_count: int, limits: Limits = None
) -> None:
    """Save flat `rows` as images of `shape` or, if that is None, as one line of pixels each."""
    if shape:
        save_image_grid(path, rows.reshape(-1, *shape), column_count, limits)
    else:
        strips = rows.reshape(len(rows), -1, rows.shape[-1])[:, :, :_MAX_FEATURES]
        save_image_grid(path, strips, 1 + 60 // rows.shape[-1], limits)


def save_image_grid(path: Path, images: Array, column_count: int, limits: Limits = None) -> None:
    with files.open_atomic(path) as file:
        Image.fromarray(tile_images(images, column_count, limits)).save(file, "PNG")


def tile_images(images: Array, column_count: int, limits: Limits = None) -> Array:
    """Return a uint8 grid of `images`, shape (n, height, width) or (n, height, width, 3).

    `limits` are the values of black and white.
    """
    (low, high), (count, height, width, *rgb) = limits or (images.min(), images.max()), images.shape
    rows = -(-count // column_count)
    tiles = np.full((rows * column_count, height + 1, width + 1, *rgb), _BORDER_LEVEL, np.uint8)
    tiles[:count, 1:, 1:] = np.clip((images - low) / (high - low or 1), 0, 1) * 255
    canvas = tiles.reshape(rows, column_count, height + 1, width + 1, *rgb).swapaxes(1, 2)
    margins = [(0, 1), (0, 1), (0, 0)][: images.ndim - 1]
    canvas = np.pad(
        canvas.reshape(rows * (height + 1), -1, *rgb), margins, constant_values=_BORDER_LEVEL
    )
    zoom = max(1, min(16, _TARGET_WIDTH // canvas.shape[1]))
    return canvas.repeat(zoom, axis=0).repeat(zoom, axis=1)
