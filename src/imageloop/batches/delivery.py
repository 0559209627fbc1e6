"""A sheet, drawn into a folder: all that `imageloop batch` does, but for reading flags and printing."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from imageloop.batches import collect, plan
from imageloop.batches.folder import OWN, Folder
from imageloop.batches.record import Batch, Row
from imageloop.batches.records import Records
from imageloop.batches.rows import Job
from imageloop.batches.runner import Runner
from imageloop.batches.stranded import bring_home
from imageloop.batches.takeover import taken_over
from imageloop.client import Client, new_id
from imageloop.domain.phrases import counted
from imageloop.domain.setup import Setup
from imageloop.errors import NotFound
from imageloop.storage.manifests import Damaged

USUAL_URL = "http://127.0.0.1:8000"


@dataclass(frozen=True)
class Options:
    redo: Sequence[str] = ()
    parallel: int | None = None
    max_cost: float | None = None


@dataclass(frozen=True)
class Delivery:
    """Worked out with nothing written."""

    client: Client
    folder: Folder
    options: Options
    before: Batch
    change: collect.Change
    goes_on_with_redo: bool

    async def begin(self) -> Batch:
        """Write the plan down, and deliver what is there already."""
        records = Records(self.client.archive.store)
        try:
            await records.get(self.before.id)
        except (NotFound, Damaged):
            self.folder.save(
                self.before
            )  # First, so that a kill leaves no batch that the folder doesn't know.
            await records.add(self.before, replace=True)
        batch = await records.update(self.before.id, self.change)
        self.folder.ledger.redo = list(self.options.redo)
        return await self.folder.fill(batch, thoroughly=True)

    async def draw(self, on_change: Callable[[Batch], Awaitable[None]]) -> Batch:
        async def deliver(batch: Batch) -> None:
            await on_change(await self.folder.fill(batch))

        records = Records(self.client.archive.store)
        await bring_home(self.client, await records.get(self.before.id))
        await records.update(self.before.id, lambda batch: batch.but(rows=list(map(_looked_at, batch.rows))))
        try:
            batch = await self.folder.fill(await Runner(self.client, self.before.id).run(deliver))
        except asyncio.CancelledError:  # The pages must not say that rows are about to start.
            batch = await records.update(self.before.id, partial(plan.held, why="The command was stopped."))
            await self.folder.fill(batch)
            raise
        await on_change(batch)
        return batch

    async def finish(self, batch: Batch) -> None:
        await self.folder.illustrate(batch, self.client.settings.public_url or USUAL_URL)
        # A row that failed gets one more go under the same --redo, but must not hold that up for ever.
        if "held" not in batch.counts and ("failed" not in batch.counts or self.goes_on_with_redo):
            self.folder.ledger.redo = []
        self.folder.save()


def _looked_at(row: Row) -> Row:
    """Its review may have been answered since, so it is followed again."""
    return row.ordered(stage="drawing") if row.standing == "review" else row


async def planned(
    client: Client, folder: Folder, name: str, jobs: Sequence[Job], setup: Setup | None, options: Options
) -> Delivery:
    here = str(folder.path.resolve())
    before = await _batch_of(client, folder)
    if not before:
        before = await taken_over(
            client, folder, Batch(id=new_id(), name=name, created_at=datetime.now(UTC)), jobs
        )
    with_sheet = await collect.for_sheet(client, before, jobs, setup, folder.at_hand)
    draft = with_sheet(before)
    redo, notes = plan.rows_named(draft, options.redo), _other_models(draft, setup)
    if goes_on := bool(options.redo) and list(options.redo) == folder.ledger.redo:
        redo, notes = set(), ["Going on with the same --redo, which did not get to its end."]

    def change(batch: Batch) -> Batch:
        batch = plan.released(plan.redone(with_sheet(batch), redo), served=False)
        given = {"parallel": options.parallel, "max_cost": options.max_cost}
        return batch.but(name=name, folder=here, notes=[*batch.notes, *([] if redo else notes)], **given)

    return Delivery(client, folder, options, before, change, goes_on)


async def _batch_of(client: Client, folder: Folder) -> Batch | None:
    if not (batch := folder.read()):
        return None
    first = Path(batch.folder)
    if batch.folder and first != folder.path.resolve() and (first / OWN).exists():
        return batch.but(id=new_id(), folder="")  # A copy goes its own way.
    with suppress(NotFound, Damaged):
        return await Records(client.archive.store).get(batch.id)
    return batch


def _other_models(batch: Batch, setup: Setup | None) -> list[str]:
    kept = [row.outcome.fingerprint for row in batch.rows if row.outcome and not row.order]
    if setup and (others := sum(each not in ("", setup.fingerprint) for each in kept)):
        return [
            f"Other models drew {counted(others, 'row')} here. For new ones, use --redo all or another --out."
        ]
    return []
