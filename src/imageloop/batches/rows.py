"""From a table's rows to requests. Every row is checked before any is started."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from imageloop.batches.cells import FORMULA_ERROR, NUMBERS, as_text, metadata_key, request_of, value_of
from imageloop.batches.sheet import Sheet, filled_in, shortened
from imageloop.batches.tables import TableRow, some_of
from imageloop.batches.workbook import UNSAVED
from imageloop.client import Client
from imageloop.config.callbacks import check_callback
from imageloop.config.settings import Settings
from imageloop.domain.batch.plan import SheetRow
from imageloop.domain.model import parse
from imageloop.domain.names import file_key
from imageloop.domain.phrases import counted
from imageloop.domain.request import PICTURE_FIELDS, PICTURE_URI, Named, Request
from imageloop.domain.setup import Setup
from imageloop.domain.text import digest, one_line
from imageloop.errors import BadInput, NotFound
from imageloop.pictures.uploads import check_pictures

METADATA_BYTES = 4096
SEVERAL_FILES = re.compile(r"\.[a-z]{3,4}(\s*[,;\n]\s*|\s+)\S.*\.[a-z]{3,4}$", re.I | re.S)
# Columns of these names are often a product's own.
OFTEN_THEIRS = ("size", "image", "background", "model")
Pictures = Mapping[str, str | BadInput]  # By name: a uri, or why there is none


class BadRows(BadInput):
    """Rows are wrong. `problems` has a line for each."""

    def __init__(self, source: str, problems: list[str]) -> None:
        several = f"{counted(len(problems), 'row')} are wrong; none was started"
        super().__init__(f"{source}: {several if problems[1:] else problems[0]}")
        self.problems = problems


async def read_rows(
    client: Client, sheet: Sheet, defaults: dict[str, Any], find: Callable[[str], Awaitable[str]]
) -> list[SheetRow]:
    """`find` gives the uri of a picture that a cell names, or raises `BadInput`."""
    defaults = {name: value for name, value in defaults.items() if value is not None}
    for uri in parse(Request, defaults | {"prompt": "any", "mask": None}).pictures:
        await _stored(client, uri)
    pictures: dict[str, str | BadInput] = {}
    for name in _pictures_named(sheet):
        try:
            pictures[name] = await (_stored(client, name) if PICTURE_URI.fullmatch(name) else find(name))
        except BadInput as error:
            pictures[name] = error
    has_the_store, usable = await client.shares_store(), set[object]()

    def check_mask(request: Request) -> None:
        which = (request.image, request.mask, request.mask_part, request.size)
        if request.mask and has_the_store and which not in usable:
            check_pictures(client.archive.picture, request)
            usable.add(which)

    settings, setup = client.deployment.worker_settings, await client.setup()
    return await asyncio.to_thread(rows_in, sheet, defaults, settings, setup, pictures, check_mask)


async def _stored(client: Client, uri: str) -> str:
    try:
        await client.picture(uri)
    except NotFound:
        raise BadInput("the store has no such picture; upload it again") from None
    return uri


def _pictures_named(sheet: Sheet) -> list[str]:
    named = (
        name
        for field, column in sheet.fields
        if field in PICTURE_FIELDS
        for row in sheet.table.rows
        for name in _listed(value_of(field, row.cells.get(column)))
        if isinstance(name, str)
    )
    return list(dict.fromkeys(named))


def rows_in(
    sheet: Sheet,
    defaults: dict[str, Any],
    settings: Settings | None = None,
    setup: Setup | None = None,
    pictures: Pictures | None = None,
    check_mask: Callable[[Request], None] = lambda _: None,
) -> list[SheetRow]:
    """`settings` and `setup` are the worker's, where they are known. It adds to the sheet's notes."""

    def checked(request: Request) -> Request:
        if settings:
            check_callback(settings, request.callback_url)
        if setup:
            setup.check(request)
        check_mask(request)
        return request

    # A wrong flag is no row's fault. A mask may be for the rows' own images.
    checked(parse(Request, defaults | {"prompt": "any", "mask": None}))
    passed, problems = _passed_through(sheet)
    jobs, rows_by_file, namer, cut = [], dict[str, int](), Namer(settings), list[int]()
    for row in sheet.table.rows:
        if row.mistake:
            problems.append(f"row {row.number}, column {row.mistake}")
            continue
        fields, mistakes = _fields(sheet, row, pictures or {})
        given_id, row_id = fields.pop("id", None), ""
        if isinstance(own := fields.get("metadata", {}), dict):
            own = defaults.get("metadata", {}) | own
            whole = {key: as_text(row.cells[name]) for name, key in passed.items() if name in row.cells}
            kept = shortened(whole, partial(_fits_beside, own))
            fields["metadata"] = own | kept
            if kept != whole:
                cut.append(row.number)
        classic = {"candidates": None} if fields.get("strategy") == "classic" else {}
        try:
            request = checked(request_of(defaults | classic | fields))
            if given_id is None:
                row_id = namer.name(request)
        except BadInput as error:
            mistakes.append(str(error))
        try:
            if given_id is not None:
                row_id = parse(Named, {"id": as_text(given_id)}).id
            if row_id and (first := rows_by_file.setdefault(file_key(row_id), row.number)) != row.number:
                raise BadInput(f"id: the same as in row {first}")
        except BadInput as error:
            mistakes.append(str(error))
        if mistakes:
            said = "; column ".join(_in_its_column(sheet, row, each) for each in mistakes)
            problems.append(f"row {row.number}, column {said}")
        else:
            jobs.append(SheetRow(row.number, row_id, request, given_id is not None))
    if problems:
        raise BadRows(sheet.name, problems)
    if cut:
        sheet.notes.append(f"Your own columns come back cut to 4 KB in all, in row {some_of(cut)}.")
    return jobs


def _passed_through(sheet: Sheet) -> tuple[dict[str, str], list[str]]:
    """Each other column's key in the metadata, and the mistakes in their names."""
    keys, problems, taken = {}, [], {column for _, column in sheet.fields}
    for column, header in sheet.table.columns.items():
        try:
            if column not in taken:
                keys[column] = metadata_key(column, header, may_be_a_field=not sheet.reading.prompt)
        except BadInput as error:
            problems.append(str(error))
    return keys, problems


