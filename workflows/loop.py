"""The loop: refine, draw, judge and decide, until a picture is right or a bound is reached."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError, CancelledError

from imageloop.domain.events import AwaitingReview, Drawn, Event, Problem, Reviewed
from imageloop.domain.messages import Draw, Judge, Plan, Step
from imageloop.domain.model import parse
from imageloop.domain.names import WORKFLOW
from imageloop.domain.request import Review
from imageloop.domain.result import Status, StopReason
from imageloop.domain.reviews import check_review
from imageloop.domain.run import BLANKS_IN_A_SLOT, Run, portable
from imageloop.errors import ImageLoopError
from imageloop.workflows import decisions, format1, inputs, labels, records
from imageloop.workflows.steps import Steps
from imageloop.workflows.tasks import cancel_is_a_request, stop
from imageloop.workflows.webhook import send_webhook

SEEDED_WAIT_SECONDS = 2


@workflow.defn(name=WORKFLOW)
class ImageLoop:
    state: Run
    steps: Steps

    def __init__(self) -> None:
        self.plan = Plan()
        self.halted: StopReason | None = None
        self.answer: Review | None = None

    # Untyped arguments, because one that Temporal can't decode would leave the run hanging.
    @workflow.run
    @cancel_is_a_request
    async def run(self, raw: Any = None, *extra: Any) -> dict[str, Any]:
        self.plan = await records.open_run(raw, extra)
        if self.plan.finished:
            return self.plan.finished.model_dump(mode="json")
        self.begin()

        reason = await self.search()
        while self.state.request.review and self.state.best:
            if ending := await self.await_review():
                return await self.close(ending)
            reason = await self.search()
        return await self.close(reason)

    def begin(self) -> None:
        self.state, self.steps = (
            Run(workflow.info().workflow_id, self.plan.events),
            Steps(self.plan, self.show),
        )
        labels.file_under_batch(self.plan)

    async def search(self) -> StopReason:
        clock = asyncio.create_task(self.watch_the_clock())
        while not (reason := decisions.stop_reason(self.state) or self.halted):
            await self.play_round(self.state.played + 1)
        clock.cancel()
        return self.halted if self.halted and reason != "accepted" else reason

    async def play_round(self, number: int) -> None:
        if why := decisions.rewrite_reason(self.state):
            await self.race(
                [asyncio.create_task(self.take(inputs.refine(self.state, self.plan, number, why)))]
            )
            if self.halted or decisions.generator_failure(self.state):
                return

        count = decisions.candidate_count(self.state, self.plan.candidates)
        listing = asyncio.create_task(self.list_checks(number))  # Written while the pictures are drawn.
        attempts = [asyncio.create_task(self.attempt(number, slot, listing)) for slot in range(1, count + 1)]
        await self.race(attempts, won=lambda: self.passed(number))
        await stop([listing])

    async def list_checks(self, number: int) -> None:
        if self.state.request.strategy == "checklist" and not self.state.questions:
            listed = await self.take(inputs.list_checks(self.state, number))
            if isinstance(listed, Problem) and not format1.applies():  # Some checks need no model.
                await self.take(inputs.list_checks(self.state, number, ask_model=False))

    async def attempt(self, number: int, slot: int, listing: asyncio.Task[None]) -> None:
        if not (drawn := await self.draw(number, slot)):
            return
        await workflow.wait([listing])
        if await format1.waited_for_a_verdict(
            self.state, lambda: self.steps.count(Judge) > 0
        ) and self.passed(number):
            return
        if not self.halted and "critic" not in self.state.failures:
            await self.take(inputs.judge(self.state, drawn))

    async def draw(self, number: int, slot: int) -> Drawn | None:
        for redraw in range(BLANKS_IN_A_SLOT):
            if self.halted or self.steps.count(Draw) >= self.state.images_left:
                break
            event = await self.take(inputs.draw(self.state, self.plan, number, slot, redraw))
            if not (isinstance(event, Problem) and event.kind == "blank"):
                return event if isinstance(event, Drawn) else None
        return None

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
        return "accepted" if answer.action == "approve" else None

    async def close(self, reason: StopReason) -> dict[str, Any]:
        self.record(decisions.ending(self.state, reason, workflow.now()))
        status = await records.close_run(self.state)
        self.plan = self.plan.model_copy(update={"finished": status})
        labels.file_under_outcome(status, self.plan)
        if url := self.state.request.callback_url:
            await send_webhook(url, status)
        if status.error:
            raise ApplicationError(status.error, type="RunFailed", non_retryable=True)
        if status.state == "cancelled" and self.halted == "cancelled" and not format1.applies():
            raise CancelledError
        return status.model_dump(mode="json")

    async def take(self, step: Step) -> Event:
        event = await self.steps.take(step.model_copy(update={"budget": inputs.budget(self.state)}))
        if isinstance(event, Problem):
            await self.announce(event)
        else:
            self.record(event)
        return event

    async def announce(self, event: Event) -> None:
        self.record(event)
        await records.announce(event)

    def record(self, event: Event) -> None:
        self.state.apply(event)
        self.show()

    def show(self) -> None:
        workflow.set_current_details(
            labels.details(self.state, self.plan, self.steps.under_way, self.steps.waiting)
        )

    async def watch_the_clock(self) -> None:
        if seconds := self.state.request.max_seconds:
            await workflow.sleep(seconds, summary="max_seconds")
            self.halted = self.halted or "budget"

    def on_cancel(self) -> None:
        self.halted = "cancelled"

    @workflow.query
    def status(self) -> dict[str, Any]:
        if self.plan.finished or not self.plan.events:
            status = self.plan.finished or Status(id=workflow.info().workflow_id, prompt="", state="running")
        else:
            status = portable(self.state.status())
        return status.model_dump(mode="json")

    @workflow.update(name="review")
    def review(self, raw: Any = None) -> None:
        self.answer = parse(Review, raw)

    @review.validator
    def check_review(self, raw: Any = None) -> None:
        if not self.plan.events or self.answer:
            raise ApplicationError("this run is not waiting for a review", type="Conflict")
        try:
            check_review(self.state, parse(Review, raw))
        except ImageLoopError as error:
            raise ApplicationError(str(error), type=type(error).__name__) from None

    @workflow.signal(name="review")
    def review_without_reply(self, raw: Any = None, *_extra: Any) -> None:
        """The same as the update, for when no worker is up. A wrong answer is ignored."""
        with suppress(ApplicationError):
            self.check_review(raw)
            self.review(raw)
