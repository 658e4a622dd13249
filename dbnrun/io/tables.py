"""Tables as CSV and Markdown, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TextIO

from dbnrun.io.text import is_number

_MARKUP = re.compile(r"[\\`*|<>&~]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])")


def escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(cell, str) or not cell.startswith(("=", "+", "-", "@", "\t", "\r")):
        return cell
    return cell if not cell.strip("+-") or is_number(cell) else f"'{cell}"


def write_csv(file: TextIO, rows: Iterable[Sequence[object]]) -> None:
    """Write rows, with an apostrophe before any text that a spreadsheet would run."""
    csv.writer(file, lineterminator="\n").writerows(map(escape_formula, row) for row in rows)


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def to_csv(self) -> str:
        text = io.StringIO()
        write_csv(text, [self.header, *self.rows])
        return text.getvalue()

    def to_text(self) -> str:
        """Return aligned columns for a terminal, without control characters."""
        cells = [
            ["".join(c if c.isprintable() else "?" for c in str(cell)) for cell in row]
            for row in [self.header, *self.rows]
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells)

    def to_markdown(self) -> str:
        cells = [
            [_MARKUP.sub(r"\\\g<0>", " ".join(str(cell).splitlines())) for cell in row]
            for row in [self.header, *self.rows]
        ]
        widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in cells)
