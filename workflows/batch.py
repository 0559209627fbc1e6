"""A batch: take a turn, start the runs that it names, and wait for news. Its record is in the store."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ActivityError, CancelledError, FailureError, WorkflowAlreadyStartedError

from imageloop.domain.batch.messages import Next, RunToStart, Turn
from imageloop.domain.names import ACTIVITY_PREFIX, BATCH_MEMO, BATCH_WORKFLOW, TASK_TIMEOUT, WAKE, WORKFLOW
from imageloop.domain.text import markdown_text
from imageloop.workflows import policies
from imageloop.workflows.tasks import cancel_is_a_request

CONTINUED = "continued"  # The one field of the argument with which it continues as new
MOST_EVENTS = 3000  # So that it never has Temporal's 2,000 children open, or a long history to replay
# The first and the longest wait for news, before it looks for itself. Each quiet wait doubles the next.
SOON, SELDOM = (0.25, 30), (10, 600)


@workflow.defn(name=BATCH_WORKFLOW)
class ImageBatch:
    def __init__(self) -> None:
        self.children: set[str] = set()
        self.heard: set[str] = set()
        self.taken: set[str] = set()
        self.woken = self.cancelled = False
        self.quiet_waits = 0

    # Untyped arguments, because one that Temporal can't decode would leave the workflow hanging.
    @workflow.run
    @cancel_is_a_request
    async def run(self, raw: Any = None, *extra: Any) -> dict[str, Any]:
        turn = await self.open(None if extra else raw)
        while True:
            turn = self.with_news(turn)
            step = Next.model_validate(await _activity("batch_turn", turn.model_dump(mode="json")))
            turn = turn.updated(health=step.health, sweep=False)
            workflow.set_current_details(step.details)
            await asyncio.gather(*(self.start(each, step.name) for each in step.starts))

            if step.result and not self.woken:
                if self.cancelled:
                    raise CancelledError
                return step.result
            if not step.again and not await self.has_news(soon=step.unfollowed):
                turn = turn.updated(sweep=True)
            info = workflow.info()
            if info.get_current_history_length() > MOST_EVENTS or info.is_continue_as_new_suggested():
                self.children.clear()  # They go on, but only this execution would hear of their ends.
                workflow.continue_as_new({CONTINUED: self.with_news(turn).model_dump(mode="json")})

    async def open(self, raw: Any) -> Turn:
        if workflow.info().continued_run_id and isinstance(raw, dict) and CONTINUED in raw:
            turn = Turn.model_validate(raw[CONTINUED])
            self.heard.update(turn.heard)
            self.cancelled |= turn.cancelled
            return turn
        batch_id = await _activity("open_batch", {"argument": raw if isinstance(raw, dict) else None})
        return Turn(batch=batch_id, since=workflow.info().workflow_start_time)

    def with_news(self, turn: Turn) -> Turn:
        news = {"children": sorted(self.children), "heard": sorted(self.heard), "taken": sorted(self.taken)}
        self.heard, self.taken, self.woken = set(), set(), False
        return turn.updated(**news, cancelled=self.cancelled)

    async def start(self, start: RunToStart, batch_name: str) -> None:
        self.children.add(start.run)
        try:
            child = await workflow.start_child_workflow(
                WORKFLOW,
                start.request,
                id=start.run,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                task_timeout=TASK_TIMEOUT,
                priority=policies.BATCH_ROW,
                memo={"batch": batch_name, BATCH_MEMO: workflow.info().workflow_id},
                static_summary=markdown_text(start.request["prompt"], 80),
            )
        except WorkflowAlreadyStartedError:
            self.taken.add(start.run)
            self.wake(start.run)
            return

        def ended(_: object) -> None:
            with suppress(FailureError, asyncio.CancelledError):  # The next turn reads how it went.
                child.result()
            self.wake(start.run)

        child.add_done_callback(ended)

    async def has_news(self, *, soon: bool) -> bool:
        """Runs that began before this execution may end without a word, so it doesn't wait for ever."""
        first, longest = SOON if soon else SELDOM
        seconds = min(first * 2**self.quiet_waits, longest)
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: self.woken, timeout=seconds, timeout_summary="news of its rows"
            )
        self.quiet_waits = 0 if self.woken else min(self.quiet_waits + 1, 10)
        return self.woken

    def on_cancel(self) -> None:
        self.cancelled = self.woken = True

    @workflow.signal(name=WAKE)
    def wake(self, run_id: Any = None, *_extra: Any) -> None:
        """The record has changed, or this run has news."""
        self.woken = True
        if isinstance(run_id, str):
            self.children.discard(run_id)
            self.heard.add(run_id)


async def _activity(name: str, argument: dict[str, Any]) -> Any:
    try:
        return await workflow.execute_activity(ACTIVITY_PREFIX + name, argument, **policies.BATCH)
    except ActivityError as error:
        raise error.cause or error from None
