"""What a table means for a batch: which columns hold which fields, and which rows ask for a picture."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Self

from markupsafe import Markup
from pydantic import Field, model_validator

from imageloop.batches.cells import FIELDS, as_text, field_of
from imageloop.batches.tables import NoHeader, Table, TableFile, TableRow, left_out, normalised, some_of
from imageloop.domain.model import Input
from imageloop.domain.text import clip, one_line
from imageloop.errors import BadInput

PROMPT_LENGTH = 4000
COLUMNS_NAMED = 30
PLACE = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")
HTML = re.compile(r"</(p|div|span|li|td|h\d|strong|em|[abi])>|<br ?/?>|&(amp|nbsp|quot|#\d+);", re.I)
HTML_LENGTH = 50_000
# WooCommerce writes a line break as a backslash and an n.
BETWEEN_WORDS = re.compile(r"<style.*?(</style>|$)|\\n|(?=</?(p|div|li|td|h\d|br)\b)", re.I | re.S)
HANDLES = ("handle", "url_handle")  # Shopify repeats this on a product's rows for more variants and pictures.
SHOPIFYS_OWN = ("option1_", "variant_", "image_src", "image_position", "product_image_url", "body_html")
NO_OPTION = "Default Title"  # Shopify's placeholder, for a product that comes in one kind
# A bare number after the word may be a product's name: Total 90.
TOTAL = re.compile(
    r"((grand |sub-? ?)?totals?|sum|summe|gesamt|totale?|totaal)(\W*|\s*[:=($€£][\W\d]*|[\W\d]+rows\W*)", re.I
)


class Reading(Input):
    """How to read a table that was not written for imageloop."""

    prompt: str | None = Field(
        default=None,
        min_length=1,
        max_length=PROMPT_LENGTH,
        examples=["{Name} on a white floor"],
        description="Makes each row's prompt from its columns. Then only `columns` makes a column a field.",
    )
    columns: dict[str, str] = Field(
        default={}, examples=[{"id": "SKU"}], description="For a field, or `id`, the column that holds it."
    )
    sheet: str | None = Field(default=None, max_length=200, description="The workbook's sheet.")

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        for field, header in self.columns.items():
            if field not in ("id", *FIELDS):
                alike = get_close_matches(field, ["id", *FIELDS], 1) or ["a field=its column, as in id=SKU"]
                raise ValueError(f"columns: {one_line(field, 40)} is not a field; did you mean {alike[0]}?")
            if not header.strip():
                raise ValueError(f"columns: name the column that holds {field}")
        if self.prompt and "prompt" in self.columns:
            raise ValueError("prompt: give either this or a column for it")
        if self.prompt and re.search("[{}]", PLACE.sub("", self.prompt)):
            raise ValueError(
                "prompt: a column's name goes between { and }; write {{ or }} for a brace itself"
            )
        if self.prompt and not self.in_prompt and self.columns.keys() <= {"id"}:
            raise ValueError("prompt: every row would ask for the same; name a column, as in {Title}")
        return self

    @property
    def in_prompt(self) -> list[str]:
        """The headers that `prompt` names."""
        return [header for header in PLACE.findall(self.prompt or "") if header]


class NoSuchColumn(BadInput):
    """The file has a table, but not the columns that make a prompt or were asked for."""


@dataclass(frozen=True)
class Sheet:
    name: str
    table: Table
    reading: Reading
    notes: list[str]  # What was assumed or left out in reading it

    @cached_property
    def fields(self) -> list[tuple[str, str]]:
        """Each field, or `id`, with the column that holds it."""
        said = {field: self.table.column(header) for field, header in self.reading.columns.items()}
        pairs = list(said.items())
        for column in self.table.columns:
            field = "id" if column == "id" else None if self.reading.prompt else field_of(column)
            if field and field not in said and column not in said.values():
                pairs.append((field, column))
        return pairs

    @cached_property
    def prompt_columns(self) -> list[str]:
        """Those that say what a row asks for. With one instruction for all, these are its other fields."""
        if self.reading.in_prompt:
            return list(dict.fromkeys(map(self.table.column, self.reading.in_prompt)))
        if self.reading.prompt:
            return [column for field, column in self.fields if field != "id"]
        return [column for field, column in self.fields if field == "prompt"]

    @cached_property
    def columns_used(self) -> list[str]:
        return list(dict.fromkeys([*self.prompt_columns, *(column for _, column in self.fields)]))

    @cached_property
    def id_column(self) -> str:
        return dict(self.fields).get("id", "")

    def id_of(self, row: TableRow) -> str:
        return as_text(row.cells.get(self.id_column, "")) if self.id_column else ""


def read_sheet(file: TableFile, reading: Reading | None = None) -> Sheet:
    reading = reading or Reading()
    table = _table(file, reading)
    sheet = Sheet(file.name, table, reading, list(table.notes))
    if table.encoding and not file.encoding:
        sheet.notes.insert(0, f"{file.name} is not Unicode, and was read as {table.encoding}.")
    from_a_program = file.name.lower().endswith(("json", "jsonl"))
    rows = table.rows if from_a_program and not reading.prompt else _requests(sheet)
    if not rows:
        raise BadInput(" ".join([f"{file.name}: there are no rows under the header.", *sheet.notes]))
    if reading.in_prompt:
        sheet.notes.extend(_notes_on_prompts(sheet, rows))
    return replace(sheet, table=replace(table, rows=rows))


def filled_in(template: str, table: Table, row: TableRow) -> str:
    """The row's prompt. A cell's words are put in as they are, braces and all; only a long one is cut."""
    cells = shortened(
        _cells_for(template, table, row), lambda cells: len(_filled(template, cells)) <= PROMPT_LENGTH
    )
    return _filled(template, cells)


def shortened(cells: dict[str, str], fit: Callable[[dict[str, str]], bool]) -> dict[str, str]:
    """The cells, with the longest ones cut until they all fit."""
    if fit(cells):
        return cells
    for length in range(PROMPT_LENGTH, 0, -50):
        if fit(cut := {name: clip(text, length) for name, text in cells.items()}):
            return cut
    return shortened(dict(list(cells.items())[: len(cells) * 3 // 4]), fit) if cells else cells


def _cells_for(template: str, table: Table, row: TableRow) -> dict[str, str]:
    names = filter(None, PLACE.findall(template))
    return {name: _words_of(as_text(row.cells.get(table.column(name), ""))) for name in names}


def _words_of(cell: str) -> str:
    """A shop keeps its descriptions as HTML, whose tags and colours are not what the picture is to show."""
    if not HTML.search(cell):
        return cell
    return Markup(BETWEEN_WORDS.sub(" ", cell[:HTML_LENGTH])).striptags()


def _filled(template: str, cells: dict[str, str]) -> str:
    return PLACE.sub(lambda place: cells[place[1]] if place[1] else place[0][0], template).strip()


def _table(file: TableFile, reading: Reading) -> Table:
    headers = [*reading.in_prompt, *reading.columns.values()]
    required = set(headers)
    with suppress(NoHeader):
        if reading.prompt or "prompt" in reading.columns:
            return file.table(required, sheet=reading.sheet)
        return _with_a_prompt_column(file, required, reading.sheet)
    found = file.table(set(), sheet=reading.sheet)
    problem = "needs a header with the column prompt, or a prompt that is made from its columns"
    if missing := [header for header in headers if found.column(header) not in found.columns]:
        problem = f"has no column {some_of(missing)}"
    where = f"Its sheet {one_line(found.sheet)} has" if file.sheets[1:] else "It has"
    columns = some_of([found.columns[name] for name in found.filled or found.columns], COLUMNS_NAMED)
    raise NoSuchColumn(f"{one_line(file.name)}: {problem}. {where}: {columns}")


def _with_a_prompt_column(file: TableFile, required: set[str], sheet: str | None) -> Table:
    """The plural comes second, as "Prompts" may also be a title above the header."""
    is_a_list = file.name.lower().endswith(".txt") and not required
    for column in ("prompt", "prompts"):
        with suppress(NoHeader):
            table = file.table(required | {column}, sheet=sheet)
            # Lower down in a list of prompts, the word is just one of them.
            if not is_a_list or len(table.columns) > 1:
                return table
    if is_a_list and not _is_an_export(file):
        return file.table({"prompt"}, lines_as="prompt", sheet=sheet)
    raise NoHeader


def _is_an_export(file: TableFile) -> bool:
    """A product feed is a .txt with tabs. Its lines are no prompts."""
    lines = [line.strip() for line in file.data.splitlines()[:20] if line.strip(b"\0 \t")]
    return len(lines) > 1 and all(b"\t" in line for line in lines)


def _requests(sheet: Sheet) -> list[TableRow]:
    """The rows that ask for a picture. The others go into the notes."""
    rows, skipped, products = [], defaultdict[str, list[int]](list), dict[str, TableRow]()
    columns = sheet.table.columns
    handles = HANDLES if any(name.startswith(SHOPIFYS_OWN) for name in columns) else ()  # A pan has one too.
    for row in sheet.table.rows:
        if row.cells.get("option1_value") == NO_OPTION:
            unsaid = {"option1_name", "option1_value"}.intersection(sheet.prompt_columns)
            row = replace(row, cells={name: cell for name, cell in row.cells.items() if name not in unsaid})
        handle = next((as_text(row.cells[name]) for name in handles if name in row.cells), sheet.id_of(row))
        product = products.setdefault(handle, row) if handle else row
        why = None if row.mistake else _not_a_request(sheet, row)
        if product is not row and not row.mistake and _only_adds_to(sheet, row, product):
            if sheet.reading.prompt and sheet.id_of(row) not in ("", sheet.id_of(product)):
                # A variant with an id of its own gets a picture, and has its product's words.
                words = {name: cell for name, cell in product.cells.items() if name in sheet.prompt_columns}
                row, why = replace(row, cells=words | row.cells), None
            elif sheet.id_column and not sheet.id_of(row) and "option1_value" in row.cells:
                why = f"a variant with nothing in {one_line(columns[sheet.id_column], 60)}"
            elif sheet.id_of(row) in ("", sheet.id_of(product)):
                why = "only more variants or pictures of a product above"
        if why:
            skipped[why].append(row.number)
        else:
            rows.append(row)
    sheet.notes.extend(left_out("Row", numbers, why) for why, numbers in skipped.items())
    return rows


def _only_adds_to(sheet: Sheet, row: TableRow, product: TableRow) -> bool:
    lacking = product.cells.keys() - row.cells.keys()
    return bool(lacking & {*sheet.prompt_columns, *(["title"] if sheet.reading.prompt else [])})


def _not_a_request(sheet: Sheet, row: TableRow) -> str | None:
    cells = {name: as_text(cell) for name, cell in row.cells.items()}
    if cells and all(normalised(cell) == normalised(name) for name, cell in cells.items()):
        return "the header again"
    words = " ".join(cells[column] for column in sheet.prompt_columns if column in cells)
    if list(cells.values()) == [words] and normalised(words) == "prompts":
        return "a heading"
    no_words, row_id = not re.search(r"[^\W\d]", words), sheet.id_of(row)
    has_an_id = row_id and not TOTAL.fullmatch(row_id)
    if not has_an_id and (TOTAL.fullmatch(words) or (no_words and any(map(TOTAL.fullmatch, cells.values())))):
        return "totals"
    if sheet.reading.prompt and not words:
        return f"nothing in {some_of([sheet.table.columns[column] for column in sheet.prompt_columns])}"
    return None


def _notes_on_prompts(sheet: Sheet, rows: list[TableRow]) -> list[str]:
    notes, template = [], sheet.reading.prompt or ""
    for column in sheet.prompt_columns:
        if empty := [row.number for row in rows if column not in row.cells]:
            header = one_line(sheet.table.columns[column], 60)
            notes.append(f"{header} is empty in row {some_of(empty)}, so the prompt has a gap there.")
    prompts = {row.number: _filled(template, _cells_for(template, sheet.table, row)) for row in rows}
    times = Counter(prompts.values())
    same = [number for number, prompt in prompts.items() if times[prompt] > 1]
    if same and set(sheet.columns_used) <= {*sheet.prompt_columns, sheet.id_column}:
        notes.append(f"A prompt is repeated, in row {some_of(same)}. Name a column that tells them apart.")
    if long := [number for number, prompt in prompts.items() if len(prompt) > PROMPT_LENGTH]:
        notes.append(
            f"A long cell is cut in row {some_of(long)}, to fit a prompt's {PROMPT_LENGTH:,} characters."
        )
    return notes
