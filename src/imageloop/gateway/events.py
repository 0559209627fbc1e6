"""A run's events as server-sent events. An event's id is its place in the run, on every gateway alike."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException
from fastapi.sse import EventSourceResponse, ServerSentEvent

from imageloop.domain.links import located
from imageloop.domain.run import advanced
from imageloop.gateway.dependencies import BaseUrl, ClientDep, PathId

router = APIRouter()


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
    run, number = None, 0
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
