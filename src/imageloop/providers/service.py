"""A provider within its role's limits and timeout. In a run, Temporal does the retrying."""

import asyncio
import hashlib
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

import stamina
from filelock import FileLock, Timeout

from imageloop.config.roles import Role
from imageloop.providers.base import Ask, Chat, Provider, Reply, progress
from imageloop.providers.errors import Adjusted, Busy, Down, Flaky, Rejected

MARGIN = 1.02  # Calls arrive a little later than they leave, and not all by the same amount.


class Limits:
    """Waiting for a turn, among all the commands on one machine. On a cluster the task queues do that."""

    def __init__(self, role: Role, folder: Path | None = None) -> None:
        """Commands that name the same `folder` share their turns. With none, only calls at once are bound."""
        self.role = role
        self.file = folder and folder / hashlib.sha256(repr(role.quota).encode()).hexdigest()[:16]
        self.slots = asyncio.Semaphore(role.concurrency or 10**6)
        self.line = asyncio.Lock()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            progress().note = "waiting for its turn"
            await stack.enter_async_context(self.slots)
            if self.file and self.role.concurrency:
                stack.callback((await self._shared_slot()).release)
            taken_at = await self._rate_turn() if self.file and self.role.rate_per_minute else None
            progress().note = ""
            try:
                yield
            except (Down, Rejected):
                if taken_at:  # No model worked on this call.
                    await asyncio.to_thread(self._forget, taken_at)
                raise

    async def _shared_slot(self) -> FileLock:
        while True:
            for number in range(self.role.concurrency):
                with suppress(Timeout):
                    lock = FileLock(f"{self.file}-{number}.lock")
                    lock.acquire(blocking=False)
                    return lock
            progress().note = "waiting for another command"
            await asyncio.sleep(0.05)

    async def _rate_turn(self) -> float:
        rate = self.role.rate_per_minute
        # Small bursts that divide the rate: no minute, wherever it starts, holds more than `rate` calls.
        burst = max(size for size in range(1, max(2, rate // 20) + 1) if rate % size == 0)
        window = 60 * MARGIN * burst / rate

        def take() -> tuple[float, float]:
            """The time now, and how long to wait if there was no turn to take."""
            with self._recent_calls() as calls:
                now = time.time()
                calls -= {at for at in calls if not abs(now - at) < window}
                if len(calls) >= burst:
                    return now, min(calls) + window - now
                calls.add(now)
                return now, 0

        async with self.line:
            while True:
                now, wait = await asyncio.to_thread(take)
                if not wait:
                    return now
                progress().note = f"rate limited; next try in {math.ceil(wait)} s"
                await asyncio.sleep(min(wait, 1))

    def _forget(self, call: float) -> None:
        with self._recent_calls() as calls:
            calls.discard(call)

    @contextmanager
    def _recent_calls(self) -> Iterator[set[float]]:
        """Their times, to read and change. Blocks. A file that is lost or damaged costs one burst."""
        assert self.file
        calls: set[float] = set()
        with FileLock(f"{self.file}.lock"):
            with suppress(OSError, ValueError):
                calls = set(map(float, self.file.read_text().split()))
            yield calls
            with suppress(OSError):
                self.file.write_text(" ".join(map(repr, calls)))


P = TypeVar("P", bound=Provider)
T = TypeVar("T")

RATE_LIMITED_SECONDS = 6 * 3600


class Service(Generic[P]):
    def __init__(self, provider: P, limits: Limits | None = None) -> None:
        self.provider, self.role = provider, provider.role
        self.limits = limits or Limits(self.role)

    async def complete(self: "Service[Chat]", ask: Ask) -> Reply:
        return await self.call(lambda chat: chat.complete(ask))

    async def call(self, work: Callable[[P], Awaitable[T]]) -> T:
        """One try, once it is this call's turn."""
        await self.provider.load()
        while True:
            async with self.limits.turn():
                with suppress(Adjusted):
                    return await self.send(work)

    async def send(self, work: Callable[[P], Awaitable[T]]) -> T:
        try:
            async with progress().timeout(self.role.timeout):
                return await work(self.provider)
        except TimeoutError:
            raise Flaky(
                f"{self.role.label} took more than {self.role.timeout:g} s; "
                f"{self.role.variable('TIMEOUT')} allows more"
            ) from None


class RetryingService(Service[P]):
    """For work outside Temporal."""

    async def call(self, work: Callable[[P], Awaitable[T]]) -> T:
        stamina.instrumentation.set_on_retry_hooks([_note_retry])

        @stamina.retry(on=(Flaky, Down), attempts=self.role.attempts, timeout=None, wait_initial=0.3)
        @stamina.retry(
            on=_rate_limited, attempts=None, timeout=RATE_LIMITED_SECONDS, wait_initial=1, wait_max=30
        )
        async def call() -> T:
            return await super(RetryingService, self).call(work)

        return await call()


def _rate_limited(error: BaseException) -> bool | float:
    if not isinstance(error, Busy) or (error.retry_after or 0) > RATE_LIMITED_SECONDS:
        return False
    return error.retry_after if error.retry_after and error.retry_after >= 1 else True


def _note_retry(details: stamina.instrumentation.RetryDetails) -> None:
    progress().note = f"{details.caused_by}; next try in {details.wait_for:.0f} s"
