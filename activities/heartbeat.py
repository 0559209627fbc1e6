"""Heartbeats show that the worker lives, carry a call's progress, and bring back cancels and pauses."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from temporalio import activity

from imageloop.providers.progress import Progress

BEAT_SECONDS = 0.5  # The worker sends far fewer: see `max_heartbeat_throttle_interval`.


@contextmanager
def heartbeating(progress: Progress) -> Iterator[None]:
    async def beat() -> None:
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            activity.heartbeat({"note": progress.note, "progress": progress.fraction})

    task = asyncio.create_task(beat())
    try:
        yield
    finally:
        task.cancel()
