"""Runs that began in format 1 keep its order of steps, so that they replay and go on after an upgrade."""

import asyncio
from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import CancelledError

from imageloop.domain.events import Event
from imageloop.domain.messages import Judge, Step, Tries
from imageloop.domain.result import Candidate, Status, StopReason
from imageloop.workflows import decisions, inputs, policies
from imageloop.workflows.loop import Loop
from imageloop.workflows.steps import Steps
from imageloop.workflows.tasks import stop

VERDICT_SECONDS = 3


def applies() -> bool:
    return not workflow.patched("format-2")


class Format1Steps(Steps):
    prefix = ""

    async def announce(self, *events: Event) -> None:
        if len(events) == 1 and events[0].type in ("review", "reviewed"):
            await self.locally("announce", events[0])

    async def take(self, step: Step) -> Event:
        return await super().take(step.updated(reviews=0))

    async def outcome(self, step: Step, tries: Tries) -> Event:
        return await self.execute(step, policies.waiting(tries))


class Format1Loop(Loop):
    def __init__(self) -> None:
        super().__init__(Format1Steps)

    async def play_round(self, number: int) -> None:
        """The checks were written after the prompt."""
        why = decisions.rewrite_reason(self.state)
        if not why or await self.can_draw_after(asyncio.create_task(self.refine(number, why))):
            listing = asyncio.create_task(self.list_checks(number))
            await self.draw_and_judge(number, listing)
            await stop([listing])

    async def list_checks(self, number: int) -> None:
        if decisions.needs_checks(self.state):
            await self.take(inputs.list_checks(self.state, number))

    def fixed_width(self, number: int) -> int:
        request = self.state.request
        return 1 if request.strategy == "classic" else request.candidates or self.plan.candidates

    async def judge(self, picture: Candidate) -> None:
        """For a simple request, a second picture waited for the first one's verdict."""
        run = self.state
        if self.steps.count(Judge) and run.played == 1 and len(run.checks) <= 2 and run.request.seed is None:
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: not self.steps.count(Judge), timeout=VERDICT_SECONDS, timeout_summary="a verdict"
                )
            if self.passed(picture.round):
                return
        await super().judge(picture)

    def time_limit(self) -> float | None:
        return self.state.request.max_seconds

    async def close(self, reason: StopReason) -> Status:
        """A cancelled run completed."""
        with suppress(CancelledError):
            await super().close(reason)
        return self.status()
