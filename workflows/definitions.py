"""The workflows as Temporal sees them: names, signals and queries. loop.py has a run's story."""

from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from imageloop.domain.messages import Undecodable
from imageloop.domain.model import parse
from imageloop.domain.names import (
    ACTIVITY_PREFIX,
    PICTURE_WORKFLOW,
    RECORD_WORKFLOW,
    WEBHOOK_WORKFLOW,
    WORKFLOW,
)
from imageloop.domain.request import Request, Review
from imageloop.domain.result import Status
from imageloop.domain.reviews import check_review
from imageloop.domain.text import markdown_text
from imageloop.errors import BadInput, ImageLoopError
from imageloop.workflows import format1, policies
from imageloop.workflows.loop import Loop
from imageloop.workflows.tasks import cancel_is_a_request


@workflow.defn(name=WORKFLOW)
class ImageLoop:
    def __init__(self) -> None:
        self.loop = format1.Format1Loop() if format1.applies() else Loop()

    # Untyped arguments, because one that Temporal can't decode would leave the run hanging.
    @workflow.run
    @cancel_is_a_request
    async def run(self, raw: Any = None, *extra: Any) -> dict[str, Any]:
        result = await self.loop.run(_request_in(raw, extra))
        return result.model_dump(mode="json")

    def on_cancel(self) -> None:
        self.loop.halted = "cancelled"

    @workflow.query
    def status(self) -> dict[str, Any]:
        return self.loop.status().model_dump(mode="json")

    @workflow.update(name="review")
    def review(self, raw: Any = None) -> None:
        self.loop.answer, self.loop.ignored = parse(Review, raw), ""

    @review.validator
    def check_review(self, raw: Any = None) -> None:
        if not self.loop.plan.events or self.loop.answer:
            raise ApplicationError("this run is not waiting for a review", type="Conflict")
        try:
            check_review(self.loop.state, parse(Review, raw))
        except ImageLoopError as error:
            raise ApplicationError(str(error), type=type(error).__name__) from None

    @workflow.signal(name="review")
    def review_without_reply(self, raw: Any = None, *_extra: Any) -> None:
        """The same as the update, for when no worker is up. A wrong answer is only shown."""
        try:
            self.check_review(raw)
        except ApplicationError as error:
            self.loop.ignored = error.message
            if self.loop.plan.events:
                self.loop.show()
        else:
            self.review(raw)


def _request_in(raw: Any, extra: tuple[Any, ...]) -> Request:
    try:
        if isinstance(raw, Undecodable) and not raw.encoding.startswith("json/"):
            raise BadInput(
                f"request: its payload is encoded as {raw.encoding}, and this worker has no codec for that; "
                "run the loop in a worker that has yours, with ImageLoopPlugin"
            )
        return parse(Request, None if extra else raw)
    except BadInput as error:
        raise ApplicationError(str(error), type="BadInput", non_retryable=True) from None


async def run_child(request: Request, **options: Any) -> Status:
    """Run the loop as a child workflow. `options` are those of `execute_child_workflow`, such as `id`."""
    options.setdefault("static_summary", markdown_text(request.prompt, 80))
    raw = request.model_dump(mode="json", exclude_defaults=True)
    result = await workflow.execute_child_workflow(WORKFLOW, raw, **options)
    return Status.model_validate(result)


@workflow.defn(name=WEBHOOK_WORKFLOW)
class Webhook:
    """A child that outlives its run, so a dead receiver neither fails nor delays the result."""

    @workflow.run
    async def run(self, delivery: dict[str, Any]) -> None:
        prefix = "" if format1.applies() else ACTIVITY_PREFIX
        await workflow.execute_activity(f"{prefix}deliver", delivery, **policies.WEBHOOK)


# For a client that can't reach the workers' store: pictures in pieces, and batches' records.


@workflow.defn(name=PICTURE_WORKFLOW)
class PicturePiece:
    @workflow.run
    async def run(self, chunk: dict[str, Any]) -> bytes:
        piece: bytes = await workflow.execute_local_activity(
            f"{ACTIVITY_PREFIX}read_picture", chunk, **policies.STORE_CALL
        )
        return piece


@workflow.defn(name=RECORD_WORKFLOW)
class RecordFile:
    @workflow.run
    async def run(self, call: dict[str, Any]) -> Any:
        return await workflow.execute_local_activity(
            f"{ACTIVITY_PREFIX}record_file", call, **policies.STORE_CALL
        )
