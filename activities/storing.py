"""Where an activity keeps things in the store, and how it waits for a store that is down."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from pydantic import TypeAdapter, ValidationError
from temporalio import activity

from imageloop import telemetry
from imageloop.domain.text import digest
from imageloop.errors import Unavailable
from imageloop.providers.base import progress
from imageloop.storage import Store
from imageloop.storage.runs import work_folder

Arguments = ParamSpec("Arguments")
T = TypeVar("T")


# Parts of a step that say nothing of what is asked of the model
CIRCUMSTANCES = ("budget", "store_id", "work", "replaceable", "ahead")

argument: ContextVar[dict[str, Any]] = ContextVar("argument")  # The current activity's


def run_key() -> str:
    """A run that is reset, or started again after it failed, goes on in the folder that it began in."""
    info = activity.info()
    return f"{work_folder(str(info.workflow_id))}/{argument.get().get('work') or info.workflow_run_id}"


def step_key() -> str:
    """The same on every worker, and for every attempt at this step."""
    key, step = f"{run_key()}/{activity.info().activity_id}", argument.get()
    if not step.get("work"):
        return key
    # Another execution may ask something else under this id, such as a verdict on another picture.
    asked = {name: value for name, value in step.items() if name not in CIRCUMSTANCES}
    return f"{key}-{digest(json.dumps(asked, sort_keys=True))[:12]}"


async def with_store(action: Callable[Arguments, T], *args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
    """While the store is down or full, what was paid for waits in memory."""
    while True:
        try:
            return await asyncio.to_thread(action, *args, **kwargs)
        except Unavailable as error:
            progress().note = f"waiting: {error}"
            telemetry.retried("store", "outage", str(error))
            await asyncio.sleep(2)


async def cached(store: Store, key: str, shape: TypeAdapter[T], make: Callable[[], Awaitable[T]]) -> T:
    """What was paid for is stored before Temporal hears of it, so that no later attempt pays again."""
    if kept := await with_store(store.get, key):
        with suppress(ValidationError):
            return shape.validate_json(kept)
    made = await make()
    with suppress(ValueError):  # A reply with broken Unicode has no JSON, and is used all the same.
        await with_store(store.put, key, shape.dump_json(made))
    return made
