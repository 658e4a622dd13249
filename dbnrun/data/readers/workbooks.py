"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from dbnrun.data.dataset import ReadOptions, check_size
from dbnrun.data.readers.raw_table import RawTable, create_table
from dbnrun.data.readers.table_header import Row, get_name_key, split_header
from dbnrun.errors import DataError
from dbnrun.io import text

_SAMPLE_ROWS = 200
_TABLE_ROWS = 10  # a sheet with this many rows of several cells is no cover sheet
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_workbook(path: Path, options: ReadOptions) -> RawTable:
    """Read `data.sheet`, or else the first visible sheet that holds a table."""
    from python_calamine import CalamineError, CalamineWorkbook

    ods_content = None
    if is_zipfile(path):
        with ZipFile(path) as archive:
            check_size(str(path), sum(member.file_size for member in archive.infolist()))
            if "content.xml" in archive.namelist():
                ods_content = archive.read("content.xml")
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        best: tuple[int, str, dict[int, Row]] = (0, "", {})
        for name in _list_sheets(path, workbook, options):
            rows = _read_rows(workbook, name, ods_content)
            full_rows = sum(sum(map(bool, row)) > 1 for row in rows.values())
            best = max(
                best,
                (max(full_rows, len(rows) // 3, bool(rows)), name, rows),
                key=lambda sheet: sheet[0],
            )
            if best[0] >= _TABLE_ROWS:
                break
    except (CalamineError, ElementTree.ParseError) as error:
        raise DataError(f"{path}: is not a readable workbook ({error})") from error
    _, name, rows = best
    if not rows:
        raise DataError(f"{path}: contains no data")
    lines, cells = list(rows), list(rows.values())
    names, first, _ = split_header(str(path), cells[:_SAMPLE_ROWS], options)
    notes = [f"{path}: read the sheet '{name}' (data.sheet)"] * (len(workbook.sheet_names) > 1)
    return replace(
        create_table(str(path), names, cells[first:], lines[first:]), notes=notes, sheet=name
    )


def _list_sheets(path: Path, workbook: Any, options: ReadOptions) -> list[str]:
    """Return the names of the sheets that may hold the table."""
    from python_calamine import SheetVisibleEnum

    names, setting = list(workbook.sheet_names), options.sheet
    expected = (
        options.reference_schema.sheet if setting is None and options.reference_schema else setting
    )
    if matches := [name for name in names if get_name_key(name) == get_name_key(str(expected))]:
        return matches
    if isinstance(setting, int) and -len(names) <= setting < len(names):
        return [names[setting]]
    if setting is not None:
        raise DataError(
            f"{path}: data.sheet is {setting!r}, but the sheets are {text.format_list(names)}"
        )
    return [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]


def _read_rows(workbook: Any, name: str, ods_content: bytes | None) -> dict[int, Row]:
    """Return a sheet's non-empty rows by line number, with merged cells repeated down each row."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=ods_content is None)
    if not sheet.height:
        return {}
    rows = [list(map(text.format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    if ods_content is None:
        merges = [
            (top, bottom, left) for (top, left), (bottom, _) in sheet.merged_cell_ranges or ()
        ]
    else:
        merges = list(_find_ods_merges(ods_content, name))
    for top, bottom, left in merges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return {line: row for line, row in enumerate(rows, 1) if any(map(str.strip, row))}


def _find_ods_merges(content: bytes, sheet_name: str) -> Iterator[tuple[int, int, int]]:
    """Yield the first row, last row and column of each merged cell; calamine omits these."""
    if b"number-rows-spanned" not in content:
        return
    for table in ElementTree.fromstring(content).iter(f"{_ODS}table"):
        row_index = 0
        for row in table.iter(f"{_ODS}table-row") if table.get(f"{_ODS}name") == sheet_name else ():
            column = 0
            for cell in row:
                if (span := int(cell.get(f"{_ODS}number-rows-spanned", 1))) > 1:
                    yield row_index, row_index + span - 1, column
                column += int(cell.get(f"{_ODS}number-columns-repeated", 1))
            row_index += int(row.get(f"{_ODS}number-rows-repeated", 1))
