"""/v1/batches."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from imageloop.batches import actions, results
from imageloop.batches.api import ROWS_SHOWN, BatchBudget, BatchState, BatchSummary, NewBatch
from imageloop.batches.collect import collected, picture_or_none
from imageloop.client import Client, new_id
from imageloop.domain.batch.record import Batch
from imageloop.domain.model import parse
from imageloop.domain.names import file_stem
from imageloop.domain.request import Review
from imageloop.errors import Unavailable
from imageloop.gateway.dependencies import BaseUrl, ClientDep
from imageloop.gateway.runs import MAX_WAIT_SECONDS
from imageloop.storage.batches import latest

MEDIA_TYPES = {
    "zip": "application/zip",
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
FILES: dict[int | str, dict[str, Any]] = {200: {"content": {kind: {} for kind in MEDIA_TYPES.values()}}}

router = APIRouter()


class RowReview(Review):
    run: str | None = Field(default=None, description="One of the row's runs; by default the delivered one.")


async def _reply(client: Client, base_url: str, batch: Batch, *page: int) -> BatchState:
    state = BatchState.of(batch, await client.setup(), base_url, *page)
    with suppress(Unavailable):
        state.waits_for = await actions.waits_for(client, batch)
    return state


@router.post("/batches", status_code=202)
async def start_batch(new: NewBatch, client: ClientDep, base_url: BaseUrl, response: Response) -> BatchState:
    """Start a batch. The same id again keeps what is delivered, and draws the rows that changed or failed."""
    batch_id = new.id or new_id()
    sheet = await actions.submission_of(client, new, batch_id)
    batch = await actions.take_sheet(client, batch_id, sheet, start=new.start)
    response.headers["Location"] = f"/v1/batches/{batch.id}"
    return await _reply(client, base_url, batch)


@router.get("/batches")
async def list_batches(
    client: ClientDep,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> list[BatchSummary]:
    """The latest to change come first."""
    found = await asyncio.to_thread(latest, client.archive.store, limit, offset)
    return [BatchSummary.from_heading(batch) for batch in found]


@router.get("/batches/{id}")
async def get_batch(
    id: str,
    client: ClientDep,
    base_url: BaseUrl,
    wait: Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait while it runs")] = 0,
    limit: Annotated[int, Query(ge=0, le=1000)] = ROWS_SHOWN,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> BatchState:
    """How it stands, and a page of its rows."""
    batch, deadline = await client.batch(id), time.monotonic() + wait
    while batch.state == "running" and time.monotonic() < deadline:
        await asyncio.sleep(0.25)
        batch = await client.batch(id)
    batch = await collected(client, batch, batch.rows[offset : offset + limit])
    return await _reply(client, base_url, batch, offset, limit)


@router.post("/batches/{id}/start", status_code=202)
async def resume_batch(
    id: str, client: ClientDep, base_url: BaseUrl, budget: BatchBudget | None = None
) -> BatchState:
    """Start the rows that are held, and try the failed ones again. A changed sheet that waits is taken."""
    batch = await actions.start(client, id, budget.max_cost if budget else None)
    return await _reply(client, base_url, batch)


@router.post("/batches/{id}/pause", status_code=202)
async def pause_batch(id: str, client: ClientDep, base_url: BaseUrl) -> BatchState:
    """Start no more rows. Those at work go on to their end."""
    return await _reply(client, base_url, await actions.pause(client, id))


@router.post("/batches/{id}/rows/{row}/redo", status_code=202)
async def redo_row(id: str, row: str, client: ClientDep, base_url: BaseUrl) -> BatchState:
    """Draw another picture for the row with this id."""
    return await _reply(client, base_url, await actions.redo(client, id, unquote(row)))


@router.post("/batches/{id}/rows/{row}/review", status_code=202)
async def review_row(
    id: str, row: str, review: RowReview, client: ClientDep, base_url: BaseUrl
) -> BatchState:
    """Pick one of the row's pictures, or ask for a change to it. The row needn't wait for a review."""
    answer = parse(Review, review.model_dump(exclude={"run"}))
    return await _reply(client, base_url, await actions.review(client, id, unquote(row), review.run, answer))


@router.get("/batches/{id}/results.{kind}", response_class=Response, responses=FILES)
async def get_results(
    id: str, kind: Literal["zip", "csv", "xlsx"], client: ClientDep, base_url: BaseUrl
) -> Response:
    """The results so far: as `csv`, as `xlsx` with thumbnails, or as a `zip` of those and the pictures."""
    batch = await collected(client, await client.batch(id))
    name = f"{file_stem(PurePath(batch.name).stem or batch.id)}{'' if kind == 'zip' else '-results'}.{kind}"
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}
    if kind == "zip":
        return StreamingResponse(results.zipped(client, batch, base_url), 200, headers, MEDIA_TYPES[kind])
    if kind == "csv":
        return Response(await asyncio.to_thread(results.as_csv, batch), 200, headers, MEDIA_TYPES[kind])
    files = await results.illustrated(batch, partial(picture_or_none, client), base_url)
    return Response(files[results.WORKBOOK], 200, headers, MEDIA_TYPES[kind])
