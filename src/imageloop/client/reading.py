"""Reading runs. A finished one comes from the store, and any other from Temporal."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

from imageloop.client.base import BaseClient
from imageloop.client.listing import Listing, page_of_runs
from imageloop.domain.events import Event
from imageloop.domain.listing import Page, Summary
from imageloop.domain.messages import Manifest
from imageloop.domain.result import Status
from imageloop.errors import NotFound, RunFailed, Unavailable

if TYPE_CHECKING:
    pass


class ReadingClient(BaseClient):
    async def status(self, run_id: str) -> Status:
        """The result so far. It needs no worker."""
        if manifest := await self.manifest(run_id):
            return manifest.result
        try:
            return await (await self.cluster()).status(run_id)
        except (NotFound, Unavailable) as error:
            return (await self._stored(run_id, error)).result

    async def ending(self, run_id: str) -> Status:
        """Wait for the run to end, however it does."""
        if manifest := await self.manifest(run_id):
            return manifest.result
        try:
            result = await (await self.cluster()).result(run_id)
        except (NotFound, Unavailable) as error:
            return (await self._stored(run_id, error)).result
        return manifest.result if (manifest := await self.manifest(run_id)) else result

    async def result(self, run_id: str) -> Status:
        """Wait for the result. A run that ends without one raises `RunFailed`."""
        result = await self.ending(run_id)
        if result.state == "failed":
            raise RunFailed(result.error)
        return result

    async def events(self, run_id: str) -> AsyncIterator[Event]:
        """Every event from the run's start, as it happens. The last is of type `ended`."""
        if not (manifest := await self.manifest(run_id)):
            try:
                async for event in (await self.cluster()).follow(run_id):
                    yield event
                return
            except (NotFound, Unavailable) as error:
                manifest = await self._stored(run_id, error)
        for event in manifest.events:
            yield event

    async def events_so_far(self, run_id: str) -> list[Event]:
        if manifest := await self.manifest(run_id):
            return manifest.events
        try:
            return (await (await self.cluster()).read(run_id)).events
        except (NotFound, Unavailable) as error:
            return (await self._stored(run_id, error)).events

    async def awaits_review(self, run_id: str, event: Event) -> bool:
        """Whether this event is a call for review that nobody has answered."""
        if event.type != "review" or await self.manifest(run_id):
            return False
        reader = await (await self.cluster()).read(run_id)
        return reader.events[-1] == event and not reader.unread

    async def waits_in_vain(self, status: Status) -> bool:
        """Whether no worker will come. One that is far behind looks like none, until it asks for more."""
        if not status.waiting_for_worker:
            return False
        runs = await self.cluster()
        return runs.temporal.embedded or not await runs.pollers(await runs.queue_of(status.id))

    async def runs(
        self,
        limit: int = 20,
        after: str | None = None,
        *,
        q: str | None = None,
        state: str | None = None,
        batch: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Page:
        """A page of runs: open ones, then ended ones, newest first. Pass its `next` as `after` for more.

        `q` is words of the prompt, id or metadata. `state` is a run's state, `accepted`, `not-accepted`
        or `waiting` (for a review). The dates bound a run's end, or an open run's start.
        """
        return await page_of_runs(self, limit, after, q or "", state, batch, since, until)

    async def reruns(self, *run_ids: str) -> dict[str, list[Summary]]:
        """For each of these runs that has any: its reruns and theirs, open or ended, oldest first."""
        return await (await Listing.of(self, with_requests=True)).reruns(run_ids)

    async def _stored(self, run_id: str, otherwise: Exception) -> Manifest:
        """When Temporal can't tell: whatever this store has under the id, even a failure."""
        for failed in (False, True):
            with suppress(Unavailable):
                if manifest := await asyncio.to_thread(self.archive.manifest, run_id, failed=failed):
                    return manifest
        raise otherwise
