"""Self-contained HTML pages. The template escapes all text, and embeds every image."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup
from PIL import Image

from dbnrun.arrays import Array
from dbnrun.errors import DbnrunError
from dbnrun.io import files
from dbnrun.io.tables import Table
from dbnrun.runs.manifest import is_generated_page
from dbnrun.version import __version__


@dataclass(frozen=True)
class Picture:
    png: bytes
    caption: str

    @classmethod
    def from_pixels(cls, pixels: Array, caption: str) -> "Picture":
        """`pixels` has dtype uint8, and shape (height, width) or (height, width, 3)."""
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "PNG")
        return cls(buffer.getvalue(), caption)

    @property
    def uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@dataclass(frozen=True)
class Section:
    """Its parts appear in this order."""

    title: str
    paragraphs: Sequence[str] = ()
    table: Table | None = None
    figures: Sequence[Picture] = ()
    thumbnails: Sequence[Picture] = ()
    command: str = ""
    markup: Markup | None = None


def write_page(path: Path, title: str, sections: Sequence[Section]) -> None:
    """Write the page to `path`, unless that is a file that dbnrun did not write."""
    if path.exists() and not is_generated_page(path):
        raise DbnrunError(f"{path}: was not written by dbnrun, and would be replaced; move it")
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    template = environment.get_template("page.html")
    files.write_text(path, template.render(title=title, sections=sections, version=__version__))


def write_markdown_page(path: Path, markdown: str) -> None:
    """Write a study's `markdown` as a page. Its first line is the title, and HTML in it is text."""
    title, _, body = markdown.partition("\n")
    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens = parser.parse(body)
    for child in (child for token in tokens for child in token.children or ()):
        if child.type == "image":
            child.attrs["src"] = Picture(
                (path.parent / str(child.attrs["src"])).read_bytes(), ""
            ).uri
    markup = Markup(parser.renderer.render(tokens, parser.options, {}))
    write_page(path, title.lstrip("# "), [Section("", markup=markup)])
