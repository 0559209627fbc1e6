"""A turn of a batch's workflow: note what its runs have come to, and say which start next.

A run's id and request are in the record before it starts, so a turn is safe to take twice.
"""

import asyncio
from contextlib import suppress
from copy import deepcopy
from typing import Literal

from imageloop.batches import run_ids
from imageloop.batches.api import BatchState
from imageloop.batches.collect import ended_runs, for_each, report_of, stored_report
from imageloop.client import Client
from imageloop.domain.batch import plan
from imageloop.domain.batch.messages import Next, RunToStart, Turn
from imageloop.domain.batch.outcomes import RunReport, settled
from imageloop.domain.batch.pacing import AT_A_TIME, UNJUDGED_ROWS, Health, next_starts
from imageloop.domain.batch.record import NOT_OF_THE_PICTURE, Batch, OwedRun, Row
from imageloop.domain.phrases import counted, money
from imageloop.domain.request import MAX_ROUNDS, Request, Rerun
from imageloop.domain.setup import Setup
from imageloop.domain.text import markdown_text
from imageloop.errors import BadInput, Conflict, NotFound
from imageloop.storage.manifests import Damaged

Found = RunReport | Literal["unstarted", "another's"]


async def take_turn(client: Client, turn: Turn, workflow_id: str) -> Next:
    stored, setup = await client.batch(turn.batch), await client.setup()
    if stored.workflow_id != workflow_id:  # Another has taken the batch over.
        return _next(client, stored, setup, turn.health, done=True)
    children, heard = set(turn.children), set(turn.heard)
    if turn.sweep:
        heard |= set(await ended_runs(client, stored.open_rows))
    unknown = [
        row
        for row in stored.open_rows
        if row.open_run in heard or (row.standing == "drawing" and row.open_run not in children)
    ]
    looks = await for_each(unknown, lambda row: _look_at(client, turn, row))
    found = {row.open_run: each for row, each in zip(unknown, looks, strict=True)}
    reports = {run_id: each for run_id, each in found.items() if isinstance(each, RunReport)}
    ended = {run_id: each for run_id, each in reports.items() if each.status.state != "running"}

    def health_after(news: dict[str, RunReport]) -> Health:
        health = deepcopy(turn.health)
        for row in unknown:
            if row.open_run in news and _is_first_word(row, news[row.open_run], turn):
                health.hear(news[row.open_run], critic_failed=stored.critic_failed)
        return health

    health = health_after(reports)

    def reconsidered(row: Row) -> Row:
        if not (row.order and row.order.is_open):
            return row
        seen = found.get(row.open_run)
        if seen == "another's" or (seen == "unstarted" and (row.order.abandoned or turn.cancelled)):
            return row.ordered(stage="waiting", run="", request=None, abandoned=False)
        no_worker = isinstance(seen, RunReport) and seen.queue in stored.left_queues
        hopeless = row.standing == "drawing" and (no_worker or health.critic_failures >= UNJUDGED_ROWS)
        return plan.abandoned(row) if hopeless or turn.cancelled else row

    batch = settled(stored, reports).with_rows(reconsidered)
    if turn.cancelled:
        batch = plan.held(batch, "It was cancelled in Temporal.")
    batch, opened = await _with_next_runs(client, batch, health, setup)

    def write(current: Batch) -> Batch:
        """If somebody else wrote meanwhile, who starts is decided anew."""
        return batch if current == stored else settled(current, ended)

    written = await client.update_batch(stored.id, write)
    if written.rows != batch.rows or written.retired != batch.retired:
        return _next(client, written, setup, health_after(ended)).updated(again=True)

    drawing = {row.open_run: row for row in written.open_rows if row.standing == "drawing"}
    unwanted = [run_id for run_id, row in drawing.items() if row.order and row.order.abandoned]
    await for_each(unwanted, lambda run_id: _cancel(client, run_id))
    new = [
        row for row in written.open_rows if row.open_run in opened or found.get(row.open_run) == "unstarted"
    ]
    # What the services were like says nothing once somebody has had to start the batch again.
    health = health if written.at_work else Health()
    done = not written.at_work and "review" not in written.counts
    return _next(client, written, setup, health, done=done).updated(
        starts=[_start_of(row) for row in new[:AT_A_TIME]],
        again=len(new) >= AT_A_TIME,
        unfollowed=bool(drawing.keys() - children - {row.open_run for row in new}),
    )


