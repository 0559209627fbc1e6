"""The paid steps, as activities. An expected failure is a result, for the workflow to decide on."""

import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from imageloop.activities import generate as drawing
from imageloop.activities.jobs import Jobs, patiently, step_key
from imageloop.domain.events import Event, Problem
from imageloop.domain.messages import ROLE_NOT_TAKEN, Draw, Judge, ListChecks, Refine, Step
from imageloop.domain.text import one_line
from imageloop.errors import BadSettings, ImageLoopError
from imageloop.prompting import checklist as checks
from imageloop.prompting import critic, refiner
from imageloop.providers.base import Chat, Order
from imageloop.providers.errors import Refused
from imageloop.providers.factory import Services
from imageloop.providers.service import P, Service
from imageloop.roles import RoleName
from imageloop.sandbox import NOTE
from imageloop.storage import Store
from imageloop.storage.runs import Archive

NOT_SHARED = (
    "this worker's store ({}) is not the one that the run began with; "
    "give all workers the same IMAGELOOP_STORE=s3://bucket/prefix, or the same IMAGELOOP_HOME"
)


@dataclass(frozen=True)
class StoredNotes:
    store: Store
    key: str

    def read(self, name: str) -> bytes | None:
        return self.store.get(f"{self.key}.{name}.note")

    def write(self, name: str, data: bytes) -> None:
        self.store.put(f"{self.key}.{name}.note", data)

    def delete(self, name: str) -> None:
        self.store.delete(f"{self.key}.{name}.note")


class Steps:
    def __init__(self, services: Services, archive: Archive, store_id: str, jobs: Jobs) -> None:
        self.services, self.archive, self.store_id, self.jobs = services, archive, store_id, jobs

    @activity.defn
    async def refine(self, step: Refine) -> Event:
        return await self._perform(
            "refiner", self.services.refiner, step, lambda it: refiner.refine(it, step)
        )

    @activity.defn
    async def checks(self, step: ListChecks) -> Event:
        return await self._perform(
            "refiner",
            self.services.refiner,
            step,
            lambda it: checks.write_checks(it if step.ask_model else None, step.brief),
        )

    @activity.defn
    async def generate(self, step: Draw) -> Event:
        service, key = self.services.generator, step_key()
        order = Order(
            job_id=str(uuid.uuid5(uuid.NAMESPACE_URL, key)),
            prompt=step.prompt.prompt,
            negative_prompt=step.prompt.negative_prompt,
            seed=step.seed,
            width=step.width,
            height=step.height,
            notes=StoredNotes(self.archive.store, key),
        )

        async def abandon() -> None:
            if service:
                await drawing.abandon(service, order)

        return await self._perform(
            "generator", service, step, lambda it: drawing.draw(it, order, step, self.archive.store), abandon
        )

    @activity.defn
    async def critique(self, step: Judge) -> Event:
        async def judge(service: Service[Chat]) -> Event:
            picture = await patiently(self.archive.picture, step.image.uri)
            return await critic.critique(service, picture, brief=step.brief, questions=step.questions)

        return await self._perform("critic", self.services.critic, step, judge)

    async def _perform(
        self,
        role: RoleName,
        service: Service[P] | None,
        step: Step,
        work: Callable[[Service[P]], Awaitable[Event]],
        abandon: Callable[[], Awaitable[None]] | None = None,
    ) -> Event:
        if not service:
            message = f"this worker doesn't take the role {role}"
            raise ApplicationError(
                message, type=ROLE_NOT_TAKEN, non_retryable=True, category=ApplicationErrorCategory.BENIGN
            )

        async def outcome() -> Event:
            try:
                if step.store_id != self.store_id:
                    raise BadSettings(NOT_SHARED.format(self.archive.store.location))
                event = await work(service)
            except ImageLoopError as error:
                refused = role == "generator" and isinstance(error, Refused)
                event = Problem(
                    role=role, kind="refused" if refused else "failed", message=one_line(str(error), 600)
                )
            warnings = [NOTE, *event.warnings] if service.role.sandbox else event.warnings
            return event.model_copy(update={"round": step.round, "slot": step.slot, "warnings": warnings})

        return await self.jobs.perform(outcome, abandon)
