"""A rerun, from a form that is filled in with an ended run's request."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from imageloop.client import Client
from imageloop.domain.names import run_path
from imageloop.domain.request import MAX_ROUNDS
from imageloop.domain.request import Request as RunRequest
from imageloop.gateway.dependencies import ClientDep, PathId
from imageloop.gateway.pages.forms import Form, fresh_form, read_form, start_from, values_in
from imageloop.views.fields import texts_of
from imageloop.views.render import page

router = APIRouter()


@router.get("/runs/{id}/rerun")
async def rerun_form(run_id: PathId, client: ClientDep) -> str:
    return await _page(client, run_id, fresh_form(await _request_of(client, run_id)))


@router.post("/runs/{id}/rerun")
async def rerun(run_id: PathId, http: Request, client: ClientDep) -> Response:
    before, form = await _request_of(client, run_id), await read_form(http, client)
    # A field that was left alone keeps its exact value, even one that a form can't spell.
    shown = values_in(texts_of(before))
    changes = {name: value for name, value in values_in(form.texts).items() if value != shown[name]}
    offered = {str(number): number for number in await _rounds(client, run_id)}
    if not (from_round := offered.get(form.texts["from_round"], 0)):
        form.refuse("Choose where to start")
    values = before.model_dump(exclude_defaults=True) | changes
    values["rerun"] = {"id": run_id, "from_round": from_round}
    # The form's bound is of new rounds, and a request's counts the kept ones too.
    if new := form.checked(RunRequest, {"prompt": "any", "max_rounds": values.get("max_rounds")}):
        values["max_rounds"] = min(from_round - 1 + new.max_rounds, MAX_ROUNDS)
    if started := await start_from(client, form, values):
        return RedirectResponse(run_path(started), 303)
    return HTMLResponse(await _page(client, run_id, form), 422)


async def _request_of(client: Client, run_id: str) -> RunRequest:
    """The run's own request, with `max_rounds` as the rounds that it could draw itself."""
    request = await client.rerun_request(run_id, from_round=1)
    first = [event for event in await client.events_so_far(run_id) if event.type == "started"][-1].round
    return request.updated(max_rounds=max(request.max_rounds - first + 1, 1))


async def _rounds(client: Client, run_id: str) -> range:
    """Those that a rerun can start from."""
    return range(1, min(len((await client.status(run_id)).rounds) + 1, MAX_ROUNDS) + 1)


async def _page(client: Client, run_id: str, form: Form) -> str:
    run, rounds = await client.status(run_id), await _rounds(client, run_id)
    return page("rerun", run=run, rounds=rounds, form=form, setup=await client.setup())
