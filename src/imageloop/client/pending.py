"""What an open run is doing at this moment, and whether a worker is there to do it."""

import math
import time
from datetime import timedelta

from temporalio.api.enums.v1 import PendingActivityState, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowQueryFailedError
from temporalio.converter import DataConverter
from temporalio.service import RPCError

from imageloop.client.history import decoded
from imageloop.domain.names import WAITING_MEMO
from imageloop.domain.result import Activity

STARTED = PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
STOPPING = PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED
HEARTBEAT_SECONDS = 5
UNCLAIMED_SECONDS = 2
PING = timedelta(seconds=2.5)
TRUST_SECONDS = 30  # Temporal Cloud bills each query.

_answered: dict[tuple[str, str], float] = {}


async def activities(description: WorkflowExecutionDescription, converter: DataConverter) -> list[Activity]:
    pending = {each.activity_id: each for each in description.raw_description.pending_activities}
    found = [await _activity(each, converter) for each in pending.values() if each.state != STOPPING]
    waiting: dict[str, tuple[str, float]] = await description.memo_value(WAITING_MEMO, {})
    found += [_named(step, note=_next_try(*wait)) for step, wait in waiting.items() if step not in pending]
    return sorted(found, key=lambda activity: (activity.round, activity.slot))


async def _activity(pending: PendingActivityInfo, converter: DataConverter) -> Activity:
    if pending.paused:
        return _named(pending.activity_id, note="paused in Temporal")
    if pending.state == STARTED:
        return _named(
            pending.activity_id, **await decoded(pending.heartbeat_details.payloads, converter) or {}
        )
    if pending.HasField("next_attempt_schedule_time") and pending.HasField("last_failure"):
        why = getattr(await converter.decode_failure(pending.last_failure), "message", "")
        return _named(pending.activity_id, note=_next_try(why, pending.next_attempt_schedule_time.seconds))
    return _named(pending.activity_id, note="waiting for its turn")


def _named(activity_id: str, note: str = "", progress: float | None = None) -> Activity:
    step, round_number, slot, *_ = activity_id.split("-")
    return Activity(step=step, round=int(round_number), slot=int(slot), note=note, progress=progress)


def _next_try(why: str, at: float) -> str:
    return f"{why}; next try in {max(math.ceil(at - time.time()), 1)} s"


async def waits_for_worker(client: Client, description: WorkflowExecutionDescription) -> bool:
    raw, now, queue = description.raw_description, time.time(), description.task_queue
    due = [raw.pending_workflow_task.scheduled_time.seconds] if raw.HasField("pending_workflow_task") else []
    for pending in raw.pending_activities:
        if pending.state == STARTED:
            signs = pending.last_heartbeat_time.seconds, pending.last_started_time.seconds
            due.append(max(signs) + HEARTBEAT_SECONDS)
        else:
            due.append(max(pending.scheduled_time.seconds, pending.next_attempt_schedule_time.seconds))

    if not (polls := await _poll_ages(client, queue)):
        return True
    unclaimed = now - min(due, default=now) > UNCLAIMED_SECONDS
    if not unclaimed or min(polls) < UNCLAIMED_SECONDS:  # A busy worker asks for more all the time.
        return False
    if now - _answered.get((client.namespace, queue), 0) > TRUST_SECONDS:
        try:  # Temporal lists a dead worker for minutes. Only a live one answers.
            await client.get_workflow_handle(description.id).query("status", rpc_timeout=PING)
        except (RPCError, WorkflowQueryFailedError):
            return min(await _poll_ages(client, queue), default=math.inf) > time.time() - now
        _answered[client.namespace, queue] = now
    return False


async def pollers(client: Client, queue: str) -> int:
    return len(await _poll_ages(client, queue))


async def _poll_ages(client: Client, queue: str) -> list[float]:
    """Seconds since each worker asked this queue for a workflow task, within the time that one poll lasts."""
    described = await client.workflow_service.describe_task_queue(
        DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
    )
    ages = (time.time() - poller.last_access_time.ToMilliseconds() / 1000 for poller in described.pollers)
    return [age for age in ages if age < 90]
