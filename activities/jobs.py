"""Makes a paid step durable: it heartbeats, keeps its reply, and tells a cancel from a crash."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import ParamSpec, TypeVar

from temporalio import activity
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import WorkflowExecutionStatus
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError, RPCStatusCode

from imageloop import telemetry
from imageloop.domain.events import Event, Problem, read_event
from imageloop.errors import Unavailable
from imageloop.providers import progress as pulse
from imageloop.providers.limits import Draining
from imageloop.storage import Store
from imageloop.storage.runs import work_folder

BEAT_SECONDS = 0.5
Arguments = ParamSpec("Arguments")
T = TypeVar("T")


async def patiently(action: Callable[Arguments, T], *args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
    """Use the store. While it is down or full, what was paid for waits in memory."""
    while True:
        try:
            return await asyncio.to_thread(action, *args, **kwargs)
        except Unavailable as error:
            pulse.progress().note = f"waiting: {error}"
            telemetry.retried("store", "outage", str(error))
            await asyncio.sleep(2)


def step_key() -> str:
    """This step's place in the store: the same on every worker and every try."""
    info = activity.info()
    return f"{work_folder(str(info.workflow_id))}/{info.workflow_run_id}/{info.activity_id}"


@dataclass
class Job:
    execution: str | None
    pulse: pulse.Progress
    task: asyncio.Task[Event] = field(init=False)
    unwanted: bool = False

    def drop(self) -> None:
        if not self.unwanted:
            self.unwanted = True
            self.task.cancel()


class Jobs:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.running: dict[str, Job] = {}
        self.draining = asyncio.Event()

    async def perform(
        self, work: Callable[[], Awaitable[Event]], abandon: Callable[[], Awaitable[None]] | None = None
    ) -> Event:
        info, key = activity.info(), step_key()
        telemetry.run_id.set(info.workflow_id)
        stale = info.attempt > 1 or info.started_time - info.scheduled_time > timedelta(seconds=1)
        if stale and not await _still_wanted():
            if abandon and info.attempt > 1:
                await abandon()
            raise _unwanted()

        # If the server was away and tries the step again, the call that is still in flight serves.
        if not (job := self.running.get(key)):
            job = self.running[key] = Job(info.workflow_run_id, pulse.Progress())
            job.task = asyncio.create_task(self._work(job, key, work, abandon))
            job.task.add_done_callback(lambda _: self.running.pop(key))
        try:
            await self._beat(job)
        except asyncio.CancelledError:
            why = activity.cancellation_details()
            if why and why.worker_shutdown:
                job.task.cancel()
            elif job.unwanted or (why and why.cancel_requested) or not await _still_wanted():
                job.drop()
                await asyncio.wait([job.task])
            if why and why.cancel_requested:
                raise
            raise _handed_over() from None
        if job.task.cancelled() or isinstance(job.task.exception(), Draining):
            raise _handed_over()
        return job.task.result()

    async def _beat(self, job: Job) -> None:
        while not job.task.done():
            await asyncio.wait([job.task], timeout=BEAT_SECONDS)
            if not job.task.done():
                activity.heartbeat({"note": job.pulse.note, "progress": job.pulse.fraction})
        # A step that ends while its run is closing makes Temporal do the closing again, so wait to be told.
        while job.unwanted and not self.draining.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.draining.wait(), BEAT_SECONDS)
            activity.heartbeat()

    async def _work(
        self,
        job: Job,
        key: str,
        work: Callable[[], Awaitable[Event]],
        abandon: Callable[[], Awaitable[None]] | None,
    ) -> Event:
        pulse.current.set(job.pulse)
        if kept := await patiently(self.store.get, f"{key}.json"):
            return read_event(kept)
        began = time.monotonic()
        try:
            event = await work()
        except asyncio.CancelledError:
            if job.unwanted and abandon:
                await abandon()
            raise
        if not (isinstance(event, Problem) and event.kind == "failed"):
            await patiently(self.store.put, f"{key}.json", event.model_dump_json().encode())
        telemetry.stepped(activity.info().activity_type, event, time.monotonic() - began)
        return event

    @property
    def in_flight(self) -> int:
        return sum(not job.unwanted for job in self.running.values())

    def drop(self, execution: str | None) -> None:
        """Stop an ended run's calls on this worker now. Other workers learn it from their next heartbeat."""
        for job in self.running.values():
            if job.execution == execution:
                job.drop()

    def interrupt(self) -> None:
        """Stop every call, and leave the steps to another worker."""
        self.draining.set()
        for job in self.running.values():
            if not job.unwanted:
                job.task.cancel()


def _handed_over() -> ApplicationError:
    return ApplicationError("the step passes to its next try", category=ApplicationErrorCategory.BENIGN)


def _unwanted() -> ApplicationError:
    message = "the run no longer needs this step"
    return ApplicationError(message, non_retryable=True, category=ApplicationErrorCategory.BENIGN)


async def _still_wanted() -> bool:
    info = activity.info()
    handle = activity.client().get_workflow_handle(str(info.workflow_id), run_id=info.workflow_run_id)
    try:
        description = await handle.describe(rpc_timeout=timedelta(seconds=3))
    except RPCError as error:
        return error.status != RPCStatusCode.NOT_FOUND
    raw, stopping = description.raw_description, PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED
    return (
        description.status == WorkflowExecutionStatus.RUNNING
        and not raw.workflow_extended_info.cancel_requested
        and any(
            each.activity_id == info.activity_id and each.state != stopping for each in raw.pending_activities
        )
    )