def _fits_beside(own: dict[str, Any], passed: dict[str, str]) -> bool:
    return len(json.dumps(own | passed, ensure_ascii=False, separators=(",", ":")).encode()) <= METADATA_BYTES


class Namer:
    """A row with no id is named by what it asks. Stored runs have these names, so the recipe is fixed."""

    def __init__(self, settings: Settings | None) -> None:
        generator = settings.role("generator") if settings else None
        self.drawn_by = generator and (generator.sandbox, generator.kind, generator.model)
        self.seen: Counter[str] = Counter()

    def name(self, request: Request) -> str:
        asked = json.dumps(request.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        self.seen[asked] += 1
        words = "-".join(re.findall(r"[^\W_]+", request.prompt.lower()))[:40].strip("-")
        return f"{words or 'picture'}-{digest(repr((asked, self.seen[asked], self.drawn_by)))[:10]}"


def _fields(sheet: Sheet, row: TableRow, pictures: Pictures) -> tuple[dict[str, Any], list[str]]:
    """The row's fields, without those that have a mistake; and the mistakes."""
    fields: dict[str, Any] = {}
    mistakes = [
        f"{sheet.table.columns[column]}: {_formula_mistake(row.cells[column])}"
        for column in sheet.columns_used
        if FORMULA_ERROR.fullmatch(as_text(row.cells.get(column, "")))
    ]
    if sheet.reading.prompt:
        fields["prompt"] = value_of("prompt", filled_in(sheet.reading.prompt, sheet.table, row))
    for field, column in sheet.fields:
        if (cell := row.cells.get(column)) is None:
            continue
        if field != "prompt" and FORMULA_ERROR.fullmatch(as_text(cell)):
            continue
        try:
            if field in fields:
                raise BadInput(f"{column}: another column gives this row's {field} too")
            if field in NUMBERS:  # 0.85 may be shown as 0.9, and 1200 as 1,200.
                cell = row.exact.get(column, cell)
            value = cell if field == "id" else value_of(field, cell)
            fields[field] = _uris(field, value, pictures) if field in PICTURE_FIELDS else value
        except BadInput as error:
            mistakes.append(str(error))
    if mistakes and "image" not in fields:
        fields["mask"] = None  # Or a picture that is not found would be told twice.
    return fields, mistakes


def _formula_mistake(cell: str) -> str:
    if cell == UNSAVED:
        return "its formula has no saved value; open the workbook in a spreadsheet, and save it"
    return f"its formula gave {cell}; mend that, or type the value"


def _uris(field: str, value: Any, pictures: Pictures) -> Any:
    uris, problems = [], []
    for name in _listed(value):
        found = pictures.get(name, name) if isinstance(name, str) else name
        if not isinstance(found, BadInput):
            uris.append(found)
        elif "://" not in name and SEVERAL_FILES.search(name):
            cure = "put | between them" if isinstance(value, list) else "it takes one"
            problems.append(f"{one_line(name, 80)} names several pictures; {cure}")
        else:
            problems.append(str(found))
    if problems:
        raise BadInput(f"{field}: {'; '.join(dict.fromkeys(problems))}")
    return uris if isinstance(value, list) else uris[0]


def _in_its_column(sheet: Sheet, row: TableRow, mistake: str) -> str:
    """A mistake begins with its field. The user knows the column."""
    field, _, words = mistake.partition(": ")
    if header := sheet.reading.columns.get(field):
        return f"{one_line(header, 60)} ({field}): {words}"
    if field == "mask_part" and field not in sheet.table.columns:
        return f"mask: {words}, in a column mask_part"
    if field in OFTEN_THEIRS and field in row.cells and not sheet.reading.prompt:
        cell = as_text(row.cells[field])
        # A file's name is surely meant as a picture.
        if "://" in cell or not re.search(r"\.[a-zA-Z]{3,4}$|^#", cell):
            return f"{mistake} (to only pass the column through, call it metadata.{field})"
    return mistake


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
