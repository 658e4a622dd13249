"""The frame and style that all plots share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from matplotlib import font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dbnrun.io import files

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a class may be called $5
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_PANEL_SIZE = (4.2, 3.3)  # inches
_MARGINS = (0.8, 0.55, 0.2, 0.4)  # left, bottom, right, top; fixed, as automatic layout is slow


_FALLBACK_FONT_NAME = re.compile(
    r"CJK|Source Han|WenQuanYi|YaHei|PingFang|Hiragino|Yu Gothic|Malgun|Nanum|Unicode|Fallback"
)


@cache
def _find_fonts() -> dict[str, str]:
    """Return the file of each font family to draw with: the default, then any CJK fallbacks."""
    fonts = font_manager.fontManager.ttflist
    fallbacks = {font.name: font.fname for font in fonts if _FALLBACK_FONT_NAME.search(font.name)}
    return {"DejaVu Sans": font_manager.findfont("DejaVu Sans")} | dict(sorted(fallbacks.items()))


def format_label(label: str, max_length: int) -> str:
    """Truncate users' text, and write characters that no installed font has as code points."""
    label = " ".join(label.split())
    label = label if len(label) <= max_length else label[: max_length - 1] + "…"
    return "".join(c if c.isascii() or _has_glyph(c) else f"<{ord(c):04X}>" for c in label)


@cache
def _has_glyph(character: str) -> bool:
    fonts = map(font_manager.get_font, _find_fonts().values())
    return any(font.get_char_index(ord(character)) for font in fonts)


@contextmanager
def create_panels(
    path: Path,
    count: int,
    size: tuple[float, float] = _PANEL_SIZE,
    margins: tuple[float, float, float, float] = _MARGINS,
) -> Iterator[list[Axes]]:
    """Yield `count` axes, up to four per row, and save them to `path` as a PNG on exit."""
    column_count = min(count, 4)
    row_count = -(-count // column_count)
    (width, height), (left, bottom, right, top) = size, margins
    with rc_context(_STYLE | {"font.family": list(_find_fonts())}):
        figure = Figure(figsize=(width * column_count, height * row_count), dpi=100)
        yield [
            figure.add_axes(
                (
                    (i % column_count + left / width) / column_count,
                    (row_count - 1 - i // column_count + bottom / height) / row_count,
                    (1 - (left + right) / width) / column_count,
                    (1 - (bottom + top) / height) / row_count,
                )
            )
            for i in range(count)
        ]
        with files.open_atomic(path) as file:
            figure.savefig(file, format="png")
