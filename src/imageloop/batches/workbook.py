"""A workbook's sheets as a spreadsheet shows them.

Excelize reads them, in a process of its own: it is Go code, which never frees what it hands to Python, and
whose panic over a damaged file would end the service. That process runs this file, so it imports little.
"""

import io
import json
import posixpath
import re
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

MAX_UNPACKED_BYTES = 256 * 2**20
MAX_SECONDS = 120
UNSAVED = "#UNSAVED!"  # Stands for a formula that a program wrote, and no spreadsheet has worked out


class Worksheet(NamedTuple):
    name: str
    hidden: bool
    shown: list[list[str]]
    exact: list[list[str]]  # With no number formats
    hidden_rows: list[int]  # From 1
    hidden_columns: list[int]  # From 0


def worksheets(data: bytes) -> list[Worksheet]:
    """It raises `SubprocessError` for a file that can't be read."""
    command = [sys.executable, "-P", __file__]
    done = subprocess.run(command, input=data, capture_output=True, check=True, timeout=MAX_SECONDS)
    return [Worksheet(*each) for each in json.loads(done.stdout)]


def _read(data: bytes) -> list[Worksheet]:
    import excelize  # type: ignore[import-untyped]

    # Or it would unpack a large sheet into a temporary file.
    limits = excelize.Options(unzip_size_limit=MAX_UNPACKED_BYTES, unzip_xml_size_limit=MAX_UNPACKED_BYTES)
    limits.short_date_pattern = "yyyy-mm-dd"  # A spreadsheet shows it as its user's country does.
    book, found = excelize.open_reader(data, limits), []
    unsaved = list(_unsaved_formulas(ZipFile(io.BytesIO(data))))
    for name in book.get_sheet_list():
        shown = book.get_rows(name)
        for column, row in (excelize.cell_name_to_coordinates(at) for sheet, at in unsaved if sheet == name):
            shown += [[] for _ in range(row - len(shown))]
            shown[row - 1] += [""] * (column - len(shown[row - 1]))
            shown[row - 1][column - 1] = UNSAVED
        if not any(shown):  # Such as a chart
            continue
        exact = book.get_rows(name, excelize.Options(raw_cell_value=True))
        for merged in book.get_merge_cells(name, True):
            left, top = excelize.cell_name_to_coordinates(merged.get_start_axis())
            _, bottom = excelize.cell_name_to_coordinates(merged.get_end_axis())
            for grid in (shown, exact):
                _fill_down(grid[top - 1 : bottom], left - 1)
        rows = [at for at, cells in enumerate(shown, 1) if any(cells) and not book.get_row_visible(name, at)]
        filled = sorted({at for cells in shown for at, cell in enumerate(cells) if cell})
        letters = {at: excelize.column_number_to_name(at + 1) for at in filled}
        columns = [at for at, letter in letters.items() if not book.get_col_visible(name, letter)]
        found.append(Worksheet(name, not book.get_sheet_visible(name), shown, exact, rows, columns))
    return found


def _unsaved_formulas(book: ZipFile) -> Iterator[tuple[str, str]]:
    """Each one's sheet and cell. Excelize can't tell them from formulas that gave an empty text."""

    def linked(part: str) -> dict[str, tuple[str, str]]:
        folder, name = posixpath.split(part)
        links = ElementTree.fromstring(book.read(posixpath.join(folder, "_rels", f"{name}.rels")))
        return {
            each.attrib["Id"]: (
                each.attrib["Type"],
                posixpath.join(folder, each.attrib["Target"]).lstrip("/"),
            )
            for each in links
        }

    main = next(path for kind, path in linked("").values() if kind.endswith("/officeDocument"))
    parts, workbook = linked(main), ElementTree.fromstring(book.read(main))
    # XlsxWriter and its like save a 0, and ask the spreadsheet to work everything out.
    asks_to_calculate = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    placeholders = ("", "0") if asks_to_calculate else ("",)
    for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
        path = next((parts[value][1] for key, value in sheet.items() if key.endswith("}id") and value), "")
        if path not in book.namelist() or not re.search(rb"[<:]f[ >]", xml := book.read(path)):
            continue
        for _, row in ElementTree.iterparse(io.BytesIO(xml)):
            if row.tag.endswith("}row"):
                for cell in row.iterfind("{*}c[@r]/{*}f/.."):
                    value = cell.findtext("{*}v")
                    is_typed = value is not None and cell.get("t") in ("str", "b")
                    if not is_typed and cell.find("{*}is") is None and (value or "") in placeholders:
                        yield sheet.attrib["name"], cell.attrib["r"]
                row.clear()


def _fill_down(rows: list[list[str]], column: int) -> None:
    """A merged cell holds for each row beside it. One that is only tall or wide is still one value."""
    for cells in rows[1:]:
        if any(cells) and column < len(rows[0]):
            cells += [""] * (column + 1 - len(cells))
            cells[column] = rows[0][column]


if __name__ == "__main__":
    print(json.dumps(_read(sys.stdin.buffer.read())))
