"""What the steps that call a model share: each call is counted first, and each reply is kept."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pydantic import TypeAdapter
from temporalio import activity

from imageloop import telemetry
from imageloop.activities import failures
from imageloop.activities.in_flight import StepInFlight
from imageloop.activities.reply_cache import cached
from imageloop.activities.resources import Resources
from imageloop.activities.storing import run_key, step_key, with_store
from imageloop.domain.events import Event, Problem, event_shape
from imageloop.domain.messages import Draw, Step
from imageloop.domain.result import Usage
from imageloop.errors import BadSettings, OverBudget
from imageloop.providers.base import Ask, Chat, Odds, Reply
from imageloop.providers.errors import ProviderError, Rejected
from imageloop.providers.service import P, Service
from imageloop.sandbox import NOTE
from imageloop.storage.accounts import Account
from imageloop.storage.runs import digest

T = TypeVar("T")

MAX_LOST_TRIES = 8  # A reply that kills its worker must not be bought for ever.
PICTURE_TOKENS = 1600
REPLY = TypeAdapter(Reply)
NOT_SHARED = (
    "this worker's store ({}) is not the one that the run began with; "
    "give all workers the same IMAGELOOP_STORE=s3://bucket/prefix, or the same IMAGELOOP_HOME"
)


class CountedService(Service[P]):
    """A service as one step uses it."""

    def __init__(self, service: Service[P], account: Account, step: Step, flight: StepInFlight) -> None:
        super().__init__(service.provider, service.limits)
        self.account, self.step, self.flight = account, step, flight
        self.asked, self.seconds = 0, 0.0
        self.guess: float | None = None  # What the next chat call may cost
        self.has_job: Callable[[], Awaitable[bool]] = _no  # Whether a job is out that is paid for already

    async def complete(self: "CountedService[Chat]", ask: Ask) -> Reply:
        self.asked += 1
        pictures = bool(ask.picture) + len(ask.references)
        self.guess = self.role.chat_cost(len(ask.text) // 3 + PICTURE_TOKENS * pictures, ask.max_tokens)
        key = f"{step_key()}.{digest(ask.name + ask.text)}.reply"
        return await cached(self.account.store, key, REPLY, lambda: Service.complete(self, ask))

    async def call(self, work: Callable[[P], Awaitable[T]]) -> T:
        with self.flight.waiting_to_call():
            return await super().call(work)

    async def send(self, work: Callable[[P], Awaitable[T]]) -> T:
        name, role = activity.info().activity_id, self.role
        with self.flight.calling():
            if await self.has_job():
                charge = Usage()
            elif role.draws:
                charge = Usage(images=1, cost=role.prices[0] if role.prices else None)
            else:  # If no reply says what it really cost, the guess stands.
                charge = Usage(calls=1, cost=self.guess)
            tries = await with_store(self.account.charge, name, charge, self.step.budget)
            try:
                if tries > self.asked + role.attempts + MAX_LOST_TRIES:
                    raise Rejected(f"{role.label} was tried {tries - 1} times, and its worker kept dying")
                reply = await self._timed(work)
            except ProviderError as error:
                if not error.billed:
                    await with_store(self.account.refund, name, Usage() if await self.has_job() else charge)
                raise
            if isinstance(reply, Reply | Odds):
                tokens = reply.input_tokens, reply.output_tokens if isinstance(reply, Reply) else 0
                used = Usage(input_tokens=tokens[0], output_tokens=tokens[1])
                real = (
                    Usage(cost=role.chat_cost(*tokens)) - Usage(cost=charge.cost) if any(tokens) else Usage()
                )
                await with_store(self.account.add, used + real)
            return reply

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


async def paid_step(
    resources: Resources,
    service: Service[P] | None,
    step: Step,
    work: Callable[[CountedService[P]], Awaitable[Event]],
    abandon: Callable[[], Awaitable[object]] = _no,
) -> Event:
    """One attempt. It returns the step's event, or raises what tells Temporal whether to try again.

    `abandon` stops a remote job, once the step is no longer wanted or has failed for good.
    """
    if not service:
        raise failures.role_not_taken(step.role)
    store, began = resources.archive.store, time.monotonic()
    account = Account(store, run_key())
    outage_seconds = 0 if isinstance(step, Draw) and step.replaceable else resources.outage_seconds

    async def make(flight: StepInFlight) -> Event:
        if step.store_id != resources.plan.store_id:
            raise BadSettings(NOT_SHARED.format(store.location))
        counted = CountedService(service, account, step, flight)
        event = await work(counted)
        return event.model_copy(update={"model": service.role.title, "seconds": round(counted.seconds, 3)})

    async def attempt(flight: StepInFlight) -> Event:
        try:
            event = await cached(store, f"{step_key()}.json", event_shape(), lambda: make(flight))
        except asyncio.CancelledError:
            if not flight.wanted:
                await abandon()
            raise
        except Exception as error:
            outcome = await with_store(failures.outcome_of, error, service.role, account, outage_seconds)
            if isinstance(outcome, Exception):
                raise outcome from None
            event = outcome
            await abandon()
        warnings = list(dict.fromkeys([NOTE, *event.warnings])) if service.role.sandbox else event.warnings
        known: dict[str, object] = {"round": step.round, "slot": step.slot, "warnings": warnings}
        if isinstance(event, Problem) and isinstance(step, Draw) and step.edit:
            known["role"] = "editor"  # A generator that can't edit may still draw.
        event = event.model_copy(update=known | {"spent": await with_store(account.spent)})
        telemetry.stepped(activity.info().activity_id.partition("-")[0], event, time.monotonic() - began)
        return event

    event = await resources.steps.attend(attempt)
    if isinstance(event, Problem):
        raise failures.final(event)
    return event
