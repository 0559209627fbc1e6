"""What a step is doing right now. Providers write it; heartbeats carry it to the run's status."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Pulse:
    note: str = ""
    progress: float | None = None
    # Set when the worker shuts down: a call in flight may finish, but no other starts.
    draining: asyncio.Event = field(default_factory=asyncio.Event)
    _clock: tuple[asyncio.Timeout, float] | None = None

    def step(self, done: int, total: int) -> None:
        """Denoising progress. Any thread may call it."""
        self.note, self.progress = f"step {done} of {total}", done / total

    def queued(self, note: str) -> None:
        """The job waits in the service's own queue, so its timeout starts afresh."""
        self.note = note
        if self._clock and not self._clock[0].expired():
            timeout, seconds = self._clock
            timeout.reschedule(asyncio.get_running_loop().time() + seconds)

    def timeout(self, seconds: float) -> asyncio.Timeout:
        self._clock = asyncio.timeout(seconds), seconds
        return self._clock[0]


current: ContextVar[Pulse | None] = ContextVar("pulse", default=None)


def pulse() -> Pulse:
    """This task's pulse. Outside a run nobody reads it."""
    if (found := current.get()) is None:
        current.set(found := Pulse())
    return found
