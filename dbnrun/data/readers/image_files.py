"""Decoding one image file."""

import os
import struct
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

from dbnrun.errors import DataError

MAX_PIXELS = 80_000_000
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_ORIENTATION_KEYS = ("exif", "xmp", "Raw profile type exif")
_TRANSPOSITIONS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_METADATA_ERRORS = (SyntaxError, ValueError, TypeError, LookupError, struct.error)
IS_MULTI_FRAME = "is_multi_frame"  # a key of the `info` of an image from `open_image`
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0


class UnreadableError(DataError):
    """One image file is empty or corrupt."""


def open_image(file: str, grey: bool) -> Image.Image:
    """Return the upright image in mode L or RGB or, above 8 bits, in its own mode I or F."""
    too_large = f"{file}: has more pixels than the limit of {MAX_PIXELS:,}"
    if not os.path.isfile(file):
        raise UnreadableError(f"{file}: is not a regular file")
    try:
        # Given a name, Pillow would memory-map a TIFF, and then misread a rotated one.
        with open(file, "rb") as stream, Image.open(stream, formats=FORMATS) as image:
            if image.width * image.height <= MAX_PIXELS:
                is_multi_frame = image.format != "MPO" and getattr(image, "is_animated", False)
                image.load()
                result = (
                    _fix_polarity(image)
                    if is_high_bit_depth(image)
                    else _remove_transparency(image, grey)
                )
                if (transposition := _get_transposition(image)) is not None:
                    result = result.transpose(transposition)
                result.info[IS_MULTI_FRAME] = is_multi_frame
                return result
    except Image.DecompressionBombError as error:
        raise DataError(too_large) from error
    except (OSError, EOFError, *_METADATA_ERRORS) as error:
        reason = getattr(error, "strerror", None) or "empty, truncated or not an image"
        if file.lower().endswith((".heic", ".heif")):
            reason = "HEIC cannot be read; convert it to JPEG or PNG"
        raise UnreadableError(f"{file}: {reason}") from error
    raise DataError(too_large)


def _get_transposition(image: Image.Image) -> Image.Transpose | None:
    """Read the EXIF orientation. `ImageOps.exif_transpose` fails on any other mistyped tag."""
    if not image.info.keys().isdisjoint(_ORIENTATION_KEYS):
        with suppress(*_METADATA_ERRORS):
            return _TRANSPOSITIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def has_image_header(file: str) -> bool:
    """Return True if the content of `file` starts as one of FORMATS does."""
    with suppress(OSError, Image.DecompressionBombError, *_METADATA_ERRORS):
        if os.path.isfile(file):
            Image.open(file, formats=FORMATS).close()
            return True
    return False


def is_high_bit_depth(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _fix_polarity(image: Image.Image) -> Image.Image:
    """Pillow inverts WhiteIsZero images of 8 bits, but not those of 16."""
    is_negative = getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    if is_negative and image.mode.startswith("I;16"):
        return Image.fromarray(65535 - np.asarray(image).astype(np.int32))
    return image


def _remove_transparency(image: Image.Image, grey: bool) -> Image.Image:
    """Composite `image` on white, or on black if all its visible pixels are light."""
    image = image.convert("RGB") if image.mode == "LAB" else image
    mode = "L" if grey or image.mode in ("1", "L", "LA") else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    visible_pixels = np.asarray(image.convert("L"))[np.asarray(alpha) > 0]
    background = Image.new(
        mode,
        image.size,
        "black" if visible_pixels.size and visible_pixels.min() >= 128 else "white",
    )
    return Image.composite(image.convert(mode), background, alpha)


def get_white_level(image: Image.Image) -> int:
    """Return the conventional maximum of a high-bit-depth `image`."""
    return 65535 if image.mode != "F" else 1 if np.asarray(image).max() <= 1 else 255


def to_eight_bits(image: Image.Image) -> Image.Image:
    """Convert a high-bit-depth `image` to 8 bits."""
    values = np.asarray(image) * (255 / get_white_level(image))
    return Image.fromarray(np.clip(values, 0, 255).round().astype(np.uint8))
