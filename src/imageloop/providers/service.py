"""A provider within its role's limits and timeout. In a run, Temporal does the retrying."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, TypeVar

import stamina

from imageloop.providers.base import Ask, Chat, Provider, Reply
from imageloop.providers.errors import Adjusted, Busy, Down, Flaky
from imageloop.providers.limits import Limits
from imageloop.providers.progress import progress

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
