"""Images as flat rows: their brightness and their background."""

import numpy as np

from dbnrun.arrays import Array, iter_chunks
from dbnrun.data.schema import Schema

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MIN_UNIFORM_FRACTION = 0.7  # of a border's pixels lie within
_BORDER_TOLERANCE = 0.15  # of the range from their median, in a uniform border


def to_grey(rgb: Array) -> Array:
    grey = [rows.reshape(len(rows), -1, 3) @ _LUMA for rows in iter_chunks(rgb)]
    is_integer = rgb.dtype.kind in "iu"
    return np.concatenate([g.round().astype(rgb.dtype) if is_integer else g for g in grey])


def _measure_borders(x: Array, schema: Schema) -> tuple[Array, Array]:
    """Return the level of each image's border, from 0 for black to 1, and whether it is uniform."""
    is_border = np.ones(schema.shape, bool)
    is_border[1:-1, 1:-1] = False
    levels, is_uniform = [], []
    for rows in iter_chunks(x):
        border = np.sort(rows[:, is_border.ravel()] / np.float32(schema.white_level), axis=1)
        levels.append(border[:, border.shape[1] // 2])
        is_uniform.append(
            (np.abs(border - levels[-1][:, None]) < _BORDER_TOLERANCE).mean(axis=1)
            >= _MIN_UNIFORM_FRACTION
        )
    return np.concatenate(levels), np.concatenate(is_uniform)


def find_background(x: Array, schema: Schema) -> str:
    """Return `dark` or `light` if all images share such a background, and otherwise ""."""
    if not schema.display_shape or not schema.white_level or schema.is_high_bit_depth:
        return ""
    levels, is_uniform = _measure_borders(x[:: -(-len(x) // 10_000)], schema)
    for name, distance in (("dark", levels), ("light", 1 - levels)):
        if (is_uniform & (distance < 0.3)).mean() >= 0.95 and not (
            is_uniform & (distance > 0.5)
        ).any():
            return name
    return ""


def normalize_polarity(x: Array, reference: Schema) -> int:
    """Invert in place the images with the opposite background, and return their count."""
    if not reference.background:
        return 0
    levels, is_uniform = _measure_borders(x, reference)
    is_inverted = is_uniform & (levels > 0.6 if reference.background == "dark" else levels < 0.4)
    x[is_inverted] = x.dtype.type(reference.white_level) - x[is_inverted]
    return int(is_inverted.sum())
