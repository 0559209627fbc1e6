"""A batch's results as files: a CSV, a workbook with thumbnails, a contact sheet, and a ZIP of the lot."""

import asyncio
import csv
import io
import re
import time
import zipfile
from collections.abc import AsyncIterator, Awaitable, Callable, Container
from contextlib import suppress
from functools import partial

from imageloop import pictures
from imageloop.batches.collect import for_each, picture_or_none
from imageloop.client import Client
from imageloop.domain.batch.record import Batch, Outcome, OwedRun, Row
from imageloop.domain.result import Image
from imageloop.domain.text import one_line
from imageloop.errors import BadInput
from imageloop.views.render import render

CSV, WORKBOOK, CONTACT_SHEET = "results.csv", "results.xlsx", "contact-sheet.html"
THUMBNAIL_SIDE, CELL_SIDE = 256, 128
WIDE_COLUMNS = {"prompt", "final_prompt", "problem", "warnings"}
Cell = str | float | bool | None


def cells_of(row: Row) -> dict[str, Cell]:
    shown, usage = row.shown or Outcome(run=row.open_run, state="running"), row.usage + row.usage_in_review
    owed = {"held": "waiting", "waiting": "waiting", "drawing": "running", "review": "running"}
    return {
        "row": row.number,
        "id": row.id,
        "prompt": row.request.prompt,
        "state": owed.get(row.standing, shown.state),
        "accepted": shown.accepted,
        "score": None if shown.score is None else round(shown.score, 3),
        "stop_reason": shown.stop_reason,
        "rounds": shown.rounds,
        "file": row.file,
        "problem": row.problem,
        "warnings": shown.warnings,
        "run": shown.run,
        "checks_passed": f"{shown.passed} of {shown.checks}" if shown.checks else None,
        "picked": shown.picked,
        "seed": shown.seed,
        "final_prompt": shown.prompt,
        "refiner": shown.refiner,
        "generator": shown.generator,
        "critic": shown.critic,
        "pictures": usage.images,
        "tokens": usage.tokens,
        "cost": usage.cost,
    }


def table_of(batch: Batch) -> tuple[list[str], list[list[Cell]]]:
    """The headers and rows. The sheet's own columns come last."""
    rows = [(cells_of(row), row.request.metadata) for row in batch.rows]
    ours, theirs = list(rows[0][0]), list(dict.fromkeys(key for _, metadata in rows for key in metadata))
    headers = [*ours, *(f"metadata.{key}" if key.lower() in ours else key for key in theirs)]
    return headers, [[*cells.values(), *map(metadata.get, theirs)] for cells, metadata in rows]


def as_csv(batch: Batch) -> bytes:
    headers, rows = table_of(batch)
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(
        [map(inert, headers), *(map(inert, row) for row in rows)]
    )
    return text.getvalue().encode("utf-8-sig")  # The mark in front is how Excel knows UTF-8.


def inert(cell: Cell) -> str:
    """Text that no spreadsheet takes for a formula, even one that splits the line at semicolons."""
    text = "" if cell is None else str(cell).lower() if isinstance(cell, bool) else str(cell)
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", one_line(text, 5000))


