"""The activities by name. They travel as plain JSON, so any data converter can carry them."""

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel
from temporalio import activity

from imageloop import telemetry
from imageloop.activities import storing
from imageloop.activities.batch import batch_turn, open_batch
from imageloop.activities.close_run import close_run
from imageloop.activities.critique import critique
from imageloop.activities.generate import generate
from imageloop.activities.open_run import open_run
from imageloop.activities.refine import checks, refine
from imageloop.activities.resources import Resources
from imageloop.activities.store_calls import read_picture, record_file
from imageloop.activities.webhook import deliver
from imageloop.domain.batch.messages import Opening, Turn
from imageloop.domain.messages import Chunk, Closing, Draw, Judge, ListChecks, RecordCall, Refine, WebhookCall
from imageloop.domain.names import ACTIVITY_PREFIX
from imageloop.domain.request import Request

ActivityFunction = Callable[..., Awaitable[Any]]

# The names are stored data.
ACTIVITIES: dict[str, tuple[ActivityFunction, type[BaseModel]]] = {
    "open": (open_run, Request),
    "refine": (refine, Refine),
    "checks": (checks, ListChecks),
    "generate": (generate, Draw),
    "critique": (critique, Judge),
    "close": (close_run, Closing),
    "deliver": (deliver, WebhookCall),
    "read_picture": (read_picture, Chunk),
    "record_file": (record_file, RecordCall),
    "open_batch": (open_batch, Opening),
    "batch_turn": (batch_turn, Turn),
}


def activities(resources: Callable[[], Resources], prefix: str = ACTIVITY_PREFIX) -> list[ActivityFunction]:
    def define(name: str, work: ActivityFunction, shape: type[BaseModel]) -> ActivityFunction:
        async def run(argument: Any) -> Any:
            telemetry.run_id.set(activity.info().workflow_id)
            storing.argument.set(argument)
            result = await work(resources(), shape.model_validate(argument))
            return result.model_dump(mode="json") if isinstance(result, BaseModel) else result

        return activity.defn(run, name=prefix + name)  # type: ignore[call-overload,no-any-return]

    return [define(name, *parts) for name, parts in ACTIVITIES.items()]


def format_1_activities(resources: Callable[[], Resources]) -> list[ActivityFunction]:
    """For runs that are still open in format 1, whose names have no prefix."""

    @activity.defn
    async def announce(event: Any) -> Any:
        return event

    return [*activities(resources, prefix=""), announce]
