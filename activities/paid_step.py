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
from imageloop.domain.messages import Step
from imageloop.domain.result import Usage
from imageloop.errors import BadSettings
from imageloop.providers.base import Ask, Chat, Odds, Reply
from imageloop.providers.errors import ProviderError, Rejected
from imageloop.providers.service import P, Service
from imageloop.roles import RoleName
from imageloop.sandbox import NOTE
from imageloop.storage.accounts import Account
from imageloop.storage.runs import digest

T = TypeVar("T")

MAX_LOST_CALLS = 5  # A reply that kills its worker must not be bought for ever.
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
        self.answered = 0
        self.has_job: Callable[[], Awaitable[bool]] = _no  # Whether a job is out that is paid for already

    async def complete(self: "CountedService[Chat]", ask: Ask) -> Reply:
        key = f"{step_key()}.{digest(ask.name + ask.text)}.reply"
        self.answered += 1
        return await cached(self.account.store, key, REPLY, lambda: Service.complete(self, ask))

    async def call(self, work: Callable[[P], Awaitable[T]]) -> T:
        with self.flight.waiting_to_call():
            return await super().call(work)

    async def send(self, work: Callable[[P], Awaitable[T]]) -> T:
        name = activity.info().activity_id
        charge = Usage(images=1) if self.role.name == "generator" else Usage(calls=1)
        with self.flight.calling():
            if await self.has_job():
                return await super().send(work)
            calls = await with_store(self.account.charge, name, charge, self.step.budget)
            try:
                if calls > self.answered + self.role.attempts + MAX_LOST_CALLS:
                    raise Rejected(f"{self.role.label} was called {calls - 1} times, and workers kept dying")
                reply = await super().send(work)
            except ProviderError as error:
                if not error.billed and not await self.has_job():
                    await with_store(self.account.refund, name, charge)
                raise
            if isinstance(reply, Reply | Odds):
                tokens = Usage(
                    input_tokens=reply.input_tokens, output_tokens=getattr(reply, "output_tokens", 0)
                )
                await with_store(self.account.add, tokens)
            return reply


async def _no() -> bool:
    return False


async def paid_step(
    resources: Resources,
    role: RoleName,
    service: Service[P] | None,
    step: Step,
    work: Callable[[CountedService[P]], Awaitable[Event]],
    abandon: Callable[[], Awaitable[object]] = _no,
) -> Event:
    """One attempt. It returns the step's event, or raises what tells Temporal whether to try again.

    `abandon` stops a remote job, once the step is no longer wanted or has failed for good.
    """
    if not service:
        raise failures.role_not_taken(role)
    store, began = resources.archive.store, time.monotonic()
    account = Account(store, run_key())

    async def make(flight: StepInFlight) -> Event:
        if step.store_id != resources.plan.store_id:
            raise BadSettings(NOT_SHARED.format(store.location))
        return await work(CountedService(service, account, step, flight))

    async def attempt(flight: StepInFlight) -> Event:
        try:
            event = await cached(store, f"{step_key()}.json", event_shape(), lambda: make(flight))
        except asyncio.CancelledError:
            if not flight.wanted:
                await abandon()
            raise
        except Exception as error:
            outcome = await with_store(
                failures.outcome_of, error, service.role, account, resources.outage_seconds
            )
            if isinstance(outcome, Exception):
                raise outcome from None
            event = outcome
            await abandon()
        warnings = list(dict.fromkeys([NOTE, *event.warnings])) if service.role.sandbox else event.warnings
        known = {"round": step.round, "slot": step.slot, "warnings": warnings}
        event = event.model_copy(update=known | {"spent": await with_store(account.spent)})
        telemetry.stepped(activity.info().activity_id.partition("-")[0], event, time.monotonic() - began)
        return event

    event = await resources.steps.attend(attempt)
    if isinstance(event, Problem):
        raise failures.final(event)
    return event
