"""What an open run is doing at this moment, and whether a worker is there to do it."""

import json
import time
from datetime import timedelta

from temporalio.api.enums.v1 import PendingActivityState, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowQueryFailedError
from temporalio.service import RPCError

from imageloop.domain.result import Activity

FRESH_SECONDS = 2
PING = timedelta(seconds=2.5)


def activities(description: WorkflowExecutionDescription) -> list[Activity]:
    pending = description.raw_description.pending_activities
    stopping = PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED
    found = [_activity(each) for each in pending if each.state != stopping]
    return sorted(found, key=lambda activity: (activity.round, activity.slot))


def _activity(pending: PendingActivityInfo) -> Activity:
    step, round_number, slot, _ = pending.activity_id.split("-")
    beats = pending.heartbeat_details.payloads
    pulse = json.loads(beats[0].data) if beats else {}
    if pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED:
        pulse = {"note": "waiting for a free worker"}
    return Activity(step=step, round=int(round_number), slot=int(slot), **pulse)


async def waits_for_worker(client: Client, description: WorkflowExecutionDescription) -> bool:
    for pending in description.raw_description.pending_activities:
        signs = pending.last_heartbeat_time.seconds, pending.last_started_time.seconds
        if time.time() - max(signs) < FRESH_SECONDS:
            return False
    if not await pollers(client, description.task_queue):
        return True
    # Temporal lists a dead worker for minutes. Only a live one answers.
    try:
        await client.get_workflow_handle(description.id).query("status", rpc_timeout=PING)
    except (RPCError, WorkflowQueryFailedError):
        return True
    return False


async def pollers(client: Client, queue: str) -> int:
    """How many workers asked this queue for a workflow task within the time that one poll lasts."""
    described = await client.workflow_service.describe_task_queue(
        DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
    )
    return sum(time.time() - poller.last_access_time.seconds < 90 for poller in described.pollers)
