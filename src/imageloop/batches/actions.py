"""What people and programs do to a batch. Each control writes the record, and then wakes the workflow."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from typing import Any

from imageloop.batches import run_ids
from imageloop.batches.api import NewBatch
from imageloop.batches.collect import Change, collected, for_sheet, picture_or_none, report_of
from imageloop.batches.rows import BadRows, read_rows
from imageloop.batches.sheet import Reading, read_sheet
from imageloop.client import Client
from imageloop.domain.batch import plan
from imageloop.domain.batch.outcomes import RunReport
from imageloop.domain.batch.record import BATCH_ID, Batch, Draft, OwedRun, Row
from imageloop.domain.events import Reviewed
from imageloop.domain.model import Model, parse
from imageloop.domain.names import TASK_QUEUE
from imageloop.domain.request import MAX_ROUNDS, Review
from imageloop.domain.result import Candidate
from imageloop.domain.reviews import check_box
from imageloop.domain.run import Run
from imageloop.domain.text import digest, one_line
from imageloop.errors import BadInput, Conflict, ImageLoopError, NotFound
from imageloop.storage.batches import latest
from imageloop.storage.manifests import Damaged

NO_WORKFLOW = "Its workflow is not running. Start it again to go on."


class Submission(Model):
    """A sheet that has been read, and what came with it."""

    name: str
    jobs: list[plan.SheetRow]
    notes: list[str]
    max_cost: plan.MaxCost
    settings: dict[str, Any]  # Fields of the batch


async def submission_of(client: Client, new: NewBatch, batch_id: str) -> Submission:
    async def only_uris(_name: str) -> str:
        raise BadInput("must be the uri of a stored picture, as POST /v1/pictures gives it")

    reading = new.model_dump(include=set(Reading.model_fields), exclude_defaults=True)
    sheet = await asyncio.to_thread(lambda: read_sheet(new.table_file(), new))
    try:
        jobs = await read_rows(client, sheet, new.defaults, only_uris)
    except BadRows as error:
        raise BadInput(f"{'file' if new.file else 'rows'}: {'; '.join(error.problems[:10])}") from None
    settings = new.model_dump(include={"parallel", "defaults"}) | {"reading": reading}
    return Submission(
        name=new.name or batch_id, jobs=jobs, notes=sheet.notes, max_cost=new.max_cost, settings=settings
    )


async def take_sheet(client: Client, batch_id: str, sheet: Submission, *, start: bool) -> Batch:
    """Make a batch, or give one its changed sheet. Without `start`, that is only a preview."""
    await (await client.cluster()).batch_workflow(batch_id)  # A run may have this id.
    batch = await _store_sheet(client, batch_id, sheet, start=start)
    return await woken(client, batch) if start else batch


async def _store_sheet(client: Client, batch_id: str, sheet: Submission, *, start: bool) -> Batch:
    setup, stored = await client.setup(), None
    plan.check_budget(sheet.max_cost, setup)
    with suppress(NotFound):
        stored = await client.batch(batch_id)
    before = stored or Batch(id=batch_id, name=sheet.name, created_at=datetime.now(UTC))
    if before.folder:
        raise Conflict("this batch belongs to a folder; change its sheet there, and run the command again")
    with_sheet = await for_sheet(client, before, sheet.jobs, setup)

    def change(batch: Batch) -> Batch:
        batch = plan.with_budget(plan.released(with_sheet(batch)), sheet.max_cost)
        batch = batch.updated(
            name=sheet.name, notes=[*sheet.notes, *batch.notes], draft=None, **sheet.settings
        )
        return _with_queue(client, batch if start else plan.held(batch, ""))

    if start or not stored:
        return await client.update_batch(batch_id, change, missing=before)
    preview, data = change(stored), sheet.model_dump_json(exclude_defaults=True).encode()
    file = await asyncio.to_thread((await client.records()).add_file, batch_id, data)
    draft = Draft(
        file=file, name=sheet.name, preview=[*preview.notes[-20:], str(plan.estimate(preview, setup))]
    )
    await client.update_batch(batch_id, lambda batch: batch.updated(draft=draft))
    return preview


async def open_for_workflow(client: Client, argument: dict[str, Any] | None, workflow_id: str) -> str:
    """The id of the batch that this workflow draws. An argument with an id alone names a stored one."""
    if argument and argument.keys() == {"id"}:
        batch_id = str(argument["id"])
    else:
        new = parse(NewBatch, argument)
        batch_id = new.id or _as_batch_id(workflow_id)
        await _store_sheet(client, batch_id, await submission_of(client, new, batch_id), start=new.start)
    own = {"workflow": "" if workflow_id == batch_id else workflow_id, "queue": client.queue}
    await client.update_batch(batch_id, lambda batch: batch.updated(**own))
    return batch_id


def _as_batch_id(workflow_id: str) -> str:
    """A Schedule's ids have capitals and colons."""
    if re.fullmatch(BATCH_ID, workflow_id):
        return workflow_id
    likeness = "-".join(re.findall("[a-z0-9]+", workflow_id.lower()))[:60] or "batch"
    return f"{likeness}-{digest(workflow_id)[:8]}"


