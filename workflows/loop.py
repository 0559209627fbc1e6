"""The loop: refine, draw, judge and decide, until a picture is right or a bound is reached."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from imageloop.domain.events import AwaitingReview, Drawn, Event, Problem, Reviewed
from imageloop.domain.messages import Closing, Plan, Step
from imageloop.domain.model import parse
from imageloop.domain.names import WORKFLOW
from imageloop.domain.request import Request, Review
from imageloop.domain.result import Status, StopReason
from imageloop.domain.reviews import check_review
from imageloop.domain.run import BLANKS_IN_A_SLOT, Run, portable
from imageloop.errors import BadInput, ImageLoopError
from imageloop.workflows import decisions, labels
from imageloop.workflows import inputs as orders
from imageloop.workflows.policies import StepName, keep_record, take_step
from imageloop.workflows.webhook import send_webhook

PHOTO_FINISH_SECONDS = 2
VERDICT_SECONDS = 3


@workflow.defn(name=WORKFLOW)
class ImageLoop:
    run: Run

    def __init__(self) -> None:
        self.plan = Plan()
        self.opened = False
        self.halted: StopReason | None = None
        self.answer: Review | None = None
        self.under_way: Counter[StepName] = Counter()

    @workflow.run
    async def main(self, raw: Any = None, *extra: Any) -> Status:
        # Untyped arguments, because one that Temporal can't decode would leave the run hanging.
        story = asyncio.create_task(self.story(raw, extra))
        while not story.done():
            try:
                await workflow.wait([story])
            except asyncio.CancelledError:
                self.halted = "cancelled"  # The story ends by itself, and so keeps what was made.
        return story.result()

    async def story(self, raw: Any, extra: tuple[Any, ...]) -> Status:
        self.plan = await open_run(raw, extra)
        if self.plan.finished:
            return self.plan.finished
        self.run, self.opened = Run(workflow.info().workflow_id, self.plan.events), True
        labels.opened(self.run, self.plan)

        reason = await self.search()
        while self.run.request.review and self.run.best:
            if ending := await self.await_review():
                return await self.close(ending)
            reason = await self.search()
        return await self.close(reason)

    async def search(self) -> StopReason:
        clock = asyncio.create_task(self.watch_the_clock())
        while not (reason := decisions.stop_reason(self.run) or self.halted):
            await self.play_round(self.run.played + 1)
        clock.cancel()
        return self.halted if self.halted and reason != "accepted" else reason

    async def play_round(self, number: int) -> None:
        if why := decisions.rewrite_reason(self.run):
            refining = self.step("refine", orders.refine(self.run, self.plan, number, why))
            await self.race([asyncio.create_task(refining)])
            if self.halted or decisions.generator_failure(self.run):
                return

        count = decisions.candidate_count(self.run, self.plan.candidates)
        listing = asyncio.create_task(self.list_checks(number))  # Written while the pictures are drawn.
        attempts = [asyncio.create_task(self.attempt(number, slot, listing)) for slot in range(1, count + 1)]
        await self.race(attempts, won=lambda: self.passed(number))
        await stop([listing])

    async def list_checks(self, number: int) -> None:
        if self.run.request.strategy == "checklist" and not self.run.questions:
            await self.step("checks", orders.list_checks(self.run, number))

    async def attempt(self, number: int, slot: int, listing: asyncio.Task[None]) -> None:
        if not (drawn := await self.draw(number, slot)):
            return
        await workflow.wait([listing])
        if self.under_way["critique"] and decisions.pass_is_likely(self.run):
            with suppress(TimeoutError):  # The verdict under way will probably make this one needless.
                await workflow.wait_condition(
                    lambda: not self.under_way["critique"],
                    timeout=VERDICT_SECONDS,
                    timeout_summary="a verdict",
                )
            if self.passed(number):
                return
        if not self.halted and "critic" not in self.run.failures:
            await self.step("critique", orders.judge(self.run, drawn))

    async def draw(self, number: int, slot: int) -> Drawn | None:
        for redraw in range(BLANKS_IN_A_SLOT):
            if self.halted or self.under_way["generate"] >= self.run.images_left:
                break
            order = orders.draw(self.run, self.plan, number, slot, redraw)
            event = await self.step("generate", order, redraw)
            if not (isinstance(event, Problem) and event.kind == "blank"):
                return event if isinstance(event, Drawn) else None
        return None

    async def step(self, name: StepName, step: Step, redraw: int = 0) -> Event:
        self.under_way[name] += 1
        try:
            self.record(event := await take_step(name, step, self.plan, redraw))
        finally:
            self.under_way[name] -= 1
        return event

    def record(self, event: Event) -> None:
        self.run.apply(event)
        labels.progressed(self.run, self.plan)

    def passed(self, number: int) -> bool:
        return any(candidate.accepted for candidate in self.run.since(number))

    async def race(self, tasks: list[asyncio.Task[Any]], won: Callable[[], bool] = lambda: False) -> None:
        def over() -> bool:
            return bool(self.halted) or all(task.done() for task in tasks)

        await workflow.wait_condition(lambda: over() or won())
        if not over() and self.run.request.seed is not None:
            # Whoever sets a seed wants the same run again, so a few milliseconds must not pick the winner.
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    over, timeout=PHOTO_FINISH_SECONDS, timeout_summary="the others"
                )
        await stop(tasks)

    async def watch_the_clock(self) -> None:
        if seconds := self.run.request.max_seconds:
            await workflow.sleep(seconds, summary="max_seconds")
            self.halted = self.halted or "budget"

    async def await_review(self) -> StopReason | None:
        """The run's ending, or None if the reviewer wants changes."""
        if self.halted == "cancelled":
            return "cancelled"
        self.halted = None  # max_seconds bounds the work, not the reviewer.
        await self.announce(AwaitingReview(at=workflow.now(), round=self.run.played))
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: bool(self.answer or self.halted),
                timeout=self.run.request.review_timeout,
                timeout_summary="review_timeout",
            )
        if not (answer := self.answer):
            return self.halted or "review_timeout"
        await self.announce(Reviewed(at=workflow.now(), round=self.run.played, review=answer))
        self.answer = None
        return "accepted" if answer.action == "approve" else None

    async def announce(self, event: Event) -> None:
        self.record(event)
        await keep_record("announce", event)

    async def close(self, reason: StopReason) -> Status:
        self.record(decisions.ending(self.run, reason, workflow.now()))
        # An earlier try at this step may have stored its ending already, and then that one stands.
        stored = await keep_record("close", Closing(events=self.run.events, batch=labels.batch()))
        status = Status.model_validate(stored) if stored else portable(self.run.status())
        labels.closed(status, self.plan)
        if url := self.run.request.callback_url:
            await send_webhook(url, status)
        if status.error:
            raise ApplicationError(status.error, type="RunFailed", non_retryable=True)
        return status

    @workflow.query
    def status(self) -> Status:
        if self.opened:
            return portable(self.run.status())
        return self.plan.finished or Status(id=workflow.info().workflow_id, prompt="", state="running")

    @workflow.update(name="review")
    def review(self, raw: Any = None) -> None:
        self.answer = parse(Review, raw)

    @review.validator
    def check_review(self, raw: Any = None) -> None:
        if not self.opened or self.answer:
            raise ApplicationError("this run is not waiting for a review", type="Conflict")
        try:
            check_review(self.run, parse(Review, raw))
        except ImageLoopError as error:
            raise ApplicationError(str(error), type=type(error).__name__) from None

    @workflow.signal(name="review")
    def review_without_reply(self, raw: Any = None, *_extra: Any) -> None:
        """The same as the update, for when no worker is up. A wrong answer is ignored."""
        with suppress(ApplicationError):
            self.check_review(raw)
            self.review(raw)


async def open_run(raw: Any, extra: tuple[Any, ...]) -> Plan:
    try:
        plan: Plan = await keep_record("open", parse(Request, None if extra else raw), Plan)
    except BadInput as error:
        raise ApplicationError(str(error), type="BadInput", non_retryable=True) from None
    except ActivityError as error:
        raise error.cause or error from None
    return plan


async def stop(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await workflow.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()  # A bug must surface.
