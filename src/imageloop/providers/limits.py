"""Waiting for a turn. Rates are counted in the store, so they hold across workers, roles and restarts."""

import asyncio
import hashlib
import json
import math
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from imageloop.errors import Unavailable
from imageloop.providers.errors import Down
from imageloop.providers.progress import progress
from imageloop.roles import Role, origin
from imageloop.storage import Store

MARGIN = 1.02  # Calls arrive a little later than they leave, and not all by the same amount.


class Draining(Exception):
    """The worker is shutting down, so another one makes this call."""


async def pause(seconds: float, why: str) -> None:
    """Sleep, while the run's status counts down and says why."""
    beat, end = progress(), time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        beat.note, beat.fraction = f"{why}, next try in {math.ceil(left)} s", None
        await asyncio.sleep(min(left, 0.25))
    beat.note = ""


class Turns:
    def __init__(self, role: Role, store: Store | None = None, lock_folder: Path | None = None) -> None:
        """Commands that name the same `lock_folder` count as one worker."""
        self.role, self.store, self.lock_folder = role, store, lock_folder
        self.name = hashlib.sha256(
            repr((origin(role.url), role.model, role.key, role.device)).encode()
        ).hexdigest()[:16]
        self.slots = asyncio.Semaphore(role.concurrency or 10**6)
        self.line = asyncio.Lock()

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        beat = progress()
        async with AsyncExitStack() as stack:
            beat.note = "waiting for its turn"
            await stack.enter_async_context(self.slots)
            if self.lock_folder and self.role.concurrency:
                stack.callback((await self._shared_slot(self.lock_folder)).release)
            turn = await self._rate_turn() if self.role.rate_per_minute else None
            beat.note = ""
            try:
                yield
            except Down:
                if turn:
                    await asyncio.to_thread(self._give_back, turn)  # The service never saw this call.
                raise

    async def _shared_slot(self, folder: Path) -> FileLock:
        while True:
            for number in range(self.role.concurrency):
                with suppress(Timeout):
                    lock = FileLock(folder / f"{self.name}-{number}.lock")
                    lock.acquire(blocking=False)
                    return lock
            await pause(0.05, "waiting for another command")

    async def _rate_turn(self) -> float:
        async with self.line:
            while True:
                now = time.time()
                try:
                    wait, why = await asyncio.to_thread(self._claim, now), "rate limited"
                except Unavailable as error:
                    wait, why = 2, str(error)
                if wait <= 0:
                    return now
                await pause(wait, why)

    def _claim(self, now: float) -> float:
        """Take a turn and return 0, or return the seconds until one is free."""
        rate = self.role.rate_per_minute
        # Small bursts that divide the rate: no minute, wherever it starts, holds more than `rate` calls.
        burst = max(size for size in range(1, max(2, rate // 20) + 1) if rate % size == 0)
        window = 60 * MARGIN * burst / rate
        wait = 0.0

        def claim(stored: bytes | None) -> bytes | None:
            nonlocal wait
            recent = sorted(at for at in json.loads(stored or "[]") if abs(now - at) < window)
            wait = recent[-burst] + window - now if len(recent) >= burst else 0
            return None if wait > 0 else json.dumps([*recent, now]).encode()

        if self.store:
            self.store.update(f"turns/{self.name}.json", claim)
        return wait

    def _give_back(self, turn: float) -> None:
        if self.store:
            with suppress(Unavailable):
                self.store.update(
                    f"turns/{self.name}.json",
                    lambda stored: json.dumps(
                        [at for at in json.loads(stored or "[]") if at != turn]
                    ).encode(),
                )
