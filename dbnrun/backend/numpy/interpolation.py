"""Bilinear interpolation of images."""

from collections.abc import Sequence

import numpy as np

from dbnrun.arrays import Array
from dbnrun.backend.numpy.jit import jit_kernel


def interpolate_bilinear(images: Array, coordinates: Array, shape: Sequence[int]) -> Array:
    (height, width), channels = shape[:2], []
    for channel in images.reshape(len(images), height * width, -1).transpose(2, 0, 1):
        channels.append(out := np.empty(channel.shape, np.float32))
        _interpolate(np.ascontiguousarray(channel, np.float32), coordinates, height, width, out)
    return np.dstack(channels).reshape(len(images), -1) if channels[1:] else out


@jit_kernel
def _interpolate(images: Array, coordinates: Array, height: int, width: int, out: Array) -> None:
    zero, max_y, max_x = np.float32(0), np.float32(height - 1), np.float32(width - 1)
    stride, one = np.uint32(width), np.uint32(1)  # unsigned indices skip the wraparound check
    for i in range(len(images)):
        image, ys, xs, result = images[i], coordinates[i, 0], coordinates[i, 1], out[i]
        for pixel in range(len(result)):
            y, x = min(max(ys[pixel], zero), max_y), min(max(xs[pixel], zero), max_x)
            y0, x0 = np.floor(y), np.floor(x)
            top = np.uint32(y0) * stride + np.uint32(x0)
            bottom = top + (stride if y0 < max_y else np.uint32(0))
            right = one if x0 < max_x else np.uint32(0)
            upper = image[top] + (x - x0) * (image[top + right] - image[top])
            lower = image[bottom] + (x - x0) * (image[bottom + right] - image[bottom])
            result[pixel] = upper + (y - y0) * (lower - upper)
