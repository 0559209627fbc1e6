"""A run's events as server-sent events. An event's id is its place in the run, on every gateway alike."""

import asyncio
import json
from collections.abc import AsyncIterator

from imageloop.client import Client
from imageloop.domain.links import located
from imageloop.domain.run import advanced

KEEP_ALIVE_SECONDS = 15


async def event_stream(client: Client, run_id: str, after: int, base_url: str) -> AsyncIterator[str]:
    messages = _messages(client, run_id, after, base_url)
    coming = asyncio.ensure_future(anext(messages, None))
    try:
        while True:
            await asyncio.wait([coming], timeout=KEEP_ALIVE_SECONDS)
            if not coming.done():
                yield ": still running\n\n"  # Proxies close a quiet connection.
            elif message := coming.result():
                yield message
                coming = asyncio.ensure_future(anext(messages, None))
            else:
                return
    finally:
        coming.cancel()


async def _messages(client: Client, run_id: str, after: int, base_url: str) -> AsyncIterator[str]:
    run, number = None, 0
    async for event in client.events(run_id):
        run, number = advanced(run, run_id, event), number + 1
        if number <= after and event.type != "ended":
            continue
        data = event.model_dump(mode="json")
        if run and event.type in ("drawn", "judged"):
            candidate = run.candidates[event.round, event.slot]
            image = located(candidate.image, base_url)
            data |= candidate.model_copy(update={"image": image}).model_dump(mode="json")
        yield f"id: {number}\nevent: {event.type}\ndata: {json.dumps(data)}\n\n"
