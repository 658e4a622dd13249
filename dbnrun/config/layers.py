"""The setting `layers`, and the shapes that it gives on inputs of one size."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag, field_validator

from dbnrun.backend.geometry import Geometry
from dbnrun.config.stages import Count, Section
from dbnrun.errors import ConfigError

MAX_WEIGHTS = 200_000_000
MAX_MAP_SIZE = 20_000_000  # the values of one convolutional layer, for one image
_FRAME_WIDTH = 5  # the columns that the first layer over a sequence's frames sees

PoolSize = Annotated[int, Field(ge=1, le=16)]


class ConvolutionSettings(Section):
    """A convolution with `conv` filters, max pooling and batch normalisation."""

    conv: Annotated[int, Field(ge=1, le=4096)]
    kernel: Annotated[int, Field(ge=1, le=31)] = 3
    pool: PoolSize | Annotated[list[PoolSize], Field(min_length=2, max_length=2)] = 2

    @field_validator("kernel")
    @classmethod
    def _validate_kernel(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError(f"must be odd, got {size}")
        return size

    def __str__(self) -> str:
        return f"{self.conv} filters of {self.kernel}×{self.kernel}"


LayerSettings = Annotated[
    Annotated[Count, Tag("int")] | Annotated[ConvolutionSettings, Tag("ConvolutionSettings")],
    Discriminator(lambda x: "ConvolutionSettings" if isinstance(x, dict | Section) else "int"),
]

LayerShape = int | Geometry
"""A dense layer's number of units, or a convolution's geometry."""


def count_convolutions(layers: Sequence[LayerSettings]) -> int:
    return sum(isinstance(layer, ConvolutionSettings) for layer in layers)


def extend_layers(
    lower: Sequence[LayerSettings], preset: Sequence[LayerSettings]
) -> list[LayerSettings]:
    """Return the `lower` layers, and those of `preset` that can follow them."""
    if not count_convolutions(preset):
        return [*lower, *preset[len(lower) :]]
    is_complete = count_convolutions(lower) < len(lower)  # it ends in a dense layer
    return [*lower, *([] if is_complete else preset[min(len(lower), count_convolutions(preset)) :])]


def dump_layers(layers: Sequence[LayerSettings]) -> list[Any]:
    """Return `layers` as a config or `run.json` holds them."""
    return [layer if isinstance(layer, int) else layer.model_dump() for layer in layers]


def describe_shape(shape: LayerShape) -> LayerSettings:
    """Return the setting that gives `shape`."""
    if isinstance(shape, int):
        return shape
    height, width = shape.pool_height, shape.pool_width
    pool = height if height == width else [height, width]
    return ConvolutionSettings(conv=shape.filter_count, kernel=shape.kernel_height, pool=pool)


def get_output_count(shape: LayerShape) -> int:
    return shape if isinstance(shape, int) else shape.output_count


def compute_shapes(
    layers: Sequence[LayerSettings], image_shape: Sequence[int], has_frames: bool = False
) -> list[LayerShape]:
    """Return the shape of each of `layers` on images of height, width and channels `image_shape`.

    With `has_frames`, the output is a sequence, with one frame for each remaining column. A number
    is then a convolution over the whole height, which has that many units in each frame.
    """
    (height, width, channels), shapes = image_shape, list[LayerShape]()
    for index, layer in enumerate(layers):
        if isinstance(layer, ConvolutionSettings):
            kernel, pad = (layer.kernel,) * 2, (layer.kernel // 2,) * 2
            pool = layer.pool if isinstance(layer.pool, list) else [layer.pool] * 2
            geometry = Geometry(height, width, channels, layer.conv, *kernel, *pad, *pool)
        elif has_frames:
            span = _FRAME_WIDTH if index == count_convolutions(layers) else 1
            geometry = Geometry(height, width, channels, layer, height, span, 0, span // 2)
        else:
            shapes.append(layer)
            continue
        shapes.append(geometry)
        height, width, channels = geometry.output_shape
    return shapes


def count_multiply_adds(input_count: int, shapes: Sequence[LayerShape]) -> int:
    """Return the cost of the forward pass through layers of these `shapes`, for one row."""
    sizes = [input_count, *map(get_output_count, shapes)]
    return sum(
        size * shape if isinstance(shape, int) else shape.multiply_add_count
        for size, shape in zip(sizes, shapes, strict=False)
    )


def check_network_size(input_count: int, shapes: Sequence[LayerShape]) -> None:
    """Raise `ConfigError` if layers of these `shapes` exceed `MAX_WEIGHTS` or `MAX_MAP_SIZE`."""
    weight_count = 0
    for shape in shapes:
        if isinstance(shape, Geometry) and (size := math.prod(shape.map_shape)) > MAX_MAP_SIZE:
            raise ConfigError(f"layers: {size:,} units in one layer; the limit is {MAX_MAP_SIZE:,}")
        matrix_shape = (input_count, shape) if isinstance(shape, int) else shape.weight_shape
        weight_count += math.prod(matrix_shape)
        input_count = get_output_count(shape)
    if weight_count > MAX_WEIGHTS:
        raise ConfigError(f"layers: {weight_count:,} weights; the limit is {MAX_WEIGHTS:,}")
