"""A provider with its patience: turns, timeouts, retries and waits, written once for every role."""

import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from imageloop import telemetry
from imageloop.providers.base import Ask, Chat, Provider, Reply
from imageloop.providers.errors import Adjusted, Busy, Down, Flaky
from imageloop.providers.limits import Turns, pause
from imageloop.providers.progress import progress

P = TypeVar("P", bound=Provider)
T = TypeVar("T")

LONE_OUTAGE_SECONDS = 2.5  # Someone is watching a lone command: say soon that a service is down.
RATE_LIMITED_SECONDS = 6 * 3600


class Service(Generic[P]):
    def __init__(
        self, provider: P, turns: Turns | None = None, outage_seconds: float = LONE_OUTAGE_SECONDS
    ) -> None:
        self.provider = provider
        self.role = provider.role
        self.turns = turns or Turns(self.role)
        self.outage_seconds = outage_seconds

    async def call(self, work: Callable[[P], Awaitable[T]]) -> T:
        """Do one call to the provider, as often as it takes and as the limits allow."""
        failures = waits = 0
        outage = limited = 0.0
        while True:
            began = time.monotonic()
            try:
                return await self._try(work)
            except Adjusted:
                continue
            except Flaky as error:
                failures += 1
                if failures >= self.role.attempts:
                    raise Flaky(f"{error} (tried {failures} times)") from None
                cause, why, delay = "failure", str(error), _backoff(failures)
            except Busy as error:
                waits += 1
                cause, why = (
                    ("dialect", str(error)) if error.retry_after == 0 else ("rate_limit", "rate limited")
                )
                delay = _backoff(waits + 1) if error.retry_after is None else error.retry_after
                if (limited := limited + delay) > RATE_LIMITED_SECONDS:
                    raise Busy(f"{error} (it asks to wait {math.ceil(delay)} s more)") from None
            except Down as error:
                waits += 1
                cause, why, delay = "outage", str(error), min(_backoff(waits), 8)
                if (outage := outage + delay + time.monotonic() - began) > self.outage_seconds:
                    raise
            telemetry.retried(self.role.name, cause, why)
            await pause(delay, why)

    async def complete(self: "Service[Chat]", ask: Ask) -> Reply:
        return await self.call(lambda chat: chat.complete(ask))

    async def _try(self, work: Callable[[P], Awaitable[T]]) -> T:
        await self.provider.load()
        async with self.turns.take():
            try:
                async with progress().timeout(self.role.timeout):
                    return await work(self.provider)
            except TimeoutError:
                raise Flaky(
                    f"{self.role.label} took more than {self.role.timeout:g} s; "
                    f"{self.role.variable('TIMEOUT')} allows more"
                ) from None


def _backoff(count: int) -> float:
    return float(min(0.5 * 2 ** min(count - 1, 10), 30) * random.uniform(0.8, 1.2))
