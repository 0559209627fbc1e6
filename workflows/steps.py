"""A run's effects: opening it, taking the steps that call a model, telling its followers, and closing it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from temporalio import workflow
from temporalio.common import Priority
from temporalio.exceptions import ActivityError, ApplicationError, FailureError, is_cancelled_exception

from imageloop.domain.events import Event, Problem, read_event
from imageloop.domain.messages import (
    NOT_WANTED,
    OUTAGE,
    RATE_LIMIT,
    ROLE_NOT_TAKEN,
    Closing,
    Draw,
    Plan,
    Step,
    Tries,
    WebhookCall,
)
from imageloop.domain.model import Model
from imageloop.domain.names import (
    ACTIVITY_PREFIX,
    BATCH_MEMO,
    EVENTS_MEMO,
    WAITING_MEMO,
    WAKE,
    WEBHOOK_WORKFLOW,
    webhook_id,
)
from imageloop.domain.request import Request
from imageloop.domain.result import Status
from imageloop.domain.run import Run, portable
from imageloop.domain.text import digest, one_line
from imageloop.workflows import labels, policies


class Steps:
    prefix = ACTIVITY_PREFIX

    def __init__(self, changed: Callable[[], None]) -> None:
        self.plan, self.changed = Plan(), changed
        self.under_way: dict[str, Step] = {}
        self.waiting: dict[str, tuple[str, float]] = {}  # For what, and when it is next tried

    async def open_run(self, request: Request) -> None:
        try:
            self.plan = Plan.model_validate(await self.locally("open", request))
        except ActivityError as error:
            raise error.cause or error from None

    async def close_run(self, run: Run) -> Status:
        stored = await self.locally(
            "close", Closing(events=run.events, batch=labels.batch(), work=self.plan.work)
        )
        status = Status.model_validate(stored) if stored else portable(run.status())
        ending = status.model_dump(include={"state", "stop_reason", "error"})
        await self.announce(run.events[-1].updated(**ending, spent=status.usage))
        if run.request.review:
            await self.tell_batch()
        return status

    async def locally(self, name: str, argument: Model) -> Any:
        return await workflow.execute_local_activity(
            self.prefix + name, argument.model_dump(mode="json"), summary=f"{name} the run", **policies.STORE
        )

    async def announce(self, *events: Event) -> None:
        """Put events that are no activity's result into the history, where followers read them."""
        workflow.upsert_memo({EVENTS_MEMO: [event.model_dump(mode="json") for event in events]})

    async def tell_batch(self) -> None:
        """That its row has come to a review, or left one. The batch may have continued as new meanwhile."""
        if batch := workflow.memo_value(BATCH_MEMO, None):
            with suppress(FailureError):  # It is not running, and looks for itself when it starts.
                await workflow.get_external_workflow_handle(batch).signal(WAKE, workflow.info().workflow_id)

    async def send_webhook(self, url: str, result: Status) -> None:
        await workflow.start_child_workflow(
            WEBHOOK_WORKFLOW,
            WebhookCall(url=url, result=result).model_dump(mode="json"),
            id=webhook_id(workflow.info().run_id),
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            static_summary="webhook",
        )

    def count(self, kind: type[Step]) -> int:
        return sum(isinstance(step, kind) for step in self.under_way.values())

    async def take(self, step: Step) -> Event:
        """Temporal retries it; what is left of a failure is a `Problem`."""
        self.under_way[step.id] = step
        self.changed()
        try:
            step = step.updated(store_id=self.plan.store_id, work=self.plan.work)
            return await self.outcome(step, self.plan.tries.get(step.role, Tries()))
        except ActivityError as error:
            return _problem(step, error)
        finally:
            del self.under_way[step.id]
            if self.waiting.pop(step.id, None):
                workflow.upsert_memo({WAITING_MEMO: self.waiting})

    async def outcome(self, step: Step, tries: Tries) -> Event:
        try:
            return await self.execute(step, policies.usual(tries))
        except ActivityError as error:
            cause = error.cause
            if isinstance(cause, ApplicationError) and cause.non_retryable:
                raise
            if isinstance(cause, ApplicationError) and cause.type in (OUTAGE, RATE_LIMIT):
                await self._wait(step, cause)
        # The service is away, or crashes and waits used up attempts. Neither is the service's failure.
        return await self.execute(step, policies.waiting(tries))

    async def _wait(self, step: Step, cause: ApplicationError) -> None:
        delay = cause.next_retry_delay or policies.FIRST_BACKOFF
        self.waiting[step.id] = cause.message, (workflow.now() + delay).timestamp()
        workflow.upsert_memo({WAITING_MEMO: self.waiting})
        self.changed()
        await workflow.sleep(delay, summary=f"waiting for the {step.role}")

    def _priority(self, step: Step) -> Priority:
        """Where calls queue for a model, each of the caller's customers gets a turn."""
        user = [event for event in self.plan.events if event.type == "started"][-1].request.user
        priority = policies.AHEAD if isinstance(step, Draw) and step.ahead else Priority.default
        return replace(priority, fairness_key=digest(user)) if user else priority

    async def execute(self, step: Step, policy: dict[str, Any], queue: str | None = None) -> Event:
        try:
            result = await workflow.execute_activity(
                self.prefix + step.name,
                step.model_dump(mode="json"),
                activity_id=step.id,
                summary=labels.step_summary(step),
                task_queue=queue or self.plan.queues.get(step.role),
                priority=self._priority(step),
                **policy,
            )
        except ActivityError as error:
            kind = getattr(error.cause, "type", None)
            # If closing is slow, a dropped step ends first, and Temporal has the run see that.
            if is_cancelled_exception(error) or kind == NOT_WANTED:
                raise asyncio.CancelledError from None
            if kind == ROLE_NOT_TAKEN:  # The workers were split since it began.
                return await self.execute(step, policy, f"{workflow.info().task_queue}.{step.role}")
            raise
        return read_event(result)


def _problem(step: Step, error: ActivityError) -> Event:
    if isinstance(error.cause, ApplicationError) and error.cause.details:
        with suppress(ValidationError):  # An operator or an interceptor may have failed it.
            return read_event(error.cause.details[0])
    message = one_line(f"the {step.role} failed: {error.cause}", 600)
    return Problem(
        at=workflow.now(), round=step.round, slot=step.slot, kind="failed", message=message, **step.blame
    )
