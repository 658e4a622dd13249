"""Reading image files at one size, colour mode and bit depth."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from dbnrun.arrays import Array
from dbnrun.data.dataset import Dataset, ReadOptions, RowLocations, check_size
from dbnrun.data.pixels import normalize_polarity, to_grey
from dbnrun.data.readers.image_encoder import ImageEncoder, get_encoder
from dbnrun.data.readers.image_files import (
    IS_MULTI_FRAME,
    UnreadableError,
    get_white_level,
    is_high_bit_depth,
    open_image,
    to_eight_bits,
)
from dbnrun.data.schema import Schema
from dbnrun.errors import DataError

DEFAULT_PIXEL_COUNT = 64 * 64  # larger pictures are shrunk to about this, unless a shape is given
TEXT_HEIGHT, _MAX_TEXT_WIDTH = 48, 1024  # a line of text is shrunk to this height instead
_SAMPLE_SIZE = 200
_MAX_STRETCH = 1.25  # of the aspect ratio, beyond which a note says so
_MIN_COLOUR_FRACTION = 0.01  # of the images; fewer are converted to grey
_MIN_CHANNEL_DIFFERENCE = 8  # a difference between channels that compression alone does not make


def read_files(
    source: str, files: Sequence[str], options: ReadOptions, skip: bool = False
) -> Dataset:
    """Read the image `files`. With `skip`, unreadable ones are reported and skipped."""
    if encoder := get_encoder(options):
        return _encode_files(source, files, encoder, options.reference_schema, skip)
    reference = options.reference_schema
    is_grey_text = options.contains_text and not options.image_shape
    grey = reference.channel_count == 1 if reference else options.grey or is_grey_text
    with warnings.catch_warnings(action="ignore"):  # Pillow warns of malformed metadata
        schema = (
            _validate_reference(source, reference) if reference else _infer_schema(files, options)
        )
        height, width = schema.shape[:2]
        check_size(
            source, len(files) * schema.feature_count * (4 if schema.is_high_bit_depth else 1)
        )
        buffers, resized, stretched, reader = [], 0, 0, _ImageIterator(source, files, skip)
        for image in reader.iter_images(grey or schema.is_high_bit_depth):
            image = _convert_depth(image, schema)
            if image.size != (width, height):
                stretch = image.width * height / (image.height * width)
                stretched += max(stretch, 1 / stretch) > _MAX_STRETCH
                image = image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3)
                resized += 1
            buffers.append(image.tobytes())
    notes = [f"{source}: resized {resized:,} image(s) to {width}×{height}"] if resized else []
    if stretched:
        notes[0] += f", which distorts {stretched:,} that have other proportions"
    if not reference and not schema.is_high_bit_depth:
        coloured = sum(_is_coloured(buffer, height * width) for buffer in buffers)
        if coloured >= _MIN_COLOUR_FRACTION * len(buffers):
            schema = replace(schema, shape=(height, width, 3))
        elif coloured:
            notes.append(
                f"{source}: read {coloured:,} colour image(s) as grey, like the other images"
            )
    x = _stack_buffers(buffers, schema)
    if reference and (inverted_count := normalize_polarity(x, reference)):
        notes.append(
            f"{source}: inverted {inverted_count:,} negative image(s), as the training images "
            f"have a {reference.background} background"
        )
    return reader.create_dataset(x, schema).with_notes(*notes)


def _encode_files(
    source: str, files: Sequence[str], encoder: ImageEncoder, reference: Schema | None, skip: bool
) -> Dataset:
    reader = _ImageIterator(source, files, skip)
    with warnings.catch_warnings(action="ignore"):
        images = (_convert_depth(image, Schema(())) for image in reader.iter_images(grey=False))
        x = np.array(encoder.encode(images))
    return reader.create_dataset(x, encoder.create_schema(x.shape[1], reference))


class _ImageIterator:
    """Opens `files` in turn, and records which were read. With `skip`, any may be unreadable."""

    def __init__(self, source: str, files: Sequence[str], skip: bool) -> None:
        self._source, self._files, self._skip = source, files, skip
        self._kept, self._skipped, self._multi_frame = list[str](), list[str](), list[str]()

    def iter_images(self, grey: bool) -> Iterator[Image.Image]:
        for file in self._files:
            try:
                image = open_image(file, grey)
            except UnreadableError as error:
                if not self._skip:
                    raise
                self._skipped.append(str(error))
                continue
            if image.info[IS_MULTI_FRAME]:
                self._multi_frame.append(file)
            self._kept.append(file)
            yield image
        if not self._kept:
            raise DataError(
                f"{self._source}: no image can be read, starting with {self._skipped[0]}"
            )

    def create_dataset(self, x: Array, schema: Schema) -> Dataset:
        """Return the data set of the images that were read, whose rows are `x`."""
        source, skipped, multi_frame, notes = self._source, self._skipped, self._multi_frame, []
        if skipped:
            notes.append(
                f"{source}: skipped {len(skipped):,} unreadable image(s), first {skipped[0]}"
            )
        if multi_frame:
            notes.append(
                f"{source}: read only the first page or frame of {len(multi_frame):,} file(s) that "
                f"have several, first {multi_frame[0]}"
            )
        locations = RowLocations([(source, len(x))])
        return Dataset(source, x, schema, locations, files=self._kept, skipped=skipped, notes=notes)


def _validate_reference(source: str, reference: Schema) -> Schema:
    if not reference.display_shape:
        raise DataError(
            f"{source}: contains images, but the training data has rows of "
            f"{reference.feature_count} features; if those are pixels, train with data.image_shape"
        )
    if not reference.white_level and not reference.is_high_bit_depth:
        raise DataError(
            f"{source}: contains images, but the training values were not unscaled grey levels; "
            "prepare the images in the same way, and pass them as an array"
        )
    return reference


def _infer_schema(files: Sequence[str], options: ReadOptions) -> Schema:
    """Return the most frequent size and bit depth in a sample of `files`."""
    sizes: Counter[tuple[int, int]] = Counter()
    white_levels = []
    for file in files[:: -(-len(files) // _SAMPLE_SIZE)]:
        with suppress(UnreadableError):
            image = open_image(file, grey=True)
            sizes[image.size] += 1
            if is_high_bit_depth(image):
                white_levels.append(get_white_level(image))
    width, height = max(sizes, key=lambda size: (sizes[size], size), default=(32, 32))
    scale = min(1.0, (DEFAULT_PIXEL_COUNT / (width * height)) ** 0.5)
    if options.contains_text:
        scale = min(1.0, TEXT_HEIGHT / height, _MAX_TEXT_WIDTH / width)
    shape = options.image_shape or (max(1, round(height * scale)), max(1, round(width * scale)))
    is_high_depth = 2 * len(white_levels) > sizes.total() and not options.eight_bit
    return Schema(
        shape,
        white_level=max(white_levels) if is_high_depth else 255,
        is_high_bit_depth=is_high_depth,
    )


def _convert_depth(image: Image.Image, schema: Schema) -> Image.Image:
    if not schema.is_high_bit_depth:
        return to_eight_bits(image) if is_high_bit_depth(image) else image
    values = np.asarray(image, np.float32)
    return Image.fromarray(
        values if is_high_bit_depth(image) else values * np.float32(schema.white_level / 255)
    )


def _is_coloured(buffer: bytes, pixel_count: int) -> bool:
    if len(buffer) == pixel_count or buffer[0::3] == buffer[1::3] == buffer[2::3]:
        return False
    red, green, blue = np.frombuffer(buffer, np.uint8).reshape(-1, 3).T.astype(np.int16)
    return bool(
        max(np.abs(red - green).max(), np.abs(green - blue).max()) > _MIN_CHANNEL_DIFFERENCE
    )


def _stack_buffers(buffers: list[bytes], schema: Schema) -> Array:
    """Move `buffers` into one row each, grey or RGB according to `schema`."""
    x = np.empty(
        (len(buffers), schema.feature_count), np.float32 if schema.is_high_bit_depth else np.uint8
    )
    for row in x[::-1]:  # freeing the newest buffers first returns their memory
        values = np.frombuffer(buffers.pop(), x.dtype)
        if len(values) == len(row):
            row[:] = values
        else:
            row[:] = values.repeat(3) if len(values) < len(row) else to_grey(values[None])[0]
    if schema.is_high_bit_depth or schema.white_level == 255:
        return x
    return x * np.float32(schema.white_level) / np.float32(255)
