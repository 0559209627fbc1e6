"""A sheet, drawn into a folder: all that `imageloop batch` does, but for reading flags and printing."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Protocol

from imageloop.batches import actions, collect
from imageloop.batches.folder import OWN, Folder
from imageloop.batches.takeover import taken_over
from imageloop.client import Client, new_id
from imageloop.domain.batch import plan
from imageloop.domain.batch.plan import SheetRow
from imageloop.domain.batch.record import Batch, Row
from imageloop.domain.names import TASK_QUEUE
from imageloop.domain.phrases import counted
from imageloop.domain.setup import Setup
from imageloop.errors import NotFound, RunFailed, Unavailable
from imageloop.storage.manifests import Damaged

LOOK_SECONDS, FAR_LOOK_SECONDS = 0.05, 1  # At the record, to show it
ASK_SECONDS = 5  # With no change for so long, whether the workflow is still there
SECONDS_A_ROW = 0.002


@dataclass(frozen=True)
class Options:
    redo: Sequence[str] = ()
    parallel: int | None = None
    max_cost: plan.MaxCost = None


class Watcher(Protocol):
    def changed(self, batch: Batch) -> None: ...
    async def delivered(self, batch: Batch) -> None: ...


@dataclass
class Delivery:
    """Worked out with nothing written."""

    client: Client
    folder: Folder
    options: Options
    before: Batch
    change: collect.Change
    goes_on_with_redo: bool
    _filled: Batch | None = None

    async def begin(self) -> Batch:
        """Write the plan down, and deliver what is there already."""
        client, folder = self.client, self.folder
        await folder.save(self.before)  # First, so that a kill leaves no batch that the folder doesn't know.
        batch = await client.update_batch(self.before.id, self.change, missing=self.before)
        if batch.at_work:  # At once, so that from here on a kill changes nothing.
            await actions.woken(client, batch)
        at_hand = await asyncio.to_thread(lambda: folder.at_hand)
        images = [row.outcome.image for row in batch.rows if row.outcome and row.outcome.image]
        if to_come := [image.uri for image in images if image.sha256 not in at_hand]:
            await asyncio.to_thread(client.archive.hold, to_come)
        folder.ledger.redo = list(self.options.redo)
        told = await folder.fill(batch, thoroughly=True)
        if batch.at_work and not folder.is_illustrated:
            await folder.illustrate(told, await self.client.gateway_url())
        return told

    async def draw(self, watcher: Watcher, left_queues: Sequence[str] = ()) -> None:
        """Start the workflow, and keep the folder filled until no row is at work. A cancel pauses the batch.

        `left_queues` are of other models. Runs there are ended, and their rows go on from their pictures.
        """
        client, batch_id = self.client, self.before.id

        def started(batch: Batch) -> Batch:
            rows = list(map(_looked_at, batch.rows))
            return batch.updated(rows=rows, queue=client.queue or TASK_QUEUE, left_queues=list(left_queues))

        try:
            await actions.woken(client, await client.update_batch(batch_id, started))
            await self._watch(watcher)
        except asyncio.CancelledError:  # At once: the command's worker takes a while to stop.
            await self._pause()
            raise

    async def stop(self) -> None:
        """Leave the batch paused, and its folder whole."""
        with suppress(NotFound):  # It was stopped before it began.
            await self._pause()
            await self.folder.illustrate(await self._fill(), await self.client.gateway_url())

    async def _pause(self) -> None:
        await self.client.update_batch(self.before.id, partial(plan.held, why="The command was stopped."))

    async def _watch(self, watcher: Watcher) -> None:
        client, shown, runs = self.client, None, await self.client.cluster()
        is_near = client.archive.store.is_local and await client.shares_store()
        fill_at = ask_at = time.monotonic()
        while (batch := await client.batch(self.before.id)).at_work:
            began = time.monotonic()
            if batch is not shown:
                watcher.changed(shown := batch)
                ask_at = began + ASK_SECONDS
            if batch is not self._filled and began >= fill_at:
                await watcher.delivered(await self._fill())
                # The tables are written whole, so the longer they are, the less often.
                fill_at = began + max(10 * (time.monotonic() - began), len(batch.rows) * SECONDS_A_ROW)
            if began > ask_at:
                ask_at = began + ASK_SECONDS
                with suppress(Unavailable):
                    if not await runs.is_drawing(batch) and (await client.batch(batch.id)).at_work:
                        raise RunFailed("the batch's workflow was ended in Temporal; run this again to go on")
            await asyncio.sleep(max(LOOK_SECONDS, len(batch.rows) / 20_000) if is_near else FAR_LOOK_SECONDS)
        watcher.changed(batch)
        with suppress(TimeoutError, Unavailable):  # The command's own worker may be the only one to close it.
            async with asyncio.timeout(2):
                while not batch.open_rows and await runs.is_drawing(batch):
                    await asyncio.sleep(0.02)

    async def finish(self) -> Batch:
        """Fill the folder a last time. It returns the batch as the folder tells it."""
        batch = await self._fill()
        await self.folder.illustrate(batch, await self.client.gateway_url())
        # A row that failed gets one more go under the same --redo, but must not hold that up for ever.
        if "held" not in batch.counts and ("failed" not in batch.counts or self.goes_on_with_redo):
            self.folder.ledger.redo = []
        await self.folder.save()
        with suppress(NotFound):  # From here on, `prune` may have it.
            filled = self._filled or batch
            await self.client.update_batch(
                batch.id, lambda now: now.updated(undelivered=False) if now.rows == filled.rows else now
            )
        return batch

    async def _fill(self) -> Batch:
        self._filled = await self.client.batch(self.before.id)
        return await self.folder.fill(self._filled)


def _looked_at(row: Row) -> Row:
    """Its review may have been answered since, unseen by any worker, so it is looked at again."""
    return row.ordered(stage="drawing") if row.standing == "review" else row


async def planned(
    client: Client, folder: Folder, name: str, jobs: Sequence[SheetRow], setup: Setup | None, options: Options
) -> Delivery:
    here = str(folder.path.resolve())
    before = await _batch_of(client, folder)
    if not before:
        before = await taken_over(
            client, folder, Batch(id=new_id(), name=name, created_at=datetime.now(UTC)), jobs
        )
    at_hand = await asyncio.to_thread(lambda: folder.at_hand)
    with_sheet = await collect.for_sheet(client, before, jobs, setup, at_hand)
    draft = with_sheet(before)
    redo, notes = plan.rows_named(draft, options.redo), _other_models(draft, setup)
    if goes_on := bool(options.redo) and list(options.redo) == folder.ledger.redo:
        redo, notes = set(), ["Going on with the same --redo, which did not get to its end."]

    def change(batch: Batch) -> Batch:
        own = {
            "name": name,
            "folder": here,
            "parallel": options.parallel,
            "queue": client.queue or TASK_QUEUE,
        }
        batch = plan.released(plan.redone(with_sheet(batch.updated(**own, undelivered=True)), redo))
        return plan.with_budget(batch, options.max_cost).updated(
            notes=[*batch.notes, *([] if redo else notes)]
        )

    return Delivery(client, folder, options, before, change, goes_on)


async def _batch_of(client: Client, folder: Folder) -> Batch | None:
    if not (batch := await asyncio.to_thread(folder.read)):
        return None
    first = Path(batch.folder)
    if batch.folder and first != folder.path.resolve() and (first / OWN).exists():
        return batch.updated(id=new_id(), folder="", workflow="")  # A copy goes its own way.
    with suppress(NotFound, Damaged):
        return await client.batch(batch.id)
    return batch


def _other_models(batch: Batch, setup: Setup | None) -> list[str]:
    kept = [row.outcome.fingerprint for row in batch.rows if row.outcome and not row.order]
    if setup and (others := sum(each not in ("", setup.fingerprint) for each in kept)):
        return [
            f"Other models drew {counted(others, 'row')} here. For new ones, use --redo all or another --out."
        ]
    return []
