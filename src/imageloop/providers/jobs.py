"""Back ends with a queue: submit, note the id, poll, collect.

A job outlives the worker that sent it. Every try goes on with the noted job, and a new one is submitted only
once the service has said that the old one will give no picture.
"""

import asyncio
from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from imageloop.config.roles import Role
from imageloop.errors import Unavailable
from imageloop.providers.base import Generator, Order, progress
from imageloop.providers.common import OptionalNotes
from imageloop.providers.errors import Down, Flaky, ProviderError, Refused

FIRST_PAUSE = 0.1
LANDING_SECONDS = 60


class JobFailed(Flaky):
    """The job is over and has no picture: only a new one can help."""


class JobUnknown(JobFailed):
    """The service doesn't know the job. That is believed only once it has said so several times."""


class Job(BaseModel):
    """Where a job went. This is the note in the store."""

    url: str  # The role's URL at that time
    id: str = Field(validation_alias=AliasChoices("id", "prompt_id"))  # Stored ComfyUI notes have the latter.
    links: dict[str, str] = {}


@dataclass(frozen=True)
class Pending:
    queued: bool = False  # If not, it is being drawn.
    place: int | None = None  # 1 is next.
    outlook: str = ""  # How long it may take


class JobGenerator(Generator):
    service_name = "the service"  # As in "waiting in fal's queue"
    poll_seconds = 1.0  # Pauses grow to this.
    missed_polls = 4  # So many failures in a row are passed over: asking again is free, unlike a fallback.
    finds_own_jobs = False  # Whether `submit` would find an earlier try's job with no note

    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self._note = f"{role.kind}.json"
        self._unsaved: dict[str, Job] = {}  # Notes that the store didn't take

    @abstractmethod
    async def submit(self, order: Order) -> Job: ...

    @abstractmethod
    async def poll(self, order: Order, job: Job) -> Pending | None:
        """None once the job has ended."""

    @abstractmethod
    async def collect(self, order: Order, job: Job) -> bytes:
        """An ended job's picture. `JobFailed` and `Refused`, here or in `poll`, say that there is none."""

    @abstractmethod
    async def cancel(self, order: Order, job: Job) -> None: ...

    async def draw(self, order: Order) -> bytes:
        job = await self.noted(order) or await self._start(order)
        try:
            return await self.follow(order, job)
        except (JobFailed, Refused) as error:
            error.billed = True
            await self.forget(order)
            raise

    async def has_job(self, order: Order) -> bool:
        with suppress(Flaky):
            return await self.noted(order) is not None
        return False

    async def abandon(self, order: Order) -> None:
        with suppress(ProviderError):
            if job := await self.noted(order):
                await self.cancel(order, job)
        self._unsaved.pop(order.job_id, None)

    async def follow(self, order: Order, job: Job, news: asyncio.Event | None = None) -> bytes:
        """The job's picture, once it ends. Setting `news` cuts a pause short."""
        news, pause, missed = news or asyncio.Event(), FIRST_PAUSE, 0
        while True:
            pause = min(pause * 1.5, self.poll_seconds)
            try:
                if not (pending := await self.poll(order, job)):
                    return await self.collect(order, job)
                self._report(pending)
                missed = 0
            except (Flaky, Down) as error:
                missed += 1
                ended = isinstance(error, JobFailed) and not isinstance(error, JobUnknown)
                if ended or missed > self.missed_polls:
                    raise
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await news.wait()
            news.clear()

    async def noted(self, order: Order) -> Job | None:
        if job := self._unsaved.get(order.job_id):
            return job
        try:
            stored = await asyncio.to_thread(order.notes.read, self._note)
            return Job.model_validate_json(stored or "")
        except ValidationError:
            return None
        except (Unavailable, OSError) as error:
            if self.finds_own_jobs:
                return None
            raise Flaky(f"can't tell whether {self.role.label} has this job already: {error}") from None

    async def note(self, order: Order, job: Job) -> None:
        self._unsaved[order.job_id] = job
        with suppress(Unavailable, OSError):
            await asyncio.to_thread(order.notes.write, self._note, job.model_dump_json().encode())
            self._unsaved.pop(order.job_id, None)

    async def forget(self, order: Order) -> None:
        self._unsaved.pop(order.job_id, None)
        await asyncio.to_thread(OptionalNotes(order.notes).delete, self._note)

    async def _start(self, order: Order) -> Job:
        async def submit_and_note() -> Job:
            await self.note(order, job := await self.submit(order))
            return job

        submission = asyncio.create_task(submit_and_note())
        try:
            return await asyncio.shield(submission)
        except asyncio.CancelledError:
            # Let it land, or `abandon` and the next try would not know of the job.
            with suppress(TimeoutError, ProviderError):
                await asyncio.wait_for(submission, LANDING_SECONDS)
            raise

    def _report(self, pending: Pending) -> None:
        if pending.queued:
            place = f", place {pending.place}" if pending.place else ""
            outlook = f": {pending.outlook}" if pending.outlook else ""
            progress().queued(f"waiting in {self.service_name}'s queue{place}{outlook}")
        elif progress().fraction is None:
            progress().note = ""