def as_workbook(batch: Batch, thumbnails: list[bytes]) -> bytes:
    from xlsxwriter import Workbook  # type: ignore[import-untyped]

    headers, rows = table_of(batch)
    file = io.BytesIO()
    with Workbook(file, {"in_memory": True}) as book:
        sheet = book.add_worksheet("results")
        plain = book.add_format({"valign": "top"})
        text = book.add_format({"valign": "top", "text_wrap": True, "num_format": "@"})
        for line, cells in enumerate([list[Cell](headers), *rows]):
            for column, cell in enumerate(cells, 1):
                if isinstance(cell, str) and cell.startswith("<r>"):  # The library would take it for XML.
                    sheet.write_rich_string(line, column, cell[0], plain, cell[1:], text)
                elif isinstance(cell, str) and cell:
                    sheet.write_string(line, column, cell, text)
                elif cell != "":
                    sheet.write(line, column, cell, plain)
        sheet.write_string(0, 0, "thumbnail", text)
        sheet.set_column_pixels(0, 0, CELL_SIDE + 4)
        for column, header in enumerate(headers, 1):
            sheet.set_column(column, column, 40 if header in WIDE_COLUMNS else 15)
        scale = CELL_SIDE / THUMBNAIL_SIDE
        for line, (row, jpeg) in enumerate(zip(batch.rows, thumbnails, strict=True), 1):
            if jpeg:
                sheet.set_row_pixels(line, CELL_SIDE + 4)
                placed = {
                    "x_scale": scale,
                    "y_scale": scale,
                    "x_offset": 2,
                    "y_offset": 2,
                    "object_position": 1,
                }
                sheet.insert_image(
                    line, 0, "row.jpg", placed | {"image_data": io.BytesIO(jpeg), "description": row.id}
                )
        sheet.freeze_panes(1, 1)
        sheet.autofilter(0, 0, len(rows), len(headers))
    return file.getvalue()


def as_contact_sheet(batch: Batch, thumbnails: list[bytes], base_url: str) -> bytes:
    """The misses come first, worst first: they are what needs a look."""

    def nearness(row: Row) -> tuple[float, ...]:
        shown = row.shown
        if row.standing == "accepted" or not shown or shown.score is None:
            return ()
        return shown.passed / shown.checks if shown.checks else shown.score, shown.score

    urls = [jpeg and pictures.data_url(jpeg) for jpeg in thumbnails]
    tiles = sorted(zip(batch.rows, urls, strict=True), key=lambda tile: nearness(tile[0]))
    groups = {
        heading: [tile for tile in tiles if (tile[0].standing == "accepted") == accepted]
        for heading, accepted in (("Need a look", False), ("Accepted", True))
    }
    return render("sheet", title=batch.name, batch=batch, groups=groups, base_url=base_url).encode(
        errors="replace"
    )


async def illustrated(
    batch: Batch, read: Callable[[Image], Awaitable[bytes | None]], base_url: str
) -> dict[str, bytes]:
    """The files that show pictures, by name."""

    async def thumbnail(row: Row) -> bytes:
        with suppress(BadInput):
            if row.shown and row.shown.image and (data := await read(row.shown.image)):
                return await asyncio.to_thread(pictures.thumbnail, data, THUMBNAIL_SIDE)
        return b""

    thumbnails = await for_each(batch.rows, thumbnail)
    return {
        WORKBOOK: await asyncio.to_thread(as_workbook, batch, thumbnails),
        CONTACT_SHEET: await asyncio.to_thread(as_contact_sheet, batch, thumbnails, base_url),
    }


def without_files(batch: Batch, lost: Container[str]) -> Batch:
    """As it must be told, if these files could not be written."""

    def told(row: Row) -> Row:
        if not row.outcome or row.file not in lost:
            return row
        seen = Outcome(run=row.outcome.run, state="failed", problem="its stored picture is missing")
        return row.updated(outcome=None, order=OwedRun(stage="failed", seen=seen))

    return batch.updated(rows=list(map(told, batch.rows)))


class _Pipe(io.BytesIO):
    """What is written is taken away again, so `zipfile` must not go back."""

    def tell(self) -> int:
        raise OSError

    def take(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


async def zipped(client: Client, batch: Batch, base_url: str) -> AsyncIterator[bytes]:
    """What the command line puts in a folder, a piece at a time."""
    pipe, lost, read = _Pipe(), set(), partial(picture_or_none, client)
    with zipfile.ZipFile(pipe, "w") as archive:

        def add(name: str, data: bytes) -> bytes:
            entry = zipfile.ZipInfo(name, time.localtime()[:6])
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data)
            return pipe.take()

        for row in batch.rows:
            if row.outcome and row.outcome.image and (data := await read(row.outcome.image)):
                yield add(row.file, data)
            else:
                lost.add(row.file)
        batch = without_files(batch, lost)
        yield add(CSV, await asyncio.to_thread(as_csv, batch))
        for name, data in (await illustrated(batch, read, base_url)).items():
            yield add(name, data)
    yield pipe.take()
