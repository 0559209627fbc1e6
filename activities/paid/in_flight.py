"""The steps that this worker is doing.

An attempt can end before its call does: it is paused, it times out, or Temporal is away. The call may then
finish and store its reply, and a later attempt on this worker joins it. No new call starts in the meantime.
"""

import asyncio
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio import activity
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from imageloop.activities.paid.failures import handed_over, not_wanted
from imageloop.activities.storing import run_key, step_key
from imageloop.domain.events import Event
from imageloop.errors import Unavailable
from imageloop.providers.base import Progress, current
from imageloop.storage import Store
from imageloop.storage.accounts import Account

SENDING_SECONDS = 0.3  # A call that has been counted gets this long to leave, so that the account is true.
CLOSING_SECONDS = 0.3
RENEW_SECONDS = 1.5


@dataclass
class StepInFlight:
    execution: str | None
    account: Account
    name: str  # In the account
    task: asyncio.Task[Event] = field(init=False)
    progress: Progress = field(default_factory=Progress)
    attended: bool = True  # By an attempt that Temporal counts on
    wanted: bool = True
    waiting: int = 0  # Calls that have not left yet
    sending: int = 0
    last_sent: float = 0
    began: float = field(default_factory=time.monotonic)

    @contextmanager
    def waiting_to_call(self) -> Iterator[None]:
        self._check()
        self.waiting += 1
        try:
            yield
        finally:
            self.waiting -= 1

    @contextmanager
    def calling(self) -> Iterator[None]:
        self._check()
        self.sending, self.last_sent = self.sending + 1, time.monotonic()
        try:
            yield
        finally:
            self.sending -= 1

    def leave(self) -> None:
        self.attended = False
        if self.waiting and not self.sending:
            self.task.cancel()

    def drop(self) -> None:
        if self.wanted:
            self.wanted = self.attended = False
            delay = max(self.last_sent + SENDING_SECONDS - time.monotonic(), 0)
            asyncio.get_running_loop().call_later(delay, self.task.cancel)

    def _check(self) -> None:
        if not self.attended or activity.is_worker_shutdown():
            raise asyncio.CancelledError


class StepsInFlight:
    def __init__(self, store: Store) -> None:
        self.store, self.worker = store, secrets.token_hex(8)
        self.steps: dict[str, StepInFlight] = {}

    @asynccontextmanager
    async def open(self, grace_seconds: float) -> AsyncIterator[None]:
        with self._renewing_claims():
            try:
                yield
                if tasks := [step.task for step in self.steps.values()]:
                    await asyncio.wait(tasks, timeout=grace_seconds)
            finally:
                self.interrupt()

    @contextmanager
    def _renewing_claims(self) -> Iterator[None]:
        stopped = threading.Event()

        def renew(steps: list[StepInFlight]) -> None:
            with suppress(Unavailable):
                steps[0].account.renew([step.name for step in steps])

        def keep_renewing() -> None:
            with ThreadPoolExecutor(16) as threads:
                while not stopped.wait(RENEW_SECONDS):
                    by_run = defaultdict(list)
                    for step in self.steps.copy().values():
                        if step.last_sent and time.monotonic() - step.began > 1:
                            by_run[step.account.key].append(step)
                    list(threads.map(renew, by_run.values()))

        thread = threading.Thread(target=keep_renewing, daemon=True)  # So that a busy event loop loses none.
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    async def attend(self, work: Callable[[StepInFlight], Awaitable[Event]]) -> Event:
        """One attempt at the current activity's step."""
        info = activity.info()
        queued_long = info.started_time - info.scheduled_time > timedelta(seconds=1)
        wanted = not (info.attempt > 1 or queued_long) or await _still_wanted()
        if not (step := self.steps.get(step_key())):
            step = self._start(work)
            step.wanted = wanted  # If not, it starts only to stop the job of an earlier attempt.
        elif not wanted:
            step.drop()
        step.attended, step.execution = step.wanted, info.workflow_run_id
        shutdown = asyncio.create_task(activity.wait_for_worker_shutdown())
        shutdown.add_done_callback(lambda _: None if shutdown.cancelled() else step.leave())
        try:
            with heartbeating(step.progress):
                await asyncio.wait([step.task])
        except asyncio.CancelledError:
            step.leave()
            why = activity.cancellation_details()
            if why and (why.cancel_requested or (why.not_found and not await _still_wanted())):
                step.drop()
                await asyncio.wait([step.task])  # Until its job is stopped, it keeps its slot.
            if why and (why.cancel_requested or why.paused or why.reset):
                raise
            raise handed_over() from None
        finally:
            shutdown.cancel()
        if not step.wanted:
            await asyncio.sleep(CLOSING_SECONDS)  # Ending while its run closes makes Temporal close it twice.
            raise not_wanted()
        if step.task.cancelled():
            raise handed_over()
        return step.task.result()

    def _start(self, work: Callable[[StepInFlight], Awaitable[Event]]) -> StepInFlight:
        key, info = step_key(), activity.info()
        account = Account(self.store, run_key(), self.worker, str(info.workflow_run_id))
        step = self.steps[key] = StepInFlight(info.workflow_run_id, account, info.activity_id)

        async def working() -> Event:
            current.set(step.progress)
            try:
                return await work(step)
            except BaseException:  # The next attempt, on any worker, needn't wait for the claim to run out.
                if step.last_sent and step.wanted:
                    with suppress(Unavailable):
                        await asyncio.to_thread(account.renew, [step.name], seconds=0)
                raise

        def ended(task: asyncio.Task[Event]) -> None:
            del self.steps[key]
            if not task.cancelled():
                task.exception()  # With no attempt to hear of it, the account still has it.

        step.task = asyncio.create_task(working())
        step.task.add_done_callback(ended)
        return step

    @property
    def in_flight(self) -> int:
        return sum(step.wanted for step in self.steps.values())

    def drop(self, execution: str | None) -> None:
        """Stop an ended run's calls on this worker now. Other workers learn it from their next heartbeat."""
        for step in self.steps.values():
            if step.execution == execution:
                step.drop()

    def interrupt(self) -> None:
        """Stop every call, and leave the steps to another worker."""
        for step in self.steps.values():
            if step.wanted:
                step.task.cancel()


async def _still_wanted() -> bool:
    """A cancel that came while no worker was up may not have reached the activity yet."""
    info = activity.info()
    handle = activity.client().get_workflow_handle(str(info.workflow_id))
    try:
        description = await handle.describe(rpc_timeout=timedelta(seconds=3))
    except RPCError as error:
        return error.status != RPCStatusCode.NOT_FOUND
    if description.run_id != info.workflow_run_id:  # It was reset; the new execution goes on with the job.
        return description.status == WorkflowExecutionStatus.RUNNING
    raw, stopping = description.raw_description, PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED
    return (
        description.status == WorkflowExecutionStatus.RUNNING
        and not raw.workflow_extended_info.cancel_requested
        and all(
            each.state != stopping for each in raw.pending_activities if each.activity_id == info.activity_id
        )
    )


BEAT_SECONDS = 0.5  # The worker sends far fewer: see `max_heartbeat_throttle_interval`.


@contextmanager
def heartbeating(progress: Progress) -> Iterator[None]:
    """Heartbeats show that the worker lives, carry a call's progress, and bring back cancels and pauses."""

    async def beat() -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            activity.heartbeat({"note": progress.note, "progress": progress.fraction})

    task = asyncio.create_task(beat())
    try:
        yield
    finally:
        task.cancel()
