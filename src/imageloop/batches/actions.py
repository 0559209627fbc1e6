"""What a person does to a batch, on the pages or over HTTP."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from imageloop.batches import plan
from imageloop.batches.collect import collected, for_sheet, picture_or_none, report_of
from imageloop.batches.outcomes import Report
from imageloop.batches.record import Batch, Order, Row
from imageloop.batches.records import Records
from imageloop.batches.rows import Job
from imageloop.client import Client
from imageloop.domain.request import MAX_ROUNDS, Review
from imageloop.domain.result import Candidate
from imageloop.domain.text import one_line
from imageloop.errors import BadInput, Conflict, NotFound


async def take_sheet(
    client: Client,
    batch_id: str,
    name: str,
    jobs: Sequence[Job],
    notes: list[str],
    *,
    start: bool,
    **settings: Any,
) -> Batch:
    """Make a batch, or give one its changed sheet. `settings` are fields of the batch."""
    records, setup = Records(client.archive.store), await client.setup()
    plan.check_budget(settings.get("max_cost"), setup)
    before = Batch(id=batch_id, name=name, created_at=datetime.now(UTC))
    with suppress(NotFound):
        before = await records.get(batch_id)
    if before.folder:
        raise Conflict("this batch belongs to a folder; change its sheet there, and run the command again")
    with_sheet = await for_sheet(client, before, jobs, setup)

    def change(batch: Batch) -> Batch:
        batch = plan.released(with_sheet(batch), served=True)
        batch = batch.but(name=name, notes=[*notes, *batch.notes], **settings)
        return batch if start else plan.held(batch, "")

    new = change(before)
    return new if await records.add(new) else await records.update(batch_id, change)


async def start(client: Client, batch_id: str, max_cost: float | None = None) -> Batch:
    """Also tries the failed rows again. A `max_cost` replaces the batch's."""
    plan.check_budget(max_cost, await client.setup())
    return await Records(client.archive.store).update(
        batch_id, lambda batch: plan.released(batch, served=True).but(max_cost=max_cost or batch.max_cost)
    )


async def pause(client: Client, batch_id: str) -> Batch:
    return await Records(client.archive.store).update(batch_id, lambda batch: plan.held(batch, "Paused."))


async def redo(client: Client, batch_id: str, row_id: str) -> Batch:
    """A row that is being drawn is left to it, so a double click pays once."""
    row = await _row(client, batch_id, row_id)
    return await _update(client, batch_id, row, lambda batch, _: plan.redone(batch, {row_id}, served=True))


async def review(client: Client, batch_id: str, row_id: str, run_id: str | None, answer: Review) -> Batch:
    """Pick one of the row's pictures, or have it changed, whether or not its run waits for a review."""
    row = await _row(client, batch_id, row_id)
    run_id = run_id or row.open_run or (row.shown.run if row.shown else "")
    if not run_id or run_id not in (*row.runs, row.open_run):
        raise BadInput("run: not one of this row's runs")
    report = await report_of(client, run_id)
    picture = report.candidate(f"{answer.round}.{answer.slot}") if answer.round else report.status.best
    if not picture or not row.has_run(report.status):
        raise BadInput("round and slot: that run has no such picture")
    answer = answer.model_copy(update={"round": picture.round, "slot": picture.slot})
    if _is_done_already(row, picture, answer):
        return await _update(client, batch_id, row, lambda batch, _: batch)
    if not await picture_or_none(client, picture.image):
        raise NotFound("that picture is missing from the store; redo the row")
    if run_id == row.open_run:
        return await _answer_its_run(client, batch_id, row, report, picture, answer)
    if answer.action == "change" and len(report.status.rounds) >= MAX_ROUNDS:
        raise Conflict(f"that run has used all {MAX_ROUNDS} rounds; redo the row")

    def change(batch: Batch, row: Row) -> Batch:
        if row.standing == "drawing":
            raise Conflict("this row is being drawn; wait for it to end")
        if row.open_run:
            batch = plan.without_its_run(batch, row, served=True)
        if answer.action == "approve":
            return _with_row(batch, row.id, lambda row: row.but(outcome=report.outcome(picture), order=None))
        order = Order(served=True, after=run_id, change=answer)
        return _with_row(batch, row.id, lambda row: row.but(order=order))

    return await _update(client, batch_id, row, change)


async def _answer_its_run(
    client: Client, batch_id: str, row: Row, report: Report, picture: Candidate, answer: Review
) -> Batch:
    await client.review(row.open_run, answer)

    def answered(now: Row) -> Row:
        if now.open_run != row.open_run:  # It has ended already.
            return now
        now = now.ordered(stage="drawing", served=True, change=answer)
        return now.but(outcome=report.outcome(picture)) if answer.action == "approve" else now

    return await _update(client, batch_id, row, lambda batch, _: _with_row(batch, row.id, answered))


def _is_done_already(row: Row, picture: Candidate, answer: Review) -> bool:
    if row.order:
        return row.order.change == answer and row.standing in ("waiting", "drawing")
    chosen = row.outcome
    return bool(answer.action == "approve" and chosen and chosen.picked and chosen.image == picture.image)


async def _row(client: Client, batch_id: str, row_id: str) -> Row:
    batch = await Records(client.archive.store).get(batch_id)
    if (row := batch.row(row_id)) is None:
        raise NotFound(f"this batch has no row {one_line(row_id, 100)}")
    return (await collected(client, batch, [row])).row(row_id) or row


async def _update(client: Client, batch_id: str, row: Row, change: Callable[[Batch, Row], Batch]) -> Batch:
    def if_unchanged(batch: Batch) -> Batch:
        if (now := batch.row(row.id)) is None or now.request != row.request:
            raise Conflict("this row has just been changed in the sheet")
        return change(batch, now)

    return await Records(client.archive.store).update(batch_id, if_unchanged)


def _with_row(batch: Batch, row_id: str, change: Callable[[Row], Row]) -> Batch:
    return batch.but(rows=[change(row) if row.id == row_id else row for row in batch.rows])
