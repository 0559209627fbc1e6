"""A batch in the browser: start it, and go through its grid. Forms work without scripts."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from imageloop.batches import actions
from imageloop.batches.collect import collected, for_each, stored_report
from imageloop.client import Client
from imageloop.domain.batch import plan
from imageloop.domain.batch.record import WORDS, Row, Standing
from imageloop.domain.model import parse
from imageloop.domain.phrases import standing
from imageloop.domain.request import Review
from imageloop.domain.result import Candidate, Status
from imageloop.domain.text import digest
from imageloop.errors import BadInput, Conflict, ImageLoopError, NotFound, Unavailable
from imageloop.gateway.dependencies import ClientDep, FormText
from imageloop.gateway.errors import STATUS_OF
from imageloop.gateway.pages.sheet import max_cost_in, version_of
from imageloop.views.render import page


@dataclass(frozen=True)
class Choice:
    run: str
    place: str
    picture: Candidate
    chosen: bool


@dataclass(frozen=True)
class GridRow:
    row: Row
    choices: list[Choice]
    live: Status | None  # Its open run
    stored: set[str]  # Its runs that can still be read

    @property
    def words(self) -> str:
        """An open run knows better than the record, which hears only of its review and its end."""
        return standing(self.live) if self.live and self.live.state == "running" else self.row.words

    @property
    def run_id(self) -> str:
        """The run to link to. After `prune`, its id may be another's."""
        shown = self.row.shown
        return self.row.open_run or (shown.run if shown and shown.run in self.stored else "")

    @property
    def takes_answers(self) -> bool:
        if live := self.live:
            return live.awaits_review
        return self.row.standing not in ("drawing", "waiting")

    @property
    def version(self) -> str:
        return digest(f"{self.row.model_dump_json()} {len(self.choices)} {self.words}")[:12]


async def _grid_rows(client: Client, rows: list[Row]) -> list[GridRow]:
    return await for_each(rows, lambda row: _grid_row(client, row))


async def _grid_row(client: Client, row: Row) -> GridRow:
    runs = [report.status for run_id in row.runs if (report := await stored_report(client, run_id))]
    live = None
    with suppress(ImageLoopError):
        if row.open_run:
            runs.append(live := await client.status(row.open_run))
    # A rerun has its source's pictures too. The latest run that has one stands for it.
    choices, shown = dict[tuple[str, int], Choice](), row.shown
    is_changing = live and live.answer and live.answer.action == "change"
    best = live.best if live and live.review == "waiting" and not is_changing else shown
    chosen = (best.image, best.seed) if best else None
    for status in filter(row.has_run, runs):
        for each in status.candidates:
            choices[each.image.uri, each.seed] = Choice(
                status.id, each.place, each, (each.image, each.seed) == chosen
            )
    return GridRow(row, list(choices.values()), live, {run.id for run in runs if row.has_run(run)})


ROWS_PER_PAGE = 20
PageNumber = Annotated[int, Query(alias="page", ge=1)]

router = APIRouter()


@router.get("/batches/{id}")
async def show(
    id: str,
    client: ClientDep,
    show: Standing | None = None,
    number: PageNumber = 1,
    since: str | None = None,
) -> Response:
    """With `since`, the version that the page has, there is no reply unless the batch has changed."""
    if since and since == await version_of(client, id):
        return Response(status_code=204)
    return HTMLResponse(await _grid(client, id, show, number))


async def _grid(client: Client, batch_id: str, show: Standing | None, number: int, **values: object) -> str:
    version = await version_of(client, batch_id)  # First, so that it is never newer than the rows.
    batch = await client.batch(batch_id)
    rows = [row for row in batch.rows if show in (None, row.standing)]
    pages = max(-(-len(rows) // ROWS_PER_PAGE), 1)
    number = min(number, pages)
    rows = rows[(number - 1) * ROWS_PER_PAGE : number * ROWS_PER_PAGE]
    ids, setup = {row.id for row in rows}, await client.setup()
    batch, waits_for = await collected(client, batch, rows), ""
    with suppress(Unavailable):
        waits_for = await actions.waits_for(client, batch)
    return page(
        "batch",
        batch=batch,
        lines=await _grid_rows(client, [row for row in batch.rows if row.id in ids]),
        estimate=plan.estimate(batch, setup) if batch.can_start or waits_for == actions.NO_WORKFLOW else None,
        waits_for=waits_for,
        setup=setup,
        version=version,
        words=WORDS | {"drawing": "waiting for a worker"} if waits_for else WORDS,
        show=show,
        number=number,
        pages=pages,
        address=_address,
        **values,
    )


def _address(show: str | None, number: int = 1) -> str:
    query = urlencode({"show": show} if show else {})
    return f"?{query}&page={number}" if number > 1 else f"?{query}"


@router.post("/batches/{id}/start")
async def start(id: str, client: ClientDep, max_cost: FormText = "") -> Response:
    try:
        await actions.start(client, id, max_cost_in(max_cost.strip()))
    except BadInput as error:
        return HTMLResponse(await _grid(client, id, None, 1, error=str(error)), 422)
    return RedirectResponse(f"/batches/{id}", 303)


@router.post("/batches/{id}/keep")
async def keep_the_old_sheet(id: str, client: ClientDep) -> Response:
    await actions.drop_draft(client, id)
    return RedirectResponse(f"/batches/{id}", 303)


@router.post("/batches/{id}/pause")
async def pause(id: str, client: ClientDep) -> Response:
    await actions.pause(client, id)
    return RedirectResponse(f"/batches/{id}", 303)


@router.post("/batches/{id}/rows")
async def act_on_row(
    id: str,
    client: ClientDep,
    row: FormText,
    action: FormText = "enter",
    picture: FormText = "",
    changes: FormText = "",
    show: Standing | None = None,
    number: PageNumber = 1,
) -> Response:
    place, _, run_id = picture.partition(" ")
    answer: dict[str, Any] = dict(zip(("round", "slot"), place.split("."), strict=False))
    is_change = changes.strip() and action != "pick"
    answer |= {"action": "change", "changes": changes.strip()} if is_change else {"action": "approve"}
    try:
        if action == "redo":
            batch = await actions.redo(client, id, row)
        elif not picture:
            raise BadInput("Choose a picture first.")
        elif action == "change" and not changes.strip():
            raise BadInput("Say what should change.")
        else:
            batch = await actions.review(client, id, row, run_id, parse(Review, answer, strict=False))
    except (BadInput, Conflict, NotFound) as error:
        mistake = {"row": row, "message": str(error), "changes": changes}
        return HTMLResponse(await _grid(client, id, show, number, mistake=mistake), STATUS_OF[type(error)])
    done = batch.row(row)
    return RedirectResponse(f"/batches/{id}{_address(show, number)}#row-{done and done.number}", 303)
