"""How the workflows call activities: names, timeouts and retry policies, together. Names are stored data."""

import asyncio
from datetime import timedelta
from typing import Any, Literal

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, is_cancelled_exception

from imageloop.domain.events import Event, Problem, read_event
from imageloop.domain.messages import ROLE_NOT_TAKEN, Plan, Step
from imageloop.domain.text import one_line
from imageloop.roles import RoleName
from imageloop.workflows.labels import step_summary

StepName = Literal["refine", "checks", "generate", "critique"]
ROLE_OF: dict[StepName, RoleName] = {
    "refine": "refiner",
    "checks": "refiner",
    "generate": "generator",
    "critique": "critic",
}

# A step times and retries its own calls (activities/service.py), so that waiting for a turn, a 429 or an
# outage costs neither a timeout nor a try. These only notice a dead worker and hand its step to another.
HEARTBEAT = timedelta(seconds=6)
STEP_BACKSTOP = timedelta(days=2)
AFTER_A_CRASH = RetryPolicy(
    initial_interval=timedelta(seconds=0.2), backoff_coefficient=1, maximum_attempts=50
)

STORE_TIMEOUT = timedelta(seconds=60)
UNTIL_THE_STORE_IS_BACK = RetryPolicy(maximum_interval=timedelta(seconds=5))


async def take_step(name: StepName, step: Step, plan: Plan, redraw: int = 0) -> Event:
    role = ROLE_OF[name]
    try:
        return read_event(
            await workflow.execute_activity(
                name,
                step.model_copy(update={"store_id": plan.store_id}),
                activity_id=f"{name}-{step.round}-{step.slot}-{redraw}",
                summary=step_summary(step),
                task_queue=plan.queues.get(role),
                start_to_close_timeout=STEP_BACKSTOP,
                heartbeat_timeout=HEARTBEAT,
                retry_policy=AFTER_A_CRASH,
            )
        )
    except ActivityError as error:
        if is_cancelled_exception(error):
            raise asyncio.CancelledError from None
        if getattr(error.cause, "type", None) == ROLE_NOT_TAKEN:
            # The workers were split since the run began.
            queues = {role: f"{workflow.info().task_queue}.{role}"}
            return await take_step(name, step, plan.model_copy(update={"queues": queues}), redraw)
        message = one_line(f"the {role} failed: {error.cause}")
        return Problem(
            at=workflow.now(), round=step.round, slot=step.slot, role=role, kind="failed", message=message
        )


async def keep_record(name: str, argument: Any, result_type: Any = None) -> Any:
    return await workflow.execute_local_activity(
        name,
        argument,
        result_type=result_type,
        summary=name,
        start_to_close_timeout=STORE_TIMEOUT,
        retry_policy=UNTIL_THE_STORE_IS_BACK,
    )
