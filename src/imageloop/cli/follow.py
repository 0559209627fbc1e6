"""Following a run on standard error: plain lines in a pipe, a live view in a terminal."""

import asyncio
import re
import sys
import time
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Protocol

from imageloop.cli.common import say
from imageloop.cli.output import NO_WORKER, lines_for
from imageloop.client import Client
from imageloop.domain.events import Event
from imageloop.domain.phrases import doing
from imageloop.domain.result import Status, Vitals
from imageloop.domain.run import Run, advanced
from imageloop.errors import NotFound, Unavailable

POLL_SECONDS, SLOWEST_POLL_SECONDS = 0.7, 30


class View(Protocol):
    async def happened(self, event: Event, run: Run | None) -> None: ...
    def pending(self, vitals: Vitals) -> None: ...
    def warn(self, warning: str) -> None: ...


class PlainLines:
    def __init__(self) -> None:
        self.said: set[str] = set()

    async def happened(self, event: Event, run: Run | None) -> None:
        for line in lines_for(event, run):
            say(line)

    def pending(self, vitals: Vitals) -> None:
        for activity in vitals.activities:
            # A countdown is one line, not one a second.
            key = f"{activity.step} {activity.round}.{activity.slot} {re.sub('[0-9]', '', activity.note)}"
            if key not in self.said:
                self.said.add(key)
                say(f"round {activity.round}: {doing(activity)}")
        if vitals.waiting_for_worker and NO_WORKER not in self.said:
            self.said.add(NO_WORKER)
            say(NO_WORKER)

    def warn(self, warning: str) -> None:
        say(f"Note: {warning}")


async def follow(client: Client, run_id: str, *, until_review: bool = False) -> Status:
    """Show each step as it happens, and return how the run ended."""
    opened: AbstractAsyncContextManager[View] = nullcontext(PlainLines())
    if sys.stderr.isatty():
        from imageloop.cli.terminal import live_view

        opened = live_view(client)
    async with opened as view:
        polling = asyncio.create_task(_poll(client, run_id, view))
        try:
            narrator = Narrator(run_id, view)
            async for event in client.events(run_id):
                await narrator.tell(event)
                polling.cancel()  # Something new has begun, so look often again.
                polling = asyncio.create_task(_poll(client, run_id, view))
                if until_review and await client.awaits_review(run_id, event):
                    return await client.status(run_id)
        finally:
            polling.cancel()
    return await client.ending(run_id)


class Narrator:
    def __init__(self, run_id: str, view: View) -> None:
        self.id, self.view = run_id, view
        self.run: Run | None = None
        self.warned: set[str] = set()

    async def tell(self, event: Event) -> None:
        self.run = advanced(self.run, self.id, event)
        for warning in event.warnings:
            if warning not in self.warned:
                self.warned.add(warning)
                self.view.warn(warning)
        await self.view.happened(event, self.run)


def poll_delay(unchanged_seconds: float) -> float:
    """The longer nothing changes, the less often Temporal is asked. Events need no polling."""
    return min(max(POLL_SECONDS, unchanged_seconds / 5), SLOWEST_POLL_SECONDS)


async def _poll(client: Client, run_id: str, view: View) -> None:
    reachable, progress, changed_at = True, None, time.monotonic()
    while True:
        await asyncio.sleep(poll_delay(time.monotonic() - changed_at))
        try:
            with suppress(NotFound):
                view.pending(vitals := await (await client.cluster()).vitals(run_id))
                if (now := [activity.progress for activity in vitals.activities]) != progress:
                    progress, changed_at = now, time.monotonic()
            reachable = True
        except Unavailable as error:
            if reachable:
                view.warn(f"{error}. Waiting for it to come back.")
            reachable = False
