"""The short, local activities that open and close a run."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from temporalio import activity
from temporalio.exceptions import ApplicationError

from imageloop import sandbox, telemetry
from imageloop.activities.jobs import Jobs, step_key
from imageloop.callbacks import check_callback
from imageloop.domain.events import Event, Started
from imageloop.domain.messages import Chunk, Closing, Manifest, Plan
from imageloop.domain.request import SEEDS, Request, Rerun
from imageloop.domain.result import Status
from imageloop.domain.run import Run, portable
from imageloop.errors import BadInput, Conflict, ImageLoopError, Unavailable
from imageloop.settings import Settings
from imageloop.storage.runs import Archive

PIECE_BYTES = 500_000


class Records:
    def __init__(self, settings: Settings, archive: Archive, plan: Plan, jobs: Jobs) -> None:
        """`plan` holds what is the same for every run of this worker."""
        self.settings, self.archive, self.plan, self.jobs = settings, archive, plan, jobs

    @activity.defn
    async def open(self, request: Request) -> Plan:
        with _reported():
            return await asyncio.to_thread(self._open, request)

    def _open(self, request: Request) -> Plan:
        run_id = str(activity.info().workflow_id)
        if finished := self.archive.manifest(run_id):
            if finished.request != request:
                raise Conflict.other_request(run_id)
            return Plan(finished=portable(finished.result))
        check_callback(self.settings, request.callback_url)
        kept = self._kept(request.rerun) if request.rerun else []
        started = Started(request=request, round=request.rerun.from_round if request.rerun else 1)
        seed = secrets.randbelow(SEEDS // 2) if request.seed is None else request.seed
        plan = self.plan.model_copy(update={"events": [*kept, started], "seed": seed})
        if kept:  # So that `prune` sees which pictures this run uses.
            self.archive.store.put(f"{step_key()}.json", plan.model_dump_json().encode())
        return plan

    def _kept(self, rerun: Rerun) -> list[Event]:
        source = self.archive.manifest(rerun.id) or self.archive.manifest(rerun.id, failed=True)
        if not source:
            raise BadInput(f"rerun: the store has no ended run {rerun.id}")
        if rerun.from_round > len(source.result.rounds) + 1:
            raise BadInput(f"rerun: from_round must be from 1 to {len(source.result.rounds) + 1}")
        toy = sandbox.NOTE in source.result.warnings
        if toy and rerun.from_round > 1 and self.settings.profile != "sandbox":
            raise BadInput("rerun: those rounds are the sandbox's, so with real models from_round must be 1")
        return [
            event
            for event in source.events
            if event.round < rerun.from_round
            and event.type not in ("review", "ended")
            and not (event.type == "reviewed" and event.review.action == "approve")
        ]

    @activity.defn
    async def announce(self, event: Event) -> Event:
        """Puts an event of the workflow's own making into the history, where followers read it."""
        return event

    @activity.defn
    async def close(self, closing: Closing) -> Status | None:
        """Store the manifest. If an earlier try at this stored another ending, return that one."""
        info = activity.info()
        self.jobs.drop(info.workflow_run_id)
        run = Run(str(info.workflow_id), closing.events)
        manifest = Manifest(
            execution=str(info.workflow_run_id),
            request=run.request,
            result=run.status(),
            events=closing.events,
            batch=closing.batch,
        )
        with _reported():
            stored = await asyncio.to_thread(self.archive.save, manifest)
        if stored is manifest:
            telemetry.ended(manifest.result)
        elif stored.execution == manifest.execution:
            return portable(stored.result)
        return None

    @activity.defn
    async def read_picture(self, chunk: Chunk) -> bytes:
        with _reported():
            data = await asyncio.to_thread(self.archive.picture, chunk.uri)
        return data[chunk.offset : chunk.offset + PIECE_BYTES]


@contextmanager
def _reported() -> Iterator[None]:
    telemetry.run_id.set(activity.info().workflow_id)
    try:
        yield
    except ImageLoopError as error:
        passing = isinstance(error, Unavailable)
        if passing:
            telemetry.log.error("Waiting: %s", error)
        raise ApplicationError(str(error), type=type(error).__name__, non_retryable=not passing) from None