async def woken(client: Client, batch: Batch) -> Batch:
    """Its workflow is told of a change, unless there is none and no row needs one."""
    runs = await client.cluster()
    if batch.at_work or batch.open_rows or await runs.is_drawing(batch):
        await runs.wake(batch)
    return batch


async def wake_unattended(client: Client) -> None:
    """A running batch may have no workflow: it is of format 2, or a crash came before the signal."""
    runs = await client.cluster()
    for batch in await asyncio.to_thread(latest, client.archive.store):
        with suppress(ImageLoopError):
            if batch.state != "running":
                continue
            found = await runs.batch_workflow(batch.workflow_id)
            if not (found and found.status and found.status.name == "TERMINATED"):
                await _control(client, batch.id, lambda batch: batch)


async def waits_for(client: Client, batch: Batch) -> str:
    """What is missing, if it has rows to draw and nothing works on them."""
    if batch.state != "running":
        return ""
    runs = await client.cluster()
    if not await runs.is_drawing(batch):
        return NO_WORKFLOW
    has_worker = await asyncio.to_thread(client.deployment.has_worker, batch.queue)
    if has_worker or (has_worker is None and await runs.pollers(batch.queue)):
        return ""
    if batch.folder and batch.queue != TASK_QUEUE:
        return "No worker has this batch's models. Run its command again, or `serve` with the same settings."
    return "No worker is running. Start `imageloop worker`, or `imageloop serve`."


async def start(client: Client, batch_id: str, max_cost: plan.MaxCost = None) -> Batch:
    """With its changed sheet, if one waits. It also tries the failed rows again."""
    plan.check_budget(max_cost, await client.setup())
    if draft := (await client.batch(batch_id)).draft:
        if not (data := await asyncio.to_thread((await client.records()).file, batch_id, draft.file)):
            raise Damaged("the changed sheet is missing from the store; send it again")
        sheet = Submission.model_validate_json(data)
        sheet = sheet.updated(max_cost=max_cost or sheet.max_cost)
        return await take_sheet(client, batch_id, sheet, start=True)
    return await _control(client, batch_id, lambda batch: plan.with_budget(plan.released(batch), max_cost))


async def drop_draft(client: Client, batch_id: str) -> Batch:
    return await client.update_batch(batch_id, lambda batch: batch.updated(draft=None))


async def pause(client: Client, batch_id: str, why: str = "Paused.") -> Batch:
    return await _control(client, batch_id, lambda batch: plan.held(batch, why))


async def redo(client: Client, batch_id: str, row_id: str) -> Batch:
    """A row that is being drawn is left to it, so a double click pays once."""
    row = await _row(client, batch_id, row_id)
    return await _update(client, batch_id, row, lambda batch, _: plan.redone(batch, {row_id}))


async def review(client: Client, batch_id: str, row_id: str, run_id: str | None, answer: Review) -> Batch:
    """Pick one of the row's pictures, or have it changed, whether or not its run waits for a review."""
    row = await _row(client, batch_id, row_id)
    run_id = run_id or row.open_run or (row.shown.run if row.shown else "")
    if not run_id or run_id not in (*row.runs, row.open_run):
        raise BadInput("run: not one of this row's runs")
    report = await report_of(client, run_id)
    picture = report.status.candidate(f"{answer.round}.{answer.slot}") if answer.round else report.status.best
    if not picture or not row.has_run(report.status):
        raise BadInput("round and slot: that run has no such picture")
    check_box(Run(run_id, report.events), answer)
    answer = answer.updated(round=picture.round, slot=picture.slot)
    if _is_done_already(row, picture, answer):
        batch = await _update(client, batch_id, row, lambda batch, _: batch)
    elif not await picture_or_none(client, picture.image):
        raise NotFound("that picture is missing from the store; redo the row")
    elif run_id == row.open_run:
        batch = await _answer_its_run(client, batch_id, row, report, picture, answer)
    else:
        batch = await _answer_an_ended_run(client, batch_id, row, report, picture, answer)
    if answer.action == "approve":
        await asyncio.to_thread(_tell_runs, client, batch_id, row, run_id, answer)
    return batch


