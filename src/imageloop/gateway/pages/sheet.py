"""A sheet's way into a batch in the browser: the upload, its mistakes, and the form for its columns."""

import asyncio
import base64
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import FormData, UploadFile

from imageloop.batches import actions
from imageloop.batches.cells import FIELDS, request_of, value_of
from imageloop.batches.rows import BadRows, read_rows
from imageloop.batches.sheet import NoSuchColumn, Reading, filled_in, read_sheet
from imageloop.batches.tables import MAX_BYTES, Table, TableFile, TableRow, some_of
from imageloop.client import Client, new_id
from imageloop.domain.batch import plan
from imageloop.domain.batch.record import Batch
from imageloop.domain.model import Model, parse
from imageloop.domain.text import digest
from imageloop.errors import BadInput
from imageloop.gateway.dependencies import ClientDep
from imageloop.gateway.pictures import store_upload
from imageloop.storage.batches import head_key, latest
from imageloop.views.render import page

BATCHES_PER_PAGE, ROWS_PREVIEWED = 20, 5
DEFAULTS = ("style", "size", "max_rounds", "candidates", "review")
OPTIONS = (*DEFAULTS, "max_cost", "encoding")
COLUMNS = {f"column.{field}": field for field in ("id", *FIELDS)}

router = APIRouter()


class Sent(Model):
    """The files that have come with a form. They wait in the store, so that none is asked for twice."""

    name: str = ""
    base64: str = ""
    pictures: dict[str, str] = {}  # Each file's uri

    def file(self, typed: dict[str, str]) -> TableFile:
        return TableFile(self.name, base64.b64decode(self.base64), typed.get("encoding") or None)


@dataclass(frozen=True)
class Preview:
    name: str
    sheets: list[str]
    table: Table
    rows: list[TableRow]
    prompts: list[str]
    notes: list[str]

    @property
    def example(self) -> str:
        columns = self.table.columns
        header = columns.get("title") or columns.get("name") or next(iter(columns.values()))
        return f"{{{header}}} on a white floor"


@router.get("/batches")
async def batches(client: ClientDep, number: Annotated[int, Query(alias="page", ge=1)] = 1) -> str:
    found = await asyncio.to_thread(
        latest, client.archive.store, BATCHES_PER_PAGE, (number - 1) * BATCHES_PER_PAGE
    )
    more = len(found) == BATCHES_PER_PAGE
    return await _form(client, new_id(), {}, batches=found, next=more and number + 1)


@router.get("/batches/{id}/sheet")
async def changed_sheet(id: str, client: ClientDep) -> str:
    batch = await client.batch(id)
    reading = Reading.model_validate(batch.reading)
    typed = {"max_cost": batch.max_cost, "prompt": reading.prompt, "sheet_name": reading.sheet}
    typed |= {f"column.{field}": header for field, header in reading.columns.items()}
    return await _form(client, id, batch.defaults | typed, batch=batch)


async def _form(client: Client, batch_id: str, typed: dict[str, Any], **values: object) -> str:
    setup = await client.setup()
    known = {"priced": setup and setup.priced, "fields": FIELDS, "options": OPTIONS}
    return page("batch_sheet", batch_id=batch_id, typed=typed, **known, **values)


@router.post("/batches/{id}")
async def upload(id: str, request: Request, client: ClientDep) -> Response:
    """`id` is the form's. A double click makes one batch, and another sheet in the same form another."""
    head_key(id)  # It must be fit to name the files that are kept.
    return await _upload(client, request, id, None)


@router.post("/batches/{id}/sheet")
async def upload_changed(id: str, request: Request, client: ClientDep) -> Response:
    return await _upload(client, request, id, await client.batch(id))


async def _upload(client: Client, request: Request, batch_id: str, before: Batch | None) -> Response:
    """Nothing is drawn or changed yet."""
    async with request.form() as form:
        typed = {
            name: text.replace("\r\n", "\n").strip()
            for name in (*OPTIONS, *COLUMNS, "prompt", "sheet_name")
            if isinstance(text := form.get(name), str)
        }
        sent, unreadable = await _received(client, batch_id, form)
        only_a_preview = form.get("action") == "preview"
    file, mistake = sent.file(typed), None
    try:
        if not sent.name:
            raise BadInput("Choose a spreadsheet.")
        if not only_a_preview:
            sheet = await _submission(client, file, typed, sent, unreadable, before)
            own_id = batch_id if before else batch_id[:60] + digest(sheet.model_dump_json())[:6]
            if before or not await version_of(client, own_id):
                await actions.take_sheet(client, own_id, sheet, start=False)
            return RedirectResponse(f"/batches/{own_id}", 303)
    except BadInput as error:
        mistake = error

    preview, kept = None, ""
    if sent.name:
        if only_a_preview or isinstance(mistake, NoSuchColumn) or typed.get("prompt") or "column.id" in typed:
            try:
                preview, problem = await asyncio.to_thread(_preview, file, typed)
                mistake = mistake or problem
            except BadInput as error:
                mistake = error
        records = await client.records()
        kept = await asyncio.to_thread(records.add_file, batch_id, sent.model_dump_json().encode())
    if isinstance(mistake, NoSuchColumn) and not typed.get("prompt"):
        # The first time, this is no mistake: it is the way to the form.
        asked = "column.id" in typed and not only_a_preview
        mistake = BadInput("prompt: say what each picture should show") if asked else None
    problems = mistake.problems if isinstance(mistake, BadRows) else []
    values = {"batch": before, "kept": kept, "preview": preview, "problems": problems}
    errors = _by_field(mistake, [*OPTIONS, *(["prompt"] if preview else [])])
    return HTMLResponse(
        await _form(client, batch_id, typed, errors=errors, **values), 422 if mistake else 200
    )


