"""Working through a batch. Any number of runners may share one: the record says which run each row has."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from imageloop.batches import run_ids
from imageloop.batches.collect import report_of
from imageloop.batches.health import UNJUDGED_ROWS, Health
from imageloop.batches.outcomes import Report, settled
from imageloop.batches.pacing import next_turn
from imageloop.batches.plan import held
from imageloop.batches.record import NOT_OF_THE_PICTURE, Batch, Order, Row
from imageloop.batches.records import Records
from imageloop.client import Client
from imageloop.domain.request import MAX_ROUNDS, Request, Rerun
from imageloop.domain.result import Status
from imageloop.domain.setup import Setup
from imageloop.errors import BadInput, Conflict, ImageLoopError, NotFound, Unavailable
from imageloop.storage.manifests import Damaged

LOOK_SECONDS = 2  # For what others have written in the record


class Runner:
    """`served` is for the service, which leaves alone the rows that only a command was told to draw."""

    def __init__(self, client: Client, batch_id: str, *, served: bool = False) -> None:
        self.client, self.batch_id, self.served = client, batch_id, served
        self.records, self.health = Records(client.archive.store), Health()
        self.woken = asyncio.Event()
        self._followers: dict[str, asyncio.Task[Report | None]] = {}
        self._opened_here: set[str] = set()
        self._cancelled: set[str] = set()

    async def run(self, on_change: Callable[[Batch], Awaitable[None]] | None = None) -> Batch:
        """Until no row is at work, and none can start. `on_change` takes at most a tenth of the time."""
        setup, shown, next_showing = await self.client.setup(), None, 0.0
        try:
            while True:
                self.woken.clear()
                began = time.monotonic()
                batch = await self._advance(setup)
                await self._follow_open_runs(batch)
                if not self._followers and not self.has_work(batch):
                    return batch
                # The whole record is written each time, so a large batch hears of many rows at once.
                await asyncio.sleep(time.monotonic() - began)
                if on_change and batch != shown and (began := time.monotonic()) > next_showing:
                    await on_change(shown := batch)
                    next_showing = began + 10 * (time.monotonic() - began)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.woken.wait(), LOOK_SECONDS)
        finally:
            for follower in self._followers.values():
                follower.cancel()
            await asyncio.gather(*self._followers.values(), return_exceptions=True)
            self._followers, self._opened_here = {}, set()

    def has_work(self, batch: Batch) -> bool:
        return any(self._own(batch))

    def _own(self, batch: Batch) -> tuple[list[Row], list[Row]]:
        """Its rows that are drawing, and those that wait."""
        drawing = [row for row in batch.every_row if row.standing == "drawing" and self._is_mine(row)]
        return drawing, [row for row in batch.rows if row.standing == "waiting" and self._is_mine(row)]

    def _is_mine(self, row: Row) -> bool:
        return not self.served or bool(row.order and row.order.served)

    async def _advance(self, setup: Setup | None) -> Batch:
        """One write notes the runs that have ended, and those that start in their place."""
        stored, health = await self.records.get(self.batch_id), self.health
        done = {run_id: self._followers.pop(run_id).result() for run_id in self._finished()}
        reports = {run_id: report for run_id, report in done.items() if report}
        for run_id, report in reports.items():
            if run_id in self._opened_here:  # An older run tells how the services were then.
                health.hear(report, critic_failed=stored.critic_failed)

        def heard(batch: Batch) -> Batch:
            return settled(batch, reports).with_rows(partial(self._reconsidered, done.keys() - reports))

        batch = heard(stored)
        turn, used = next_turn(batch, *self._own(batch), health, setup), batch.run_ids
        started = {row.id: await self._opened(row, share, used) for row, share in turn.rows}
        batch = batch.but(rows=[started.get(row.id, row) for row in batch.rows])
        if turn.stop:
            batch = held(batch, turn.stop, turn.cause)
        if turn.cause and health.critic_failures:
            batch = batch.but(critic_failed=True)
        elif reports and health.has_seen_a_verdict:
            batch = batch.but(critic_failed=False)

        def write(current: Batch) -> Batch:
            """If someone else wrote meanwhile, who starts is decided anew."""
            return batch if current == stored else heard(current)

        if batch == stored:
            return stored
        if (written := await self.records.update(self.batch_id, write)) is batch:
            self._opened_here |= {row.open_run for row in started.values()}
        else:
            self.woken.set()
        return written

    def _finished(self) -> list[str]:
        return [run_id for run_id, follower in self._followers.items() if follower.done()]

    def _reconsidered(self, not_begun: set[str], row: Row) -> Row:
        if row.open_run in not_begun:
            return row.ordered(stage="waiting", run="", request=None, abandoned=False)
        if self.health.critic_failures >= UNJUDGED_ROWS and row.standing == "drawing" and self._is_mine(row):
            return row.ordered(abandoned=True)
        return row

    async def _opened(self, row: Row, share: float | None, used: set[str]) -> Row:
        run_id = await asyncio.to_thread(run_ids.reserve, self.client.archive, self.batch_id, row.id, used)
        request = (await self._request(row, row.order or Order())).model_copy(update={"max_cost": share})
        return row.ordered(stage="drawing", served=self.served, run=run_id, request=request)

    async def _request(self, row: Row, order: Order) -> Request:
        if order.after:
            with suppress(NotFound, Conflict, BadInput, Damaged):  # Then there is nothing to go on from.
                if not row.has_run(await self.client.status(order.after)):
                    raise NotFound.run(order.after)
                request = await self.client.rerun_request(order.after)
                changes = {name: getattr(row.request, name) for name in NOT_OF_THE_PICTURE}
                if order.change and request.rerun:
                    first = request.rerun.from_round
                    changes["rerun"] = Rerun(id=order.after, from_round=first, change=order.change)
                    changes["max_rounds"] = min(first + row.request.max_rounds - 1, MAX_ROUNDS)
                return request.model_copy(update=changes)
        seeded = order.seed is not None and row.request.seed is not None
        return row.request.model_copy(update={"seed": order.seed}) if seeded else row.request

    async def _follow_open_runs(self, batch: Batch) -> None:
        for row in self._own(batch)[0]:
            order = row.order or Order()
            if order.run not in self._followers:
                is_new = order.run in self._opened_here and not (order.seen and order.seen.run == order.run)
                self._followers[order.run] = asyncio.create_task(self._follow(row, order, batch.name, is_new))
                self._followers[order.run].add_done_callback(lambda _: self.woken.set())
            if order.abandoned and order.run not in self._cancelled:
                with suppress(NotFound):  # Not started yet; the next look tries again.
                    await self.client.cancel(order.run)
                    self._cancelled.add(order.run)

    async def _follow(self, row: Row, order: Order, label: str, is_new: bool) -> Report | None:
        """None if the run's id is another's, or the run is no longer wanted and never began."""
        client, request = self.client, order.request or row.request
        try:
            if is_new or not await self._exists(order):
                if order.abandoned:
                    return None
                await client.submit(request, id=order.run, batch=label)
            if request.review and not order.abandoned:
                async for event in client.events(order.run):
                    if await client.awaits_review(order.run, event):
                        break  # A row that waits for a person makes room for the next.
            else:
                await client.ending(order.run)
            return await report_of(client, order.run)
        except Conflict:
            await asyncio.to_thread(run_ids.give_up, client.archive, order.run)
            return None
        except Unavailable:
            raise
        except ImageLoopError as error:  # One failed row stops no other.
            return Report(Status(id=order.run, prompt=request.prompt, state="failed", error=str(error)), [])

    async def _exists(self, order: Order) -> bool:
        """To submit a failed run again would start it anew, and what it cost would be forgotten."""
        try:
            found = await report_of(self.client, order.run)
        except NotFound:
            return False
        if found.request not in (None, order.request):
            raise Conflict.other_request(order.run)
        return True
