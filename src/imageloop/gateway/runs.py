"""/v1/runs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Response
from fastapi import Request as HttpRequest
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from imageloop.client import Client
from imageloop.config.callbacks import check_callback
from imageloop.domain.listing import FILTERS, Page
from imageloop.domain.model import parse
from imageloop.domain.names import located, run_path, with_urls
from imageloop.domain.request import Named, Request, Review, RunId
from imageloop.domain.result import Status
from imageloop.domain.run import advanced
from imageloop.errors import BadInput, Conflict, NotFound
from imageloop.gateway.dependencies import BaseUrl, ClientDep, PathId
from imageloop.gateway.pictures import PICTURE, saved_as
from imageloop.views.run_view import download_name

MAX_WAIT_SECONDS = 600
LIST_PARAMETERS = ("q", "state", "batch", "user", "since", "until", "limit", "after")

router = APIRouter()


class NewRun(Request):
    id: RunId | None = None


async def start_checked(client: Client, request: Request, run_id: str | None) -> str:
    """What the workers would refuse is refused here, before there is a run."""
    has_ended = run_id and await client.manifest(run_id)  # Then it is answered, whatever has changed since.
    if not has_ended:
        check_callback(client.settings, request.callback_url)
        await client.check(request)
    return await client.submit(request, id=run_id)


@router.post("/runs", status_code=202, response_model=Named, responses={200: {"model": Status}})
async def start_run(
    start: NewRun,
    client: ClientDep,
    base_url: BaseUrl,
    wait: Annotated[
        float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for the result")
    ] = 0,
) -> Response:
    """Start a run: 202 with its id, or 200 with its result if it ends within `wait`.

    The same id and request again attach to that run; with another request they are a 409.
    """
    request = parse(Request, start.model_dump(exclude={"id"}, exclude_unset=True))
    run_id = await start_checked(client, request, start.id)
    headers = {"Location": f"/v1{run_path(run_id)}"}
    if wait:
        with suppress(TimeoutError):
            result = with_urls(await asyncio.wait_for(client.ending(run_id), wait), base_url)
            return Response(result.model_dump_json(), 200, headers, "application/json")
    return JSONResponse({"id": run_id}, 202, headers)


@router.get("/runs")
async def list_runs(
    http: HttpRequest,
    client: ClientDep,
    base_url: BaseUrl,
    limit: Annotated[int, Query(ge=1, le=200)] = 20,
    after: Annotated[str | None, Query(description="`next` from the page before")] = None,
    q: Annotated[str | None, Query(description="Words of the prompt, id or metadata")] = None,
    state: Annotated[str | None, Query(description=f"One of {', '.join(FILTERS)}")] = None,
    batch: Annotated[str | None, Query(description="A batch's name")] = None,
    user: Annotated[str | None, Query(description="Exactly this `user`")] = None,
    since: Annotated[datetime | None, Query(description="In UTC, unless it has an offset")] = None,
    until: datetime | None = None,
) -> Page:
    """Find runs: open ones, then ended ones, newest first. `total`, `counts` and `usage` cover all pages.

    `metadata.NAME=VALUE` keeps the runs that have exactly that. An unknown parameter is a 422.
    """
    metadata: dict[str, str] = {}
    for name, value in http.query_params.multi_items():
        key = name.removeprefix("metadata.")
        if key != name and metadata.setdefault(key, value) == value:
            continue
        if name not in LIST_PARAMETERS or len(http.query_params.getlist(name)) > 1:
            known = ", ".join(LIST_PARAMETERS)
            raise BadInput(f"{name}: not a filter, or given twice; use {known} or metadata.NAME")
    since, until = (at and at.replace(tzinfo=at.tzinfo or UTC) for at in (since, until))
    page = await client.runs(
        limit, after, q=q, state=state, batch=batch, user=user, metadata=metadata, since=since, until=until
    )
    runs = [run.updated(image=run.image and located(run.image, base_url)) for run in page.runs]
    return page.updated(runs=runs)


@router.get("/runs/{id}")
async def get_run(run_id: PathId, client: ClientDep, base_url: BaseUrl) -> Status:
    """The result so far, and the run's state."""
    return with_urls(await client.status(run_id), base_url)


@router.delete("/runs/{id}")
async def delete_run(run_id: PathId, client: ClientDep) -> dict[str, list[str]]:
    """Remove a run for good, with the pictures that nothing else uses. An open one is cancelled first."""
    return {"deleted": await client.delete(run_id)}


@router.delete("/runs")
async def delete_runs(
    user: Annotated[str, Query(min_length=1)], http: HttpRequest, client: ClientDep
) -> dict[str, list[str]]:
    """Remove all the runs that have this `user`."""
    if len(http.query_params.multi_items()) > 1:
        raise BadInput("user: is the only filter here, and all of that user's runs would go")
    return {"deleted": await client.delete(user=user)}


@router.get("/runs/{id}/image", response_class=Response, responses=PICTURE)
async def get_image(run_id: PathId, client: ClientDep, best: bool = False) -> Response:
    """The accepted picture. Without one it is a 409, unless `best` asks for the best there is."""
    status = await client.status(run_id)
    if not status.best:
        raise (Conflict if status.state == "running" else NotFound)(f"run {run_id} has no picture")
    if not (status.accepted or best):
        raise Conflict(f"run {run_id} has no accepted picture; add ?best=true for its best one")
    image = status.best.image
    headers = saved_as(download_name(status, status.best), image.media_type)
    return Response(await client.picture(image), media_type=image.media_type, headers=headers)


@router.post("/runs/{id}/cancel", status_code=202)
async def cancel_run(run_id: PathId, client: ClientDep) -> dict[str, str]:
    """Stop a run. What it has made stays readable."""
    await client.cancel(run_id)
    return {"id": run_id}


@router.post("/runs/{id}/review", status_code=202)
async def review_run(run_id: PathId, review: Review, client: ClientDep) -> dict[str, str]:
    """Approve the best picture, pick another by `round` and `slot`, or ask for changes."""
    await client.review(run_id, review)
    return {"id": run_id}


async def _last_seen(
    run_id: PathId, client: ClientDep, last_event_id: Annotated[int, Header(ge=0)] = 0
) -> int:
    """A dependency, since a 404 or 204 must be decided before the stream starts."""
    so_far = await client.events_so_far(run_id)
    if so_far and so_far[-1].type == "ended" and last_event_id >= len(so_far):
        raise HTTPException(204)  # What stops a browser from reconnecting.
    return last_event_id


@router.get(
    "/runs/{id}/events",
    response_class=EventSourceResponse,
    responses={204: {"description": "Nothing is left to send"}},
)
async def follow_run(
    run_id: PathId, client: ClientDep, base_url: BaseUrl, last_seen: Annotated[int, Depends(_last_seen)]
) -> AsyncIterator[ServerSentEvent]:
    """Server-sent events from the run's start, or after `Last-Event-ID`. It closes at the run's end."""
    run, number = None, 0  # An event's id is its place in the run, on every gateway alike.
    async for event in client.events(run_id):
        run, number = advanced(run, run_id, event), number + 1
        if number <= last_seen and event.type != "ended":
            continue
        data = event.model_dump(mode="json")
        if run and event.type in ("drawn", "judged"):
            candidate = run.candidates[event.round, event.slot]
            image = located(candidate.image, base_url)
            data |= candidate.updated(image=image).model_dump(mode="json")
        yield ServerSentEvent(id=str(number), event=event.type, data=data)
