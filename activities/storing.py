"""Where an activity keeps things in the store, and how it waits for a store that is down."""

import asyncio
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from temporalio import activity

from imageloop import telemetry
from imageloop.errors import Unavailable
from imageloop.providers.progress import progress
from imageloop.storage.runs import work_folder

Arguments = ParamSpec("Arguments")
T = TypeVar("T")


def run_key() -> str:
    info = activity.info()
    return f"{work_folder(str(info.workflow_id))}/{info.workflow_run_id}"


def step_key() -> str:
    """The same on every worker, and for every attempt at this step."""
    return f"{run_key()}/{activity.info().activity_id}"


async def with_store(action: Callable[Arguments, T], *args: Arguments.args, **kwargs: Arguments.kwargs) -> T:
    """While the store is down or full, what was paid for waits in memory."""
    while True:
        try:
            return await asyncio.to_thread(action, *args, **kwargs)
        except Unavailable as error:
            progress().note = f"waiting: {error}"
            telemetry.retried("store", "outage", str(error))
            await asyncio.sleep(2)
