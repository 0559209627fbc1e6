"""A run's page: watch it, review it, cancel it."""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from imageloop.batches import run_ids
from imageloop.client import Client
from imageloop.domain.names import run_path
from imageloop.domain.request import Region, Review
from imageloop.errors import BadInput, Conflict, Unavailable
from imageloop.gateway.dependencies import ClientDep, PathId
from imageloop.gateway.pages.forms import Form
from imageloop.views.render import page
from imageloop.views.run_view import RunView

SIDES = tuple(Region.model_fields)

router = APIRouter()


@router.get("/runs/{id}")
async def show(run_id: PathId, client: ClientDep, pick: str = "") -> str:
    return await _page(client, await _view(client, run_id, pick), Form())


@router.post("/runs/{id}")
async def review(run_id: PathId, http: Request, client: ClientDep) -> Response:
    form, sent = Form(), await http.form()
    for name in ("action", "pick", "asked", "changes", "box", *SIDES):
        form.type_in(name, str(sent.get(name, "")))
    answer, asked = _answer_in(form), form.texts["asked"]
    if answer and await _is_taken(client, run_id, answer, asked, form):
        return RedirectResponse(run_path(run_id), 303)
    view = await _view(client, run_id, form.texts["pick"])
    return HTMLResponse(await _page(client, view, form), 409 if answer else 422)


@router.get("/runs/{id}/cancel")
async def confirm_cancel(run_id: PathId, client: ClientDep) -> Response:
    if (run := await client.status(run_id)).state != "running":
        return RedirectResponse(run_path(run_id), 303)
    return HTMLResponse(page("cancel", run=run))


@router.post("/runs/{id}/cancel")
async def cancel(run_id: PathId, client: ClientDep) -> Response:
    await client.cancel(run_id)
    return RedirectResponse(run_path(run_id), 303)


async def _is_taken(client: Client, run_id: str, answer: Review, asked: str, form: Form) -> bool:
    """Whether this is the run's answer to its call number `asked`. If not, the form says why."""
    if asked == str((await _view(client, run_id, "")).times_asked):
        try:
            await client.review(run_id, answer)
            return True
        except (BadInput, Unavailable) as error:
            form.refuse(error)
        except Conflict:
            pass  # Another answer came first, perhaps this one's twin from a double click.
    # The status first: an answer moves from there to the events, and must not be missed on its way.
    first = RunView(await client.status(run_id), await client.events_so_far(run_id)).answers.get(asked)
    if first != answer:
        why = "Someone else answered first" if first else "The run no longer waits for this"
        form.refuse(f"{why}, so your answer was not sent")
    return first == answer


def _answer_in(form: Form) -> Review | None:
    texts = form.texts
    values: dict[str, object] = dict(zip(("round", "slot"), texts["pick"].split("."), strict=False))
    if texts["action"] == "change":
        values |= {"changes": texts["changes"].strip(), "box": _box_in(form)}
        if not values["changes"]:
            form.refuse("changes: Say what should change")
    return form.checked(Review, values | {"action": texts["action"]})


def _box_in(form: Form) -> Region | None:
    if any(form.texts[side] for side in SIDES):
        try:
            return Region(**{side: float(form.texts[side]) / 100 for side in SIDES})
        except ValueError:
            form.refuse("box: Give all four edges, from 0 to 100: left before right, and top before bottom")
    return None


async def _view(client: Client, run_id: str, pick: str) -> RunView:
    # The events first: live.js goes by their number, so they must not be newer than the status.
    events = await client.events_so_far(run_id)
    return RunView(await client.status(run_id), events, pick)


async def _page(client: Client, view: RunView, form: Form) -> str:
    temporal_url = None
    with suppress(Unavailable):  # An ended run is read from the store.
        temporal_url = (await client.cluster()).temporal.run_url(view.status.id)
    batch_id = ""
    with suppress(Unavailable):
        batch_id = await asyncio.to_thread(run_ids.owner, client.archive, view.status.id)
    return page("run", view=view, batch_id=batch_id, form=form, temporal_url=temporal_url)
