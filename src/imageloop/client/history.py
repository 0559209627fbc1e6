"""Reading a run's events from its Temporal history, which needs no worker."""

import json
from collections.abc import Iterable
from datetime import UTC

from temporalio.api.history.v1 import HistoryEvent

from imageloop.domain.events import Ended, Event, read_event
from imageloop.domain.messages import Plan
from imageloop.domain.model import parse
from imageloop.domain.names import WORKFLOW
from imageloop.domain.request import Request
from imageloop.domain.result import Status
from imageloop.domain.run import Run
from imageloop.domain.text import one_line
from imageloop.errors import BadInput, NotFound


class Reader:
    """Takes history events one at a time, and gives the run's events that each holds."""

    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self.request: Request | None = None
        self.events: list[Event] = []
        self.result: Status | None = None
        self.unread = False  # A review or a cancel has been sent that no worker has acted on yet.
        self._started = HistoryEvent()
        self._abandoned: set[int] = set()

    def read(self, record: HistoryEvent) -> list[Event]:
        events = list(self._translate(record))
        self.events += events
        return events

    def run(self) -> Run | None:
        return Run(self.id, self.events) if self.events and self.events[0].type == "started" else None

    def status(self) -> Status:
        if self.result:
            return self.result
        if run := self.run():
            return run.status()
        ended = next((event for event in self.events if isinstance(event, Ended)), None)
        return Status(
            id=self.id,
            prompt=self.request.prompt if self.request else "",
            metadata=self.request.metadata if self.request else {},
            state=ended.state if ended else "running",
            error=ended.error if ended else None,
            started_at=self._started.event_time.ToDatetime(UTC),
        )

    def _translate(self, record: HistoryEvent) -> Iterable[Event]:
        at, kind = record.event_time.ToDatetime(UTC), str(record.WhichOneof("attributes"))
        found = getattr(record, kind)
        match kind.removesuffix("_event_attributes"):
            case "workflow_execution_started" if found.workflow_type.name != WORKFLOW:
                raise NotFound.run(self.id)
            case "workflow_execution_signaled" | "workflow_execution_cancel_requested":
                self.unread = True
            case "workflow_task_completed":
                self.unread = False
            case "workflow_execution_started":
                self._started, self.request = record, request_in(record)
            case "activity_task_cancel_requested":
                self._abandoned.add(found.scheduled_event_id)
            case "activity_task_completed" if found.scheduled_event_id not in self._abandoned:
                yield read_event(found.result.payloads[0].data)
            case "marker_recorded" if "result" in found.details and found.details["result"].payloads:
                activity = json.loads(found.details["data"].payloads[0].data)["activity_type"]
                result = found.details["result"].payloads[0].data
                if activity == "open":
                    yield from Plan.model_validate_json(result).events
                elif activity == "announce":
                    yield read_event(result)
            case "workflow_execution_completed":
                self.result = Status.model_validate_json(found.result.payloads[0].data)
                yield Ended(at=at, state=self.result.state, stop_reason=self.result.stop_reason)
            case "workflow_execution_failed":
                by_generator = found.failure.application_failure_info.type == "RunFailed"
                reason = "generator_failed" if by_generator else None
                yield Ended(at=at, state="failed", stop_reason=reason, error=one_line(found.failure.message))
            case "workflow_execution_canceled":
                yield Ended(at=at, state="cancelled", stop_reason="cancelled")
            case "workflow_execution_terminated" | "workflow_execution_timed_out" as how:
                what = how.removeprefix("workflow_execution_").replace("_", " ")
                yield Ended(at=at, state="failed", error=f"the run was {what} in Temporal")


def request_in(started: HistoryEvent) -> Request | None:
    """What a run was started with, if that was a request."""
    try:
        (argument,) = started.workflow_execution_started_event_attributes.input.payloads
        return parse(Request, json.loads(argument.data))
    except (ValueError, RecursionError, BadInput):
        return None
