"""The shapes of a convolution, which its ops and layers share."""

import math
from typing import NamedTuple


class Geometry(NamedTuple):
    """A convolution with stride 1 and zero padding, followed by non-overlapping max pooling.

    An image or feature map is one flat row, in the order height, width, channels. The weights are
    a matrix, shape (kernel_height·kernel_width·channels, filter_count).
    """

    height: int
    width: int
    channels: int
    filter_count: int
    kernel_height: int
    kernel_width: int
    pad_height: int  # on each side
    pad_width: int
    pool_height: int = 1
    pool_width: int = 1

    @property
    def input_count(self) -> int:
        return self.height * self.width * self.channels

    @property
    def weight_shape(self) -> tuple[int, int]:
        return self.kernel_height * self.kernel_width * self.channels, self.filter_count

    @property
    def map_shape(self) -> tuple[int, int, int]:
        """The height, width and channels before pooling."""
        height = self.height + 2 * self.pad_height - self.kernel_height + 1
        return height, self.width + 2 * self.pad_width - self.kernel_width + 1, self.filter_count

    @property
    def position_count(self) -> int:
        """The number of positions at which each filter is applied."""
        return math.prod(self.map_shape[:2])

    @property
    def output_shape(self) -> tuple[int, int, int]:
        """The height, width and channels after pooling. A window may overhang the border."""
        height, width, channels = self.map_shape
        return -(-height // self.pool_height), -(-width // self.pool_width), channels

    @property
    def output_count(self) -> int:
        return math.prod(self.output_shape)

    @property
    def multiply_add_count(self) -> int:
        """The cost of the forward pass for one image."""
        return self.position_count * math.prod(self.weight_shape)

    def without_pooling(self) -> "Geometry":
        return self._replace(pool_height=1, pool_width=1)
