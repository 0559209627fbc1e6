"""What a batch can have for nothing: runs that have ended, people's reruns, and the same runs made before."""

import asyncio
from collections.abc import Awaitable, Callable, Container, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

from imageloop.batches import run_ids
from imageloop.client import Client
from imageloop.config.roles import ROLES
from imageloop.domain.batch import plan
from imageloop.domain.batch.outcomes import RunReport, after, settled, with_rerun
from imageloop.domain.batch.plan import SheetRow
from imageloop.domain.batch.record import REMOVED, Batch, Row, asked
from imageloop.domain.messages import Manifest
from imageloop.domain.phrases import counted
from imageloop.domain.result import Image
from imageloop.domain.setup import Setup
from imageloop.domain.text import one_line
from imageloop.errors import NotFound, Unavailable
from imageloop.storage.batches import Records
from imageloop.storage.manifests import Damaged
from imageloop.storage.runs import Archive

T = TypeVar("T")
R = TypeVar("R")
Change = Callable[[Batch], Batch]
AT_ONCE = 16
IDS_NAMED = 12
CONTINUED = ("max_cost", "max_rounds")  # What may differ in a run that goes on from another


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[R]]) -> list[R]:
    listed, results = list(items), list[R]()
    for first in range(0, len(listed), AT_ONCE):
        results += await asyncio.gather(*map(work, listed[first : first + AT_ONCE]))
    return results


async def report_of(client: Client, run_id: str) -> RunReport:
    if manifest := await client.manifest(run_id):
        return RunReport(manifest.result, manifest.events)
    return RunReport(await client.status(run_id), await client.events_so_far(run_id))


async def stored_report(client: Client, run_id: str) -> RunReport | None:
    """A run that has finished and can still be read. Temporal is not asked."""
    with suppress(Damaged):
        if manifest := await client.manifest(run_id):
            return RunReport(manifest.result, manifest.events)
    return None


async def picture_or_none(client: Client, image: Image) -> bytes | None:
    with suppress(NotFound):
        return await client.picture(image)
    return None


async def collected(client: Client, batch: Batch, rows: Sequence[Row] | None = None) -> Batch:
    """The stored batch, with those of these rows' runs that have ended while its workflow had no worker."""
    if not (ended := await ended_runs(client, batch.open_rows if rows is None else rows)):
        return batch
    batch = await client.update_batch(batch.id, lambda batch: settled(batch, ended))
    with suppress(Unavailable):  # It may be waiting for just these.
        if await (runs := await client.cluster()).is_drawing(batch):
            await runs.wake(batch)
    return batch


async def ended_runs(client: Client, rows: Sequence[Row]) -> dict[str, RunReport]:
    requests = {row.open_run: row.order.request for row in rows if row.order and row.open_run}
    found = await for_each(requests, lambda run_id: stored_report(client, run_id))
    return {each.status.id: each for each in found if each and each.request == requests[each.status.id]}


def hand_in_rerun(archive: Archive, rerun: Manifest) -> None:
    """Give a person's rerun to the batch that its source was drawn for, if there is one. Blocks."""
    if rerun.request.rerun and (batch_id := run_ids.owner(archive, rerun.request.rerun.id)):
        report = RunReport(rerun.result, rerun.events)
        run_ids.inherit(archive, rerun.result.id, batch_id)
        with suppress(NotFound, Damaged):
            Records(archive.store).update(
                batch_id, lambda batch: batch.with_rows(lambda row: with_rerun(row, report))
            )


async def for_sheet(
    client: Client, batch: Batch, jobs: Sequence[SheetRow], setup: Setup | None, at_hand: Container[str] = ()
) -> Change:
    """All that a sheet does to a batch, as a pure change that can be made to its latest record.

    `at_hand` has the hashes of the pictures in its folder.
    """
    ended = await ended_runs(client, batch.open_rows)
    draft = plan.with_sheet(settled(batch, ended), jobs)
    fresh = [row for row in draft.rows if not (row.runs or row.outcome or row.open_run)]
    used = draft.run_ids
    found = await for_each(fresh if setup else [], lambda row: _reusing(client, row, setup or Setup(), used))
    reused = {row.id: row for row in found if row}

    async def is_lost(image: Image) -> bool:
        return image.sha256 not in at_hand and not await picture_or_none(client, image)

    images = [row.outcome.image for row in draft.rows if row.outcome and row.outcome.image]
    lost = {image.uri for image, gone in zip(images, await for_each(images, is_lost), strict=True) if gone}
    settings = client.deployment.worker_settings
    for_real = bool(settings and not any(settings.role(name).sandbox for name in ROLES))

    def change(batch: Batch) -> Batch:
        rows, notes, before = [], [], settled(batch, ended)
        batch = plan.with_sheet(before, jobs)
        if gone := plan.removed(before, batch):
            notes.append(_removal_note(gone, batch))
        for row in batch.rows:
            if row.id in reused and not (row.runs or row.open_run):
                row = reused[row.id]
            elif row.outcome and row.outcome.image and row.outcome.image.uri in lost:
                notes.append(f"Row {row.number}: its stored picture is missing, so it is drawn again.")
                row = plan.to_draw_again(row)
            elif row.outcome and row.outcome.sandbox and for_real:
                row = plan.to_draw_again(row)
            rows.append(row)
        return batch.updated(rows=rows, notes=notes)

    return change


def _removal_note(ids: list[str], batch: Batch) -> str:
    named = ", ".join(one_line(each, 60) for each in ids[:IDS_NAMED])
    more = f" and {len(ids) - IDS_NAMED:,} more" if len(ids) > IDS_NAMED else ""
    files = f" Their pictures move to {REMOVED}/ in the folder." if batch.folder else ""
    rows = counted(len(ids), "row")
    return f"The table no longer has {rows}: {named}{more}.{files} Adding them again is free."


async def _reusing(client: Client, row: Row, setup: Setup, used: set[str]) -> Row | None:
    """The row with a run under its id that asked the same of the same models: the one accepted last."""
    taken = await asyncio.to_thread(run_ids.taken, client.archive, row.id)
    unused = [run_id for run_id in taken if run_id not in used]
    reports = [report for run_id in unused if (report := await stored_report(client, run_id))]
    reports.sort(key=lambda report: (report.status.accepted, max(event.at for event in report.events)))
    for report in reversed(reports):
        if not (report.starts and report.status.best) or report.status.state != "completed":
            continue
        first = report.starts[0].request  # A later start only went on from it.
        if (
            asked(first, "max_cost") == asked(row.request, "max_cost")
            and all(asked(each.request, *CONTINUED) == asked(first, *CONTINUED) for each in report.starts)
            and all(each.setup.fingerprint == setup.fingerprint for each in report.starts)
            and not any(each.request.rerun and each.request.rerun.change for each in report.starts)
            and first.review >= row.request.review
            and row.request.callback_url in (None, first.callback_url)
            and await picture_or_none(client, report.status.best.image)
        ):
            return after(row, report)
    return None