async def _look_at(client: Client, turn: Turn, row: Row) -> Found:
    if row.order and row.order.abandoned:
        owner = await asyncio.to_thread(run_ids.owner, client.archive, row.open_run)
        # In a copy of a folder, the original still wants it.
        if owner not in ("", turn.batch):
            return "another's"
    report = await stored_report(client, row.open_run)
    try:
        if not report:
            reader = await (await client.cluster()).read(row.open_run)
            report, request = RunReport(reader.status(), reader.events, reader.queue), reader.request
        else:
            request = report.request
        if row.order and request == row.order.request:
            return report
    except NotFound:
        with suppress(NotFound, Damaged):  # It failed, and Temporal has forgotten it.
            return await report_of(client, row.open_run)
        if row.open_run not in turn.taken:
            return "unstarted"
    await asyncio.to_thread(run_ids.give_up, client.archive, row.open_run)
    return "another's"


def _is_first_word(row: Row, report: RunReport, turn: Turn) -> bool:
    """Whether this tells how the services are: the run began in this workflow, and has just come to rest."""
    status, seen = report.status, row.order and row.order.seen
    is_new = bool(status.started_at and status.started_at >= turn.since) and not (
        seen and seen.run == status.id
    )
    return is_new and (status.state != "running" or report.status.awaits_review)


async def _with_next_runs(
    client: Client, batch: Batch, health: Health, setup: Setup | None
) -> tuple[Batch, set[str]]:
    """The batch with the runs that may start now, and their ids."""
    starts = next_starts(batch, health, setup)
    if starts.stop:
        batch = plan.held(batch, starts.stop, starts.cause)
    if starts.cause and health.critic_failures:
        batch = batch.updated(critic_failed=True)
    elif health.has_seen_a_verdict and not health.troubles:
        batch = batch.updated(critic_failed=False)
    used = batch.run_ids if starts.rows else set()

    async def opened(start: tuple[Row, float | None]) -> Row:
        row, share = start
        run_id = await asyncio.to_thread(run_ids.reserve, client.archive, batch.id, row.id, used)
        request = await _request(client, row, row.order or OwedRun())
        if row.order and row.order.after:
            await asyncio.to_thread(client.archive.hold, [], source=row.order.after)
        # A row that has used its pictures up only has them judged, but no budget may be 0.
        budgets = {name: left if left > 0 else 1 for name, left in row.budgets.items()}
        return row.ordered(
            stage="drawing", run=run_id, request=request.updated(**budgets | {"max_cost": share})
        )

    started = {row.id: row for row in await for_each(starts.rows, opened)}
    batch = batch.updated(rows=[started.get(row.id, row) for row in batch.rows]) if started else batch
    return batch, {row.open_run for row in started.values()}


async def _request(client: Client, row: Row, order: OwedRun) -> Request:
    if order.after:
        with suppress(NotFound, Conflict, BadInput, Damaged):  # Then there is nothing to go on from.
            if not row.has_run(await client.status(order.after)):
                raise NotFound.run(order.after)
            request = await client.rerun_request(order.after)
            assert request.rerun
            first = request.rerun.from_round
            changes = {name: getattr(row.request, name) for name in NOT_OF_THE_PICTURE}
            changes["rerun"] = Rerun(
                id=order.after, from_round=first, change=order.change, draw=order.draw and not row.used_up
            )
            if order.change:
                changes["max_rounds"] = min(first + row.request.max_rounds - 1, MAX_ROUNDS)
            return request.updated(**changes)
    seeded = order.seed is not None and row.request.seed is not None
    return row.request.updated(seed=order.seed) if seeded else row.request


async def _cancel(client: Client, run_id: str) -> None:
    with suppress(NotFound):
        await client.cancel(run_id)


def _start_of(row: Row) -> RunToStart:
    request = (row.order and row.order.request) or row.request
    return RunToStart(run=row.open_run, request=request.model_dump(mode="json", exclude_defaults=True))


def _next(client: Client, batch: Batch, setup: Setup | None, health: Health, *, done: bool = False) -> Next:
    url = client.settings.public_url or ""
    result = BatchState.of(batch, setup, url).model_dump(mode="json") if done else None
    return Next(name=batch.name, details=_details(batch, url), health=health, result=result)


def _details(batch: Batch, public_url: str) -> str:
    """For Temporal's web UI."""
    counts, lines = batch.counts, [f"**{markdown_text(batch.name)}**", f"{batch.summary}."]
    if batch.cost or batch.max_cost:
        budget = f" of {money(batch.max_cost)}" if batch.max_cost else ""
        lines.append(f"It has cost {money(batch.cost)}{budget}.")
    if "drawing" in counts:
        lines.append(f"Waiting for the runs of {counted(counts['drawing'], 'row')}.")
    if "review" in counts:
        lines.append(f"Waiting for a person to review {counted(counts['review'], 'row')}.")
    if "held" in counts:
        why = markdown_text(f"{batch.stopped} {batch.cause}", 600)
        lines.append(f"Waiting for somebody to start it. {why}")
    if public_url:
        lines.append(f"[Its page]({public_url}/batches/{batch.id})")
    return "\n\n".join(lines)