def _tell_runs(client: Client, batch_id: str, row: Row, chosen: str, answer: Review) -> None:
    """So that a run's page, its report and other folders name the picture that the row does."""
    for run_id in row.runs:
        with suppress(Damaged):
            manifest = client.archive.manifest(run_id)
            # A run that the row only reuses is another batch's.
            if (
                manifest
                and row.has_run(manifest.result)
                and run_ids.owner(client.archive, run_id) in ("", batch_id)
            ):
                pick = Reviewed(at=datetime.now(UTC), round=len(manifest.result.rounds), review=answer)
                client.archive.pick(run_id, pick if run_id == chosen else None)


async def _answer_an_ended_run(
    client: Client, batch_id: str, row: Row, report: RunReport, picture: Candidate, answer: Review
) -> Batch:
    if answer.action == "change" and len(report.status.rounds) >= MAX_ROUNDS:
        raise Conflict(f"that run has used all {MAX_ROUNDS} rounds; redo the row")

    def change(batch: Batch, row: Row) -> Batch:
        if row.standing == "drawing":
            raise Conflict("this row is being drawn; wait for it to end")
        if row.open_run:
            batch = plan.without_its_run(batch, row)
        if answer.action == "approve":
            return batch.with_row(
                row.id, lambda row: row.updated(outcome=report.outcome(picture), order=None)
            )
        order = OwedRun(after=report.status.id, change=answer)
        return batch.with_row(row.id, lambda row: row.updated(order=order))

    return await _update(client, batch_id, row, change)


async def _answer_its_run(
    client: Client, batch_id: str, row: Row, report: RunReport, picture: Candidate, answer: Review
) -> Batch:
    run = Run(row.open_run, report.events)
    has_only_a_share = run.request.max_cost and run.request.max_cost < (row.request.max_cost or inf)
    if answer.action == "change" and report.status.awaits_review and has_only_a_share and run.exhausted:
        # It has used its share of the batch's budget, so the change goes to a new run with a new share.
        def handed_on(now: Row) -> Row:
            return plan.abandoned(now).ordered(then=answer) if now.open_run == row.open_run else now

        return await _update(client, batch_id, row, lambda batch, _: batch.with_row(row.id, handed_on))
    await client.review(row.open_run, answer)

    def answered(now: Row) -> Row:
        if now.open_run != row.open_run:  # It has ended already.
            return now
        now = now.ordered(stage="drawing", change=answer)
        return now.updated(outcome=report.outcome(picture)) if answer.action == "approve" else now

    return await _update(client, batch_id, row, lambda batch, _: batch.with_row(row.id, answered))


def _is_done_already(row: Row, picture: Candidate, answer: Review) -> bool:
    if row.order:
        return answer in (row.order.change, row.order.then) and row.standing in ("waiting", "drawing")
    chosen = row.outcome
    return bool(answer.action == "approve" and chosen and chosen.picked and chosen.image == picture.image)


async def _row(client: Client, batch_id: str, row_id: str) -> Row:
    batch = await client.batch(batch_id)
    if (row := batch.row(row_id)) is None:
        raise NotFound(f"this batch has no row {one_line(row_id, 100)}")
    return (await collected(client, batch, [row])).row(row_id) or row


async def _update(client: Client, batch_id: str, row: Row, change: Callable[[Batch, Row], Batch]) -> Batch:
    def if_unchanged(batch: Batch) -> Batch:
        if (now := batch.row(row.id)) is None or now.request != row.request:
            raise Conflict("this row has just been changed in the sheet")
        return change(batch, now)

    return await _control(client, batch_id, if_unchanged)


async def _control(client: Client, batch_id: str, change: Change) -> Batch:
    changed = await client.update_batch(batch_id, lambda batch: _with_queue(client, change(batch)))
    return await woken(client, changed)


def _with_queue(client: Client, batch: Batch) -> Batch:
    """A batch keeps the models that it was started with."""
    return batch if batch.queue else batch.updated(queue=client.queue or TASK_QUEUE)
