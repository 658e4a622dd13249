"""Geometric data augmentation. Each image is a flat row of height × width (× channels) values."""

from functools import cache

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend import ops

_ELASTIC_GRID_SIZE = 5  # an elastic displacement is a sum of 5 × 5 Gaussian basis functions


@cache
def _get_basis(height: int, width: int) -> Array:
    """Return the fields of which any source coordinate is a linear combination: y, x, 1, bumps."""
    y, x = np.indices((height, width)).reshape(2, -1)
    size = _ELASTIC_GRID_SIZE
    grid_y, grid_x = np.indices((size, size)).reshape(2, -1, 1)
    distance = np.hypot(
        grid_y - (y + 0.5) * (size - 1) / height, grid_x - (x + 0.5) * (size - 1) / width
    )
    gaussians = np.exp(-np.square(distance))
    gaussians /= np.linalg.norm(gaussians, axis=0)  # unit variance at every pixel
    return np.array(
        [y - (height - 1) / 2, x - (width - 1) / 2, np.ones(len(x)), *gaussians], np.float32
    )


def warp_images(
    images: Array,
    shape: tuple[int, ...],
    rng: np.random.Generator,
    *,
    shift: float = 0.0,
    rotation: float = 0.0,
    scale: float = 0.0,
    shear: float = 0.0,
    elastic: float = 0.0,
    flip: float = 0.0,
) -> Array:
    """Apply a random affine and elastic transformation to each image. Edge pixels are repeated.

    Parameters
    ----------
    images : shape (n_samples, n_values), where `shape` is that of one image.
    shift, rotation, scale, shear : limits of uniform draws, in pixels, degrees, the logarithm of
        each axis's scale, and pixels per pixel.
    elastic : the standard deviation of a smooth displacement, in pixels.
    flip : the probability of a left-right mirror image.

    Returns
    -------
    float32 images, in the shape of `images`.
    """
    n, (height, width) = len(images), shape[:2]
    limits = np.array([shift, shift, np.radians(rotation), scale, scale, shear])
    dy, dx, angle, log_scale_y, log_scale_x, skew = limits[:, None] * rng.uniform(-1, 1, (6, n))
    cos, sin, scale_y, scale_x = (
        np.cos(angle),
        np.sin(angle),
        np.exp(log_scale_y),
        np.exp(log_scale_x),
    )
    if flip:
        scale_x = np.where(rng.random(n) < flip, -scale_x, scale_x)
    affine = [
        [scale_y * cos, scale_y * sin, (height - 1) / 2 + dy],
        [scale_x * (skew * cos - sin), scale_x * (cos + skew * sin), (width - 1) / 2 + dx],
    ]
    coefficients = np.array(affine, np.float32).transpose(2, 0, 1).reshape(2 * n, 3)
    if elastic:
        noise = rng.standard_normal((2 * n, _ELASTIC_GRID_SIZE**2), np.float32)
        coefficients = np.hstack([coefficients, elastic * noise])
    basis = ops.to_device_of(images, _get_basis(height, width))[: coefficients.shape[1]]
    coordinates = ops.to_device_of(images, coefficients) @ basis
    return ops.interpolate_bilinear(images, coordinates.reshape(n, 2, -1), shape)


def erase_rectangles(
    x: Array, shape: tuple[int, ...], rng: np.random.Generator, fraction: float
) -> Array:
    """Cutout (DeVries and Taylor, 2017): set a random rectangle of each image in `x` to 0.

    Its sides are `fraction` of the image's, and it may overhang the border.
    """
    is_in_rows, is_in_columns = (
        np.abs((np.arange(size) + 0.5) / size - rng.random((len(x), 1))) < fraction / 2
        for size in shape[:2]
    )
    is_kept = ~(is_in_rows[:, :, None] & is_in_columns[:, None])
    mask = is_kept.reshape(len(x), -1).repeat(x.shape[1] // is_kept[0].size, axis=1)
    return ops.get_namespace(x).multiply(x, ops.to_device_of(x, mask))


def draw_random_line(images: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Return `images` with a thin line of ones through the middle third of each."""
    angle = rng.uniform(0, np.pi, len(images))
    offset = rng.uniform(-1, 1, len(images)) * min(shape) / 6
    lines = np.stack([np.cos(angle), np.sin(angle), offset], axis=1).astype(np.float32)
    return np.asarray(np.maximum(images, np.abs(lines @ _get_basis(*shape)[:3]) < 0.6))