def _by_field(mistake: BadInput | None, fields: list[str]) -> dict[str, str]:
    field, _, words = str(mistake).removeprefix("--").partition(": ")
    if not mistake:
        return {}
    return {field: words} if field in fields else {"sheet": str(mistake)}


async def _received(client: Client, batch_id: str, form: FormData) -> tuple[Sent, dict[str, str]]:
    """This form's files, over those of the one before it; and why each that is no picture is none."""
    sent, kept = Sent(), form.get("kept")
    if isinstance(kept, str) and re.fullmatch("[0-9a-f]{1,64}", kept):
        data = await asyncio.to_thread((await client.records()).file, batch_id, kept)
        with suppress(ValueError):  # `prune` may have taken it.
            sent = Sent.model_validate_json(data or b"")
    name, encoded, pictures, unreadable = sent.name, sent.base64, dict(sent.pictures), {}
    if isinstance(file := form.get("sheet"), UploadFile) and file.filename:
        name = PureWindowsPath(file.filename).name[:200]
        encoded = base64.b64encode(await file.read(MAX_BYTES + 1)).decode()
    for each in form.getlist("pictures"):
        if isinstance(each, UploadFile) and each.filename:
            try:
                pictures[_key(each.filename)] = (await store_upload(client, each.filename, each)).uri
            except BadInput as error:
                unreadable[_key(each.filename)] = str(error)
    return Sent(name=name, base64=encoded, pictures=pictures), unreadable


def _reading(typed: dict[str, str]) -> Reading:
    columns = {field: typed[name] for name, field in COLUMNS.items() if typed.get(name)}
    given = {"prompt": typed.get("prompt") or None, "sheet": typed.get("sheet_name") or None}
    return parse(Reading, given | {"columns": columns})


def _preview(file: TableFile, typed: dict[str, str]) -> tuple[Preview, BadInput | None]:
    """With the prompts that the form makes; or else with the table alone, and why."""
    try:
        sheet = read_sheet(file, _reading(typed))
    except BadInput as error:
        table = file.table(set(), sheet=typed.get("sheet_name") or None)
        return Preview(file.name, file.sheets, table, table.rows[:ROWS_PREVIEWED], [], table.notes), error
    rows, template = sheet.table.rows[:ROWS_PREVIEWED], sheet.reading.prompt
    prompts = [filled_in(template, sheet.table, row) for row in rows] if template else []
    return Preview(file.name, file.sheets, sheet.table, rows, prompts, sheet.notes), None


async def _submission(
    client: Client,
    file: TableFile,
    typed: dict[str, str],
    sent: Sent,
    unreadable: dict[str, str],
    before: Batch | None,
) -> actions.Submission:
    sheet = await asyncio.to_thread(read_sheet, file, _reading(typed))
    defaults = _defaults({field: text for field, text in typed.items() if text and field in DEFAULTS})
    pictures, named_as = (before.pictures if before else {}) | sent.pictures, dict[str, str]()

    async def uploaded(cell: str) -> str:
        if (other := named_as.setdefault(key := _key(cell), cell)).casefold() != cell.casefold():
            raise BadInput(f"{cell} and {other} have one file name; rename one")
        if key in unreadable:
            raise BadInput(unreadable[key])
        if key not in pictures or "://" in cell:
            raise BadInput(f"{cell} is not among the pictures that were uploaded with the sheet")
        return pictures[key]

    max_cost = max_cost_in(typed.get("max_cost", ""))
    jobs, notes = await read_rows(client, sheet, defaults, uploaded), sheet.notes
    if unused := [key for key in sent.pictures | unreadable if key not in named_as]:
        cure = "Name a picture in a column image, mask or references, or choose the column that does"
        notes = [f"No row uses {some_of(unused)}. {cure}.", *notes]
    reading = sheet.reading.model_dump(exclude_defaults=True)
    settings = {"defaults": defaults, "pictures": pictures, "reading": reading}
    return actions.Submission(name=file.name, jobs=jobs, notes=notes, max_cost=max_cost, settings=settings)


def max_cost_in(typed: str) -> plan.MaxCost:
    if typed.lower() == "none":
        return "none"
    return _defaults({"max_cost": typed})["max_cost"] if typed else None


async def version_of(client: Client, batch_id: str) -> str:
    return await asyncio.to_thread((await client.records()).version, batch_id)


def _defaults(typed: dict[str, str]) -> dict[str, Any]:
    fields = {name: value_of(name, text) for name, text in typed.items()}
    return request_of(fields | {"prompt": "any"}).model_dump(include=set(typed))


def _key(path: str) -> str:
    """A browser sends a file's name alone, and a Mac spells its accents apart."""
    return unicodedata.normalize("NFC", PureWindowsPath(path).name).casefold()
