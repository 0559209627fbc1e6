"""Stopping a workflow's tasks without losing what they made."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Protocol, TypeVar

from temporalio import workflow

Method = TypeVar("Method", bound=Callable[..., Coroutine[Any, Any, Any]])


class Cancellable(Protocol):
    def on_cancel(self) -> None: ...


def cancel_is_a_request(run: Method) -> Method:
    """A cancel calls the workflow's `on_cancel`. Left alone, it would interrupt any line, even the saving."""

    @wraps(run)
    async def shielded(self: Cancellable, *arguments: Any) -> Any:
        task = asyncio.create_task(run(self, *arguments))
        while not task.done():
            try:
                await workflow.wait([task])
            except asyncio.CancelledError:
                self.on_cancel()
        return task.result()

    return shielded  # type: ignore[return-value]


async def stop(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    if tasks:
        await workflow.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()  # A bug must surface.
