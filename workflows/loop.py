"""The loop: refine, draw, judge and decide, until a picture is right or a bound is reached."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError, CancelledError

from imageloop.domain import widths
from imageloop.domain.events import AwaitingReview, Event, Problem, Reviewed
from imageloop.domain.messages import Draw, Plan, Step
from imageloop.domain.request import Request, Review
from imageloop.domain.result import Candidate, Status, StopReason
from imageloop.domain.run import Run, portable
from imageloop.workflows import decisions, inputs, labels
from imageloop.workflows.steps import Steps
from imageloop.workflows.tasks import stop

SEEDED_WAIT_SECONDS = 2


class Loop:
    state: Run

    def __init__(self, steps: type[Steps] = Steps) -> None:
        self.steps = steps(self.show)
        self.halted: StopReason | None = None
        self.answer: Review | None = None
        self.ignored = ""  # Why the last signal was
        self.result: Status | None = None
        self.in_batch = bool(labels.batch())

    async def run(self, request: Request) -> Status:
        await self.steps.open_run(request)
        await self.steps.announce(*self.plan.events)
        if self.plan.finished:
            self.result = self.plan.finished
            return self.result
        self.state = Run(workflow.info().workflow_id, self.plan.events)
        labels.file_under_batch(self.plan)

        reason = await self.search()
        while request.review and self.state.best and not self.state.refusal:
            if ending := await self.await_review():
                return await self.close(ending)
            reason = await self.search()
        return await self.close(reason)

    async def search(self) -> StopReason:
        clock = asyncio.create_task(self.watch_the_clock())
        if self.state.played < self.state.started.round and (kept := decisions.left_unjudged(self.state)):
            await self.judge_again(kept)
        while not (reason := decisions.stop_reason(self.state) or self.halted):
            await self.play_round(self.state.played + 1)
        clock.cancel()
        return self.halted if self.halted and reason != "accepted" else reason

    async def play_round(self, number: int) -> None:
        why = decisions.rewrite_reason(self.state)
        refining = asyncio.create_task(self.refine(number, why)) if why else None
        # The checks are written meanwhile. Their kinds say how many pictures are worth drawing.
        listing = asyncio.create_task(self.list_checks(number))
        if not refining or await self.can_draw_after(refining):
            await self.draw_and_judge(number, listing)
        await stop([listing])

    async def can_draw_after(self, refining: asyncio.Task[None]) -> bool:
        await self.race([refining])
        return not (self.halted or decisions.generator_failure(self.state))

    async def draw_and_judge(self, number: int, listing: asyncio.Task[None]) -> None:
        width = min(self.fixed_width(number) or widths.WORTH_TRYING, self.state.images_left(number))
        attempts = [asyncio.create_task(self.attempt(number, slot, listing)) for slot in range(1, width + 1)]
        await self.race(attempts, won=lambda: self.passed(number))

    async def refine(self, number: int, why: str) -> None:
        await self.take(inputs.refine(self.state, self.plan, number, why))

    async def list_checks(self, number: int) -> None:
        if decisions.needs_checks(self.state):
            listed = await self.take(inputs.list_checks(self.state, number))
            if isinstance(listed, Problem) and not self.state.refusal:  # Some checks need no model.
                await self.take(inputs.list_checks(self.state, number, ask_model=False))

    async def attempt(self, number: int, slot: int, listing: asyncio.Task[None]) -> None:
        if not await self.is_worth_drawing(number, slot, listing):
            return
        if picture := await self.draw(number, slot):
            await workflow.wait([listing])
            await self.judge(picture)

    async def is_worth_drawing(self, number: int, slot: int, listing: asyncio.Task[None]) -> bool:
        state = self.state
        if self.fixed_width(number) or (slot == 1 and state.request.seed is None):
            return True
        await workflow.wait([listing])
        if slot > widths.chosen_width(state, number, self.plan.recent):
            return False
        if state.setup_for(number).one_at_a_time:  # Each is drawn while the one before is judged.
            before = number, slot - 1
            await workflow.wait_condition(lambda: before in state.candidates or not self.steps.under_way)
            return before in state.candidates and "critic" not in state.failures
        return True

    async def draw(self, number: int, slot: int) -> Candidate | None:
        for redraw in itertools.count():
            promised = self.steps.count(Draw) if redraw else 0  # A round's width allows for its first draws.
            if self.halted or self.state.images_left(number) <= promised:
                break
            event = await self.take(inputs.draw(self.state, self.plan, number, slot, redraw))
            if not (isinstance(event, Problem) and decisions.draws_again(self.state, event)):
                break
        return self.state.candidates.get((number, slot))

    async def judge(self, picture: Candidate) -> None:
        if not self.halted and "critic" not in self.state.failures:
            await self.take(inputs.judge(self.state, picture))

    async def judge_again(self, kept: list[Candidate]) -> None:
        await self.race([asyncio.create_task(self.list_checks(self.state.played))])
        await self.race([asyncio.create_task(self.judge(picture)) for picture in kept])

    def fixed_width(self, number: int) -> int | None:
        return widths.fixed_width(self.state.request, self.state.setup_for(number), in_batch=self.in_batch)

    async def race(self, tasks: list[asyncio.Task[Any]], won: Callable[[], bool] = lambda: False) -> None:
        def over() -> bool:
            return bool(self.halted) or all(task.done() for task in tasks)

        await workflow.wait_condition(lambda: over() or won())
        if not over() and self.state.request.seed is not None:
            # Whoever sets a seed wants the same run again, so a few milliseconds must not pick the winner.
            with suppress(TimeoutError):
                await workflow.wait_condition(over, timeout=SEEDED_WAIT_SECONDS, timeout_summary="the others")
        await stop(tasks)

    def passed(self, number: int) -> bool:
        return any(candidate.accepted for candidate in self.state.since(number))

    async def await_review(self) -> StopReason | None:
        """The run's ending, or None if the reviewer wants changes."""
        if self.halted == "cancelled":
            return "cancelled"
        self.halted = None  # max_seconds bounds the work, not the reviewer.
        await self.announce(AwaitingReview(at=workflow.now(), round=self.state.played))
        await self.steps.tell_batch()
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: bool(self.answer or self.halted),
                timeout=self.state.request.review_timeout,
                timeout_summary="review_timeout",
            )
        if not (answer := self.answer):
            return self.halted or "review_timeout"
        await self.announce(Reviewed(at=workflow.now(), round=self.state.played, review=answer))
        self.answer = None
        if answer.action == "approve":
            return "accepted"
        await self.steps.tell_batch()
        return None

    async def close(self, reason: StopReason) -> Status:
        self.record(decisions.ending(self.state, reason, workflow.now()))
        self.result = status = await self.steps.close_run(self.state)
        labels.file_under_outcome(status, self.plan)
        if url := self.state.request.callback_url:
            await self.steps.send_webhook(url, status)
        if status.error:
            raise ApplicationError(status.error, type="RunFailed", non_retryable=True)
        if status.state == "cancelled" and self.halted == "cancelled":
            raise CancelledError
        return status

    async def take(self, step: Step) -> Event:
        budget = inputs.budget(self.state, in_batch=self.in_batch)
        model = self.state.setup.models.get(step.role, "")
        event = await self.steps.take(step.updated(model=model, budget=budget, reviews=self.state.reviews))
        if isinstance(event, Problem):
            await self.announce(event)
        else:
            self.record(event)
        return event

    async def announce(self, event: Event) -> None:
        self.record(event)
        await self.steps.announce(event)

    def record(self, event: Event) -> None:
        self.state.apply(event)
        if self.state.refusal:
            self.halted = self.halted or "refused"
        self.show()

    def show(self) -> None:
        details = labels.details(self.state, self.plan, self.steps.under_way, self.steps.waiting)
        workflow.set_current_details(labels.ignored(self.ignored) + details)

    async def watch_the_clock(self) -> None:
        if seconds := self.time_limit():
            await workflow.sleep(seconds, summary="max_seconds")
            self.halted = self.halted or "budget"

    def time_limit(self) -> float | None:
        """A batch's row may wait long for its turn, so there the steps count their own seconds."""
        return None if self.in_batch else self.state.request.max_seconds

    @property
    def plan(self) -> Plan:
        return self.steps.plan

    def status(self) -> Status:
        if self.result:
            return self.result
        if not self.plan.events:
            return Status(id=workflow.info().workflow_id, prompt="", state="running")
        return portable(self.state.status())
