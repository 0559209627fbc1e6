"""What a call is doing right now. Providers write it; heartbeats carry it to the run's status."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Progress:
    note: str = ""
    fraction: float | None = None
    _clock: tuple[asyncio.Timeout, float] | None = None

    def step(self, done: int, total: int) -> None:
        """Denoising progress. Any thread may call it."""
        self.note, self.fraction = f"step {done} of {total}", done / total

    def queued(self, note: str) -> None:
        """The job waits in the service's own queue, so its timeout starts afresh."""
        self.note = note
        if self._clock and not self._clock[0].expired():
            timeout, seconds = self._clock
            timeout.reschedule(asyncio.get_running_loop().time() + seconds)

    def timeout(self, seconds: float) -> asyncio.Timeout:
        self._clock = asyncio.timeout(seconds), seconds
        return self._clock[0]


current: ContextVar[Progress | None] = ContextVar("progress", default=None)


def progress() -> Progress:
    """This task's progress. Outside a run nobody reads it."""
    if (found := current.get()) is None:
        current.set(found := Progress())
    return found
