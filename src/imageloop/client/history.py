"""Reading a run's events from its Temporal history, which needs no worker."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import UTC
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent, MarkerRecordedEventAttributes
from temporalio.converter import DataConverter, WorkflowSerializationContext

from imageloop.domain.events import Ended, Event, read_event
from imageloop.domain.messages import Plan
from imageloop.domain.model import parse
from imageloop.domain.names import EVENTS_MEMO, WORKFLOW
from imageloop.domain.request import Request, Review
from imageloop.domain.result import Status
from imageloop.domain.reviews import check_review
from imageloop.domain.run import Run
from imageloop.domain.text import one_line
from imageloop.errors import BadInput, BadSettings, Conflict, NotFound


class Reader:
    """Takes history events one at a time, and gives the run's events that each holds."""

    def __init__(self, run_id: str, converter: DataConverter) -> None:
        self.id, self.converter = run_id, converter
        self.request: Request | None = None
        self.events: list[Event] = []
        self.result: Status | None = None
        self.unread = False  # A review or a cancel has been sent that no worker has acted on yet.
        self._answer: Review | None = None
        self._cancelling = False
        self._started = HistoryEvent()
        self._abandoned: set[int] = set()
        self._ending: Ended | None = None

    async def read(self, record: HistoryEvent) -> list[Event]:
        events = [event async for event in self._translate(record)]
        self.events += events
        return events

    @property
    def queue(self) -> str:
        return self._started.workflow_execution_started_event_attributes.task_queue.name

    def run(self) -> Run | None:
        return Run(self.id, self.events) if self.events and self.events[0].type == "started" else None

    def status(self) -> Status:
        if self.result:
            return self.result
        if run := self.run():
            return run.status() if run.ended else self._with_unread(run)
        ended = next((event for event in self.events if isinstance(event, Ended)), None)
        return Status(
            id=self.id,
            prompt=self.request.prompt if self.request else "",
            metadata=self.request.metadata if self.request else {},
            state=ended.state if ended else "running",
            error=ended.error if ended else None,
            cancelling=self._cancelling and not ended,
            started_at=self._started.event_time.ToDatetime(UTC),
        )

    def _with_unread(self, run: Run) -> Status:
        """As the workflow will have it: an answer that fits counts, and an approval goes before a cancel."""
        status, answer = run.status(), None
        with suppress(BadInput, Conflict):
            if self._answer:
                check_review(run, self._answer)
                answer = self._answer
        if answer and answer.action == "approve":
            picked = run.candidates.get((answer.round or 0, answer.slot or 0), run.best)
            return status.updated(answer=answer, best=picked)
        cancelling = self._cancelling and run.review != "approved"
        return status.updated(answer=answer, cancelling=cancelling)

    async def _translate(self, record: HistoryEvent) -> AsyncIterator[Event]:
        at, kind = record.event_time.ToDatetime(UTC), str(record.WhichOneof("attributes"))
        found = getattr(record, kind)
        match kind.removesuffix("_event_attributes"):
            case "workflow_execution_started" if found.workflow_type.name != WORKFLOW:
                raise NotFound.run(self.id)
            case "workflow_execution_started":
                self._started, self.request = record, await request_in(record, self.converter)
            case "workflow_execution_signaled":
                self.unread = True
                with suppress(BadInput):
                    self._answer = self._answer or parse(
                        Review, await decoded(found.input.payloads, self.converter)
                    )
            case "workflow_execution_cancel_requested":
                self.unread = self._cancelling = True
            case "workflow_task_completed":
                self.unread, self._answer = False, None
            case "activity_task_cancel_requested":
                self._abandoned.add(found.scheduled_event_id)
            case "activity_task_completed" if found.scheduled_event_id not in self._abandoned:
                yield read_event(await self._value(found.result.payloads))
            case "workflow_properties_modified" if EVENTS_MEMO in found.upserted_memo.fields:
                for event in map(read_event, await self._value([found.upserted_memo.fields[EVENTS_MEMO]])):
                    if event.type == "ended":
                        self._ending = event  # Given once Temporal has closed the run.
                    else:
                        yield event
            case "marker_recorded":
                for event in _format_1_events(found):
                    yield event
            case "workflow_execution_completed":
                self.result = Status.model_validate(await self._value(found.result.payloads))
                yield self._ending or Ended(
                    at=at, state=self.result.state, stop_reason=self.result.stop_reason
                )
            case "workflow_execution_failed":
                failure = await self.converter.decode_failure(found.failure)
                reason = "generator_failed" if getattr(failure, "type", None) == "RunFailed" else None
                message = one_line(getattr(failure, "message", ""), 600)
                yield self._ending or Ended(at=at, state="failed", stop_reason=reason, error=message)
            case "workflow_execution_canceled":
                yield self._ending or Ended(at=at, state="cancelled", stop_reason="cancelled")
            case "workflow_execution_terminated" | "workflow_execution_timed_out" as how:
                what = how.removeprefix("workflow_execution_").replace("_", " ")
                yield Ended(at=at, state="failed", error=f"the run was {what} in Temporal")

    async def _value(self, payloads: Sequence[Payload]) -> Any:
        if (value := await decoded(payloads, self.converter)) is None:
            raise BadSettings(
                f"run {self.id} is behind a payload codec; read it with `imageloop.Client(temporal=...)`"
            )
        return value


def converter_for(run_id: str, namespace: str, converter: DataConverter) -> DataConverter:
    """A codec may choose its key by the workflow."""
    return converter.with_context(WorkflowSerializationContext(namespace=namespace, workflow_id=run_id))


async def decoded(payloads: Sequence[Payload], converter: DataConverter) -> Any:
    """The one JSON object or list in these payloads; None if they hold anything else."""
    try:
        (value,) = await converter.decode(payloads)
    except (KeyError, ValueError, RuntimeError):
        return None
    return value if isinstance(value, dict | list) else None


async def request_in(started: HistoryEvent, converter: DataConverter) -> Request | None:
    """What a run was started with, if that was a request."""
    try:
        return parse(
            Request,
            await decoded(started.workflow_execution_started_event_attributes.input.payloads, converter),
        )
    except BadInput:
        return None


def _format_1_events(marker: MarkerRecordedEventAttributes) -> list[Event]:
    """Histories in format 1 hold the workflow's own events as results of local activities, in plain JSON."""
    if "result" not in marker.details or not marker.details["result"].payloads:
        return []
    data, result = marker.details["data"].payloads[0], marker.details["result"].payloads[0]
    match json.loads(data.data)["activity_type"]:
        case "open":
            return Plan.model_validate_json(result.data).events
        case "announce":
            return [read_event(result.data)]
    return []
