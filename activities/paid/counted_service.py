"""Each call is written into the run's account before it is made, and each chat reply is kept."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pydantic import TypeAdapter
from temporalio import activity

from imageloop.activities.paid.in_flight import StepInFlight
from imageloop.activities.storing import cached, step_key, with_store
from imageloop.domain.messages import Step
from imageloop.domain.result import Usage
from imageloop.domain.text import digest
from imageloop.errors import OverBudget
from imageloop.providers.base import Ask, Chat, Odds, Reply
from imageloop.providers.errors import ProviderError, Rejected
from imageloop.providers.service import P, Service
from imageloop.storage.accounts import Entries

T = TypeVar("T")

MAX_LOST_TRIES = 8  # A reply that kills its worker, or always comes too late, must not be bought for ever.
PICTURE_TOKENS = 1600
REPLY = TypeAdapter(Reply)


class CountedService(Service[P]):
    """A service as one step uses it."""

    def __init__(self, service: Service[P], step: Step, flight: StepInFlight) -> None:
        super().__init__(service.provider, service.limits)
        self.account, self.step, self.flight = flight.account, step, flight
        self.asked, self.seconds = 0, 0.0
        self._settling: asyncio.Task[Entries] | None = None  # Of the last call
        self._ask: Ask | None = None  # The next chat call's
        self.has_job: Callable[[], Awaitable[bool]] = _no  # Whether a job is out that is paid for already
        self.keeps_job = False

    async def complete(self: "CountedService[Chat]", ask: Ask) -> Reply:
        self.asked += 1
        self._ask = ask
        key = f"{step_key()}.{digest(ask.name + ask.text)}.reply"
        return await cached(self.account.store, key, REPLY, lambda: Service.complete(self, ask))

    async def call(self, work: Callable[[P], Awaitable[T]]) -> T:
        with self.flight.waiting_to_call():
            return await super().call(work)

    async def send(self, work: Callable[[P], Awaitable[T]]) -> T:
        name, role = activity.info().activity_id, self.role
        with self.flight.calling():
            if self._settling:
                await self._settling
                self._settling = None
            charge, tries = await self._charge(name)
            try:
                if tries > self.asked + role.attempts + MAX_LOST_TRIES:
                    raise Rejected(
                        f"{role.label} was called {tries - 1} times with no reply, and may bill each"
                    )
                reply = await self._timed(work)
            except ProviderError as error:
                if not error.billed:
                    await with_store(self.account.refund, name, Usage() if await self.has_job() else charge)
                raise
            if isinstance(reply, Reply | Odds):  # Its tokens are written down while it is stored itself.
                self._settling = asyncio.create_task(self._settle(name, reply, charge))
            return reply

    async def _settle(self, name: str, reply: Reply | Odds, guess: Usage) -> Entries:
        tokens = reply.input_tokens, reply.output_tokens if isinstance(reply, Reply) else 0
        used = Usage(input_tokens=tokens[0], output_tokens=tokens[1])
        if any(tokens):
            used += Usage(cost=self.role.chat_cost(*tokens)) - Usage(cost=guess.cost)
        return await with_store(self.account.settle, name, used, self._pictures)

    async def _charge(self, name: str) -> tuple[Usage, int]:
        """What is written down for the next call, and this step's tries so far."""
        role, budget = self.role, self.step.budget
        tokens: int | None
        while True:
            if await self.has_job():
                charge, tokens = Usage(), 0
            elif role.draws:
                charge, tokens = Usage(images=1, cost=role.prices[0] if role.prices else None), 0
            else:
                charge, tokens = await self._guess()
            if tries := await with_store(self.account.charge, name, charge, budget, tokens):
                return charge, tries
            await asyncio.sleep(0.1)

    async def _guess(self) -> tuple[Usage, int | None]:
        """If no reply says what a chat call really cost, this stands. No tokens: it may be far too low."""
        budget, billed = self.step.budget, None
        if budget.max_tokens or budget.max_cost:
            billed = (await with_store(self.account.entries)).picture_tokens if self._pictures else None
        if not (self._ask and isinstance(self.provider, Chat)):
            return Usage(calls=1), 0
        most_in = len(self._ask.text) // 3 + max(PICTURE_TOKENS, billed or 0) * self._pictures
        most_out = self._ask.max_tokens + self.provider.thinking_tokens
        guess = Usage(calls=1, cost=self.role.chat_cost(most_in, most_out))
        if self._pictures and billed is None:
            return guess, None
        return guess, most_in + most_out

    @property
    def _pictures(self) -> int:
        return len(self._ask.pictures) if self._ask else 0

    async def entries(self) -> Entries:
        """The account, once this step's calls are in it."""
        if self._settling:
            return await self._settling
        return await with_store(self.account.entries)

    async def has_job_to_keep(self) -> bool:
        return self.keeps_job and await self.has_job()

    async def _timed(self, work: Callable[[P], Awaitable[T]]) -> T:
        began, left = time.monotonic(), self.step.budget.seconds
        try:
            async with asyncio.timeout(None if left is None else left - self.seconds):
                return await super().send(work)
        except TimeoutError:
            raise OverBudget("max_seconds ran out") from None
        finally:
            self.seconds += time.monotonic() - began


async def _no() -> bool:
    return False
