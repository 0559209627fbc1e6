"""Reading a table as people save it: CSV, TSV, JSON Lines, XLSX, or text with one value a line."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from subprocess import SubprocessError
from typing import Any

from imageloop.batches.workbook import MAX_UNPACKED_BYTES, Worksheet, worksheets
from imageloop.domain.text import one_line
from imageloop.errors import BadInput

MAX_BYTES = 32 * 2**20
MAX_ROWS = 100_000
ROWS_ABOVE_HEADER = 50
NAMED_IN_A_NOTE = 12
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # Strictest first: almost any bytes are valid Windows-1252.
MAX_CHAOS = 0.2  # Above this, charset-normalizer takes a text for garbled.
DELIMITERS = ",;\t"
NO_DELIMITER = "\0"
# Plain TSV has no quoting, so a `bare` cell may merely begin with quoted words: "OPEN" on a sign.
CELL_IN_QUOTES = re.compile(
    r'(?:^|(?<=\t)) *+(?:(?:"[^"]*+")++ *+(?=\t|$)|(?P<bare>(?:"[^"\t\n]*+"[^"\t\n]*+)++)(?=\t|$))',
    re.MULTILINE,
)


@dataclass(frozen=True)
class TableRow:
    number: int  # As a spreadsheet numbers it: titles, the header and blank rows count.
    cells: dict[str, Any]  # By column, without the empty ones. Text, except in JSON Lines.
    exact: dict[str, str] = field(default_factory=dict)  # A workbook's numbers, without their formats
    mistake: str = ""  # Then its cells may be in the wrong columns.


@dataclass(frozen=True)
class Table:
    columns: dict[str, str]  # Each header as written, by its normalised name or, if shared, its spelling
    rows: list[TableRow]
    encoding: str | None = None  # The code page that it was read in. None for Unicode.
    sheet: str = ""  # Of a workbook
    notes: list[str] = field(default_factory=list)  # What was left out

    def column(self, header: str) -> str:
        """The column that a user means by this."""
        return spelling(header) if spelling(header) in self.columns else normalised(header)

    @cached_property
    def filled(self) -> list[str]:
        """The columns with any cell. An export has dozens with none."""
        used = {column for row in self.rows for column in row.cells}
        return [column for column in self.columns if column in used]


class NoHeader(BadInput):
    """No row names the required columns."""


def read_table(
    path: Path | str, required: set[str], *, lines_as: str | None = None, encoding: str | None = None
) -> Table:
    """As `TableFile.table`, but the first row with a mistake is an error."""
    path = Path(path)
    table = TableFile(path.name, read_bounded(path), encoding).table(required, lines_as=lines_as)
    if wrong := next((row for row in table.rows if row.mistake), None):
        raise BadInput(f"{one_line(path.name)}: row {wrong.number}, column {wrong.mistake}")
    return table


def read_bounded(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(one_line(f"{path}: {error.strerror}")) from None


@dataclass
class TableFile:
    name: str
    data: bytes
    encoding: str | None = None

    def table(self, required: set[str], *, lines_as: str | None = None, sheet: str | None = None) -> Table:
        """The header is the first row that has every `required` column; with none, the first wide row.

        `lines_as` names the one column of a .txt file that has no header.
        """
        try:
            if len(self.data) > MAX_BYTES:
                raise BadInput(f"over the limit of {MAX_BYTES // 2**20} MB")
            if self._is_a_workbook:
                return _from_workbook(self._worksheets, required, sheet)
            if sheet:
                raise BadInput("only a workbook has sheets; name none")
            text, encoding = _decode(self.data, self.encoding)
            table = _from_text(text, Path(self.name).suffix.lower(), required, lines_as)
            return replace(table, encoding=None if encoding.startswith("utf") else encoding)
        except BadInput as error:
            raise type(error)(one_line(f"{self.name}: {error}")) from None

    @property
    def sheets(self) -> list[str]:
        """Those that its user sees."""
        return [each.name for each in self._worksheets if not each.hidden] if self._is_a_workbook else []

    @property
    def _is_a_workbook(self) -> bool:
        return self.name.lower().endswith((".xlsx", ".xlsm")) or self.data.startswith(b"PK\3\4")

    @cached_property
    def _worksheets(self) -> list[Worksheet]:
        try:
            return worksheets(self.data)
        except SubprocessError:
            raise BadInput(
                "not an XLSX workbook, or one that is damaged, has a password, "
                f"or is over {MAX_UNPACKED_BYTES // 2**20} MB when unpacked"
            ) from None


def some_of(things: Sequence[object], most: int = NAMED_IN_A_NOTE) -> str:
    named = ", ".join(one_line(str(each), 60) for each in things[:most])
    return f"{named} and {len(things) - most:,} more" if things[most:] else named


def left_out(kind: str, things: Sequence[object], why: str) -> str:
    if len(things) == 1:
        return f"{kind} {some_of(things)} was left out: {why}."
    return f"{kind}s {some_of(things)} were left out: {why}."


def normalised(header: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", header.casefold())) or header.strip()


def spelling(header: str) -> str:
    """It tells `Price $` from `Price €`."""
    return "_".join(header.casefold().replace("_", " ").split()) or header.strip()


def _meant(name: str, headers: dict[int, str]) -> list[int]:
    """Where the headers are that have this very name, or else one like it."""
    exact = [at for at, header in headers.items() if spelling(header) == spelling(name)]
    return exact or [at for at, header in headers.items() if normalised(header) == normalised(name)]


def items_in(cell: str) -> list[str]:
    return [item.strip() for item in cell.split("|") if item.strip()]


def _from_text(text: str, suffix: str, required: set[str], lines_as: str | None) -> Table:
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    if "\0" in text:
        raise BadInput("not a table that can be read; save it as XLSX, or as CSV in UTF-8")
    if fenced := re.fullmatch(r"```\w*+(\n.*\n)```\s*+", text, re.DOTALL):  # As copied from a chat
        text = fenced[1]
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _from_json_lines(text, required)
    # A spreadsheet saves its tab-separated tables as .txt too.
    if (
        suffix == ".txt"
        and lines_as
        and not _is_header(text.lstrip().partition("\n")[0].split("\t"), required)
    ):
        rows = (TableRow(number, {lines_as: line}) for number, line in _lines(text))
        return Table({lines_as: lines_as}, _bounded(rows))
    return _from_grid(_records(text, _delimiter(text, required)), required)


def _decode(data: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, and the name of its encoding."""
    from charset_normalizer import from_bytes

    if encoding:
        try:
            return data.decode(encoding), codecs.lookup(encoding).name
        except (LookupError, ValueError) as error:
            raise BadInput(f"--encoding: {error}") from None
    # No threshold for Unicode: prompts mix scripts and symbols, which the library would take for garbled.
    matches = from_bytes(data, cp_isolation=ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    best = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if best is None or (best.encoding == "cp1252" and best.chaos > MAX_CHAOS):
        raise BadInput("not a table in UTF-8 or Windows-1252; name its encoding, as in --encoding cp1251")
    return str(best), best.encoding


def _lines(text: str) -> Iterator[tuple[int, str]]:
    return ((number, line.strip()) for number, line in enumerate(io.StringIO(text), 1) if line.strip())


def _bounded(rows: Iterable[TableRow]) -> list[TableRow]:
    kept = list(islice(rows, MAX_ROWS + 1))
    if len(kept) > MAX_ROWS:
        raise BadInput(f"over the limit of {MAX_ROWS:,} rows")
    return kept


# Rows of cells, from any format


def _is_header(cells: Iterable[str], required: set[str]) -> bool:
    names = {normalised(cell) for cell in cells} - {""}
    return bool(names) and set(map(normalised, required)) <= names


def _no_header(required: set[str]) -> BadInput:
    if not required:
        return NoHeader("it is empty")
    columns = "columns" if len(required) > 1 else "column"
    return NoHeader(f"needs a header with the {columns} {' and '.join(sorted(required))}")


def _columns(
    headers: Iterable[str], number: int, name_of: Callable[[str], str] = normalised
) -> dict[str, str]:
    columns: dict[str, str] = {}
    for header in filter(None, headers):
        if name_of(header) in columns:
            raise BadInput(f"row {number}, column {header}: there are two columns of this name")
        columns[name_of(header)] = header
    return columns


def _header_at(top: list[list[str]], required: set[str]) -> int:
    widths = [sum(map(bool, cells)) for cells in top]
    for at, cells in enumerate(top):
        if _is_header(cells, required) and (required or 2 * widths[at] > max(widths)):
            # Of a header in two rows, the lower one names more columns.
            below = top[at + 1 : at + 2]
            is_upper = required and below and _is_header(below[0], required) and widths[at + 1] > widths[at]
            return at + 1 if is_upper else at
    raise _no_header(required)


def _from_grid(grid: Iterator[list[str]], required: set[str], exact: Sequence[list[str]] = ()) -> Table:
    top = list(islice(grid, ROWS_ABOVE_HEADER + 1))
    at = _header_at(top, required)
    headers = {index: header for index, header in enumerate(top[at]) if header}
    alike = Counter(map(normalised, headers.values()))

    def name_of(header: str) -> str:
        return normalised(header) if alike[normalised(header)] == 1 else spelling(header)

    columns = _columns(top[at], at + 1, name_of)
    for name in sorted(required):
        if (meant := [headers[index] for index in _meant(name, headers)])[1:]:
            raise BadInput(f"{name} could be any of the columns {some_of(meant)}; name one exactly")
    names = {index: name_of(header) for index, header in headers.items()}
    first = min(names)  # To its left there is only a margin, or a data frame's index.
    cure = (
        "name its column"
        if exact
        else "name its column, or put quotes around a value that holds the separator"
    )

    def row(number: int, cells: list[str]) -> TableRow:
        filled = {index: cell for index, cell in enumerate(cells) if cell and index >= first}
        surplus = filled.keys() - names.keys()
        stored = exact[number - 1] if number <= len(exact) else []
        numbers = {
            names[index]: value
            for index, value in enumerate(stored)
            if index in names and value != filled.get(index) and re.search("[0-9]", filled.get(index, ""))
        }
        named = {names[index]: cell for index, cell in filled.items() if index in names}
        return TableRow(
            number, named, numbers, f"{min(surplus) + 1}: a cell with no header; {cure}" if surplus else ""
        )

    below = enumerate(chain(top[at + 1 :], grid), at + 2)
    rows = (row(number, cells) for number, cells in below if any(cells[first:]))
    return Table(columns, _bounded(rows))


# CSV and TSV


def _delimiter(text: str, required: set[str]) -> str:
    """The one under which the header appears. It is the only row whose contents are known."""
    declared = re.match(r'"?sep=(.)', text, re.IGNORECASE)
    lines, found = list(islice(io.StringIO(text), ROWS_ABOVE_HEADER + 1)), []
    for delimiter in declared[1] if declared else DELIMITERS:
        with suppress(csv.Error):
            widths = Counter[int]()
            for number, line in enumerate(lines):
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if _is_header(cells, required):
                    widths[len(cells)] += len(cells) > 1
                    # With no column to look for, it is the one that splits the most lines alike.
                    rank = number if required else -widths[len(cells)]
                    found.append((rank, -len(cells), delimiter if len(cells) > 1 else NO_DELIMITER))
    if not found:
        raise _no_header(required)
    return min(found)[2]


def _records(text: str, delimiter: str) -> Iterator[list[str]]:
    if delimiter in ("\t", NO_DELIMITER):
        text = CELL_IN_QUOTES.sub(_quoted_whole, text)
    # Only strict reading notices a lost quote, but it would also refuse padding after a closing one.
    unpadded = re.sub(r'("[^"]*+")(?: ++(?=[,;\t\n]|$))?', r"\1", text)
    lines = io.StringIO(unpadded)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number, start = 1, 0
    try:
        for cells in reader:
            yield [cell.strip() for cell in cells]
            number, start = number + 1, lines.tell()
    except csv.Error as error:
        problem = (
            f"a quote is not closed, or the cell is over {csv.field_size_limit():,} characters"
            if "limit" in str(error)
            else 'a quote is not closed where the cell ends; write "" for a quote inside quotes'
        )
        raise BadInput(
            f"row {number}, column {_broken_column(unpadded, start, delimiter)}: {problem}"
        ) from None


def _quoted_whole(cell: re.Match[str]) -> str:
    return '"{}"'.format(cell["bare"].replace('"', '""')) if cell["bare"] else cell[0]


def _broken_column(text: str, start: int, delimiter: str) -> int:
    """csv doesn't say where it gave up, so count the row's sound cells."""
    end = re.escape(delimiter)
    sound, column = re.compile(rf' *+(?:(?:"[^"]*+")++|(?!")[^{end}\n]*+){end}'), 1
    while cell := sound.match(text, start):
        start, column = cell.end(), column + 1
    return column


# JSON Lines


def _from_json_lines(text: str, required: set[str]) -> Table:
    columns: dict[str, str] = {}

    def row(number: int, line: str) -> TableRow:
        try:
            values = json.loads(line)
        except (ValueError, RecursionError) as error:
            place = f", character {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
            raise BadInput(f"row {number}{place}: each line must be one JSON object") from None
        if not isinstance(values, dict):
            raise BadInput(f"row {number}: each line must be one JSON object")
        keys = (key for key, _ in json.loads(line, object_pairs_hook=list))  # A dictionary hides repeats.
        for name, key in _columns(keys, number).items():
            columns.setdefault(name, key)
        return TableRow(
            number, {normalised(key): value for key, value in values.items() if value not in (None, "")}
        )

    rows = _bounded(row(number, line) for number, line in _lines(text))
    if missing := set(map(normalised, required)) - columns.keys():
        raise NoHeader(f"no line has the field {' or '.join(sorted(missing))}")
    return Table(columns, rows)


# XLSX


def _from_workbook(sheets: list[Worksheet], required: set[str], name: str | None) -> Table:
    """The sheet of this name, or else the first one in sight that has the header."""
    wanted = [each for each in sheets if not each.hidden]
    if name:
        wanted = [each for each in sheets if each.name.strip().casefold() == name.strip().casefold()]
        if not wanted:
            raise BadInput(
                f"no sheet {name} has any cells; there is {some_of([each.name for each in sheets])}"
            )
    if not required:  # Not a page of notes
        wanted.sort(key=lambda sheet: max(map(len, sheet.shown)) < 2)
    for sheet in wanted:
        with suppress(NoHeader):
            table = _from_worksheet(sheet, required)
            others = [f"{it.name} (hidden)" if it.hidden else it.name for it in sheets if it is not sheet]
            if others and not name:
                table.notes.insert(0, left_out("Sheet", others, f"only {one_line(sheet.name)} is read"))
            return table
    raise _no_header(required)


def _from_worksheet(sheet: Worksheet, required: set[str]) -> Table:
    grid = [[re.sub(r"\r\n?", "\n", cell).strip() for cell in cells] for cells in sheet.shown]
    header_at = _header_at(grid[: ROWS_ABOVE_HEADER + 1], required)
    headers = dict(enumerate(grid[header_at]))
    # A hidden column is read only if it is asked for by name, and none in sight has that name.
    meant = (set(_meant(name, headers)) for name in required)
    asked_for = {at for places in meant if places <= set(sheet.hidden_columns) for at in places}
    hidden = [at for at in sheet.hidden_columns if at not in asked_for]
    hidden_rows = [number for number in sheet.hidden_rows if number > header_at + 1]
    for cells in grid:
        for at in hidden:
            cells[at : at + 1] = [""]
    for number in hidden_rows:
        grid[number - 1] = []
    notes = []
    if hidden_rows:
        notes.append(left_out("Row", hidden_rows, "hidden, or filtered out"))
    if columns := [headers[at] for at in hidden if headers.get(at)]:
        notes.append(left_out("Column", columns, "hidden"))
    return replace(_from_grid(iter(grid), required, sheet.exact), sheet=sheet.name, notes=notes)
