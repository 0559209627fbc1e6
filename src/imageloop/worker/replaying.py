"""Replaying a history. Temporal compares only the order of steps, so this compares their arguments too."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.json_format import ParseError
from pydantic import BaseModel
from temporalio.client import WorkflowHistory
from temporalio.worker import (
    ExecuteWorkflowInput,
    Interceptor,
    Replayer,
    StartActivityInput,
    UnsandboxedWorkflowRunner,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from imageloop.client import Client
from imageloop.client.deployment import converter, runtime
from imageloop.client.history import Reader
from imageloop.domain.result import Status
from imageloop.domain.text import one_line
from imageloop.errors import BadInput, NotFound
from imageloop.worker.plugin import WORKFLOWS

ENDING = "the ending"


async def fetch_history(run_id: str) -> WorkflowHistory:
    async with Client() as client:
        cluster = await client.cluster()
        try:
            with cluster.reported(run_id):
                return await cluster.client.get_workflow_handle(run_id).fetch_history()
        except NotFound:
            await client.status(run_id)
            raise NotFound(
                f"Temporal has dropped the history of {run_id}; `status` and `report` still work"
            ) from None


def load_history(path: Path) -> WorkflowHistory:
    try:
        history = WorkflowHistory.from_json("", json.loads(path.read_bytes()))
        started = history.events[0].workflow_execution_started_event_attributes
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ParseError):
        raise BadInput(f"{path} is not a workflow history in JSON") from None
    return WorkflowHistory(started.workflow_id, history.events)


async def replay_history(history: WorkflowHistory) -> tuple[Reader, list[str]]:
    """What happened, and each place where today's code would do otherwise."""
    reader, then = Reader(history.workflow_id, converter()), {}
    for record in history.events:
        await reader.read(record)
        if (step := record.activity_task_scheduled_event_attributes).activity_id:
            then[step.activity_id] = json.loads(step.input.payloads[0].data)
    if reader.result:
        then[ENDING] = _outcome(reader.result)

    now: dict[str, Any] = {}
    replayer = Replayer(
        workflows=WORKFLOWS,
        data_converter=converter(),
        runtime=runtime(),
        workflow_runner=UnsandboxedWorkflowRunner(),
        interceptors=[_noting(now)],
    )
    failure = (await replayer.replay_workflow(history, raise_on_replay_failure=False)).replay_failure
    differences = [
        line for step in then if step in now for line in _compare(_named(step), then[step], now[step])
    ]
    if failure:
        parted = next((step for step in [*then, *now] if (step in then) != (step in now)), ENDING)
        differences.append(
            f"Today's code takes other steps, from {_named(parted)} on: {one_line(str(failure), 300)}"
        )
    return reader, differences


def _outcome(result: BaseModel) -> Any:
    return result.model_dump(
        mode="json", include={"accepted": True, "stop_reason": True, "best": {"round", "slot"}}
    )


def _named(step: str) -> str:
    if step == ENDING:
        return step
    name, round_number, slot, *_ = step.split("-")
    return f"round {round_number}, {name}" + (f" {round_number}.{slot}" if slot != "0" else "")


def _compare(place: str, then: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    for field in (field for field in then if field in now and not _same(then[field], now[field])):
        was, would_be = (one_line(json.dumps(side[field], ensure_ascii=False), 300) for side in (then, now))
        yield f"Differs at {place}: {field} was {was}, and today would be {would_be}"


def _same(then: Any, now: Any) -> bool:
    """Fields that a later release has added are no difference."""
    if isinstance(then, dict) and isinstance(now, dict):
        return all(_same(value, now.get(name, value)) for name, value in then.items())
    return bool(then == now)


def _noting(decisions: dict[str, Any]) -> Interceptor:
    class Outbound(WorkflowOutboundInterceptor):
        def start_activity(self, input: StartActivityInput) -> Any:
            decisions[str(input.activity_id)] = input.args[0]
            return super().start_activity(input)

    class Inbound(WorkflowInboundInterceptor):
        def init(self, outbound: WorkflowOutboundInterceptor) -> None:
            super().init(Outbound(outbound))

        async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
            result = await super().execute_workflow(input)
            decisions[ENDING] = _outcome(Status.model_validate(result))
            return result

    class Noting(Interceptor):
        def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[Inbound]:
            return Inbound

    return Noting()
