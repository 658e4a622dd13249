"""Finding fonts, and drawing their characters as grey images."""

from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dbnrun.arrays import Array
from dbnrun.config.data import GenerateSettings
from dbnrun.errors import DataError, format_suggestion

_NO_SUCH_CHARACTER = "\U0010ffff"  # draws whatever a font shows for characters it lacks


def list_bundled_fonts() -> dict[str, Path]:
    paths = Path(str(files("dbnrun.fonts"))).iterdir()
    return {path.stem: path for path in paths if path.suffix in (".ttf", ".otf")}


def find_font(name: str) -> Path:
    """Return the bundled font `name`, or else the TTF or OTF file at that path."""
    bundled = list_bundled_fonts()
    path = bundled.get(name) or Path(name).expanduser()
    if not path.is_file():
        raise DataError(
            f"{name}: no such font file or bundled font{format_suggestion(path.stem, bundled)}"
        )
    return path


def draw_alphabet(font_name: str, settings: GenerateSettings) -> Array:
    """Return the pixel coverage, from 0 to 1, of each character, shape (n_characters, size²)."""
    path = find_font(font_name)
    try:
        with path.open("rb") as file:
            font = ImageFont.FreeTypeFont(
                file, settings.font_size, layout_engine=ImageFont.Layout.BASIC
            )
    except OSError as error:
        raise DataError(f"{font_name}: not a readable TTF or OTF font ({error})") from error
    missing_glyph = _draw_character(font, _NO_SUCH_CHARACTER)
    rows = []
    for character in settings.alphabet:
        canvas = _draw_character(font, character)
        if np.array_equal(canvas, missing_glyph):
            raise DataError(f"{font_name}: the font has no glyph for {character!r}")
        rows.append(_position_glyph(canvas, settings, f"{font_name}: {character!r}"))
    return np.array(rows, np.float32).reshape(len(rows), -1) / 255


def _draw_character(font: ImageFont.FreeTypeFont, character: str) -> Array:
    """Draw with the text's top-left origin one em in from the corner of a large canvas."""
    em = int(font.size)
    canvas = Image.new("L", (5 * em, 4 * em))
    ImageDraw.Draw(canvas).text((em, em), character, fill=255, font=font)
    return np.asarray(canvas)


def _position_glyph(canvas: Array, settings: GenerateSettings, subject: str) -> Array:
    foreground = np.argwhere(canvas >= 128)
    if not len(foreground):
        raise DataError(f"{subject} renders no pixels at font_size {settings.font_size}")
    corner, extent, size = foreground.min(axis=0), np.ptp(foreground, axis=0) + 1, settings.size
    if extent.max() > size:
        raise DataError(
            f"{subject} is {extent[1]}×{extent[0]} pixels and does not fit in {size}×{size}; "
            "raise data.generate.size or lower font_size"
        )
    if settings.placement == "centred":
        margin = (size - extent) // 2
    else:  # as text starts from the corner, moved only as far as keeps all the ink inside
        margin = np.clip(corner - settings.font_size, 0, size - extent)
    top, left = corner - margin + size
    return np.pad(canvas, size)[top : top + size, left : left + size]
