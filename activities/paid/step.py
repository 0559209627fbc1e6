"""What the steps that call a model share."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime

from imageloop import telemetry
from imageloop.activities.paid import failures
from imageloop.activities.paid.counted_service import CountedService
from imageloop.activities.paid.in_flight import StepInFlight
from imageloop.activities.resources import Resources
from imageloop.activities.storing import cached, step_key, with_store
from imageloop.domain.events import Event, Problem, event_shape
from imageloop.domain.messages import Draw, Step
from imageloop.domain.phrases import SANDBOX_NOTE
from imageloop.errors import BadSettings, OverBudget
from imageloop.providers.base import Chat, ExactChat
from imageloop.providers.errors import Flaky
from imageloop.providers.service import P, Service
from imageloop.storage.accounts import Claimed

NOT_SHARED = (
    "this worker's store ({}) is not the one that the run began with; "
    "give all workers the same IMAGELOOP_STORE=s3://bucket/prefix, or the same IMAGELOOP_HOME"
)


async def paid_step(
    resources: Resources,
    service: Service[P] | None,
    step: Step,
    work: Callable[[CountedService[P]], Awaitable[Event]],
    abandon: Callable[[], Awaitable[None]] | None = None,
) -> Event:
    """One attempt. It returns the step's event, or raises what tells Temporal whether to try again.

    `abandon` stops a remote job, once the step is no longer wanted or has failed for good.
    """
    if not service:
        raise failures.role_not_taken(step.role)
    began = time.monotonic()

    async def attempt(flight: StepInFlight) -> Event:
        counted = CountedService(service, step, flight)
        try:
            event = await _stored_or_made(resources, counted, work)
        except asyncio.CancelledError:
            if abandon and not flight.wanted:
                await abandon()
            raise
        except Exception as error:
            event = await _problem_or_retry(resources, counted, error, abandon)
        event = await _with_account(event, counted)
        telemetry.stepped(step.name, event, time.monotonic() - began)
        return event

    event = await resources.steps.attend(attempt)
    if isinstance(event, Problem):
        raise failures.final(event)
    return event


async def _stored_or_made(
    resources: Resources, service: CountedService[P], work: Callable[[CountedService[P]], Awaitable[Event]]
) -> Event:
    store, flight = resources.archive.store, service.flight

    async def make() -> Event:
        if service.step.store_id != resources.plan.store_id:
            raise BadSettings(NOT_SHARED.format(store.location))
        made = await work(service)
        return made.updated(model=service.role.title, seconds=round(service.seconds, 3))

    # A step that only chats is made again from its stored replies. One with no `work` is from an old format,
    # which may have stored the event alone.
    only_chats = isinstance(service.provider, Chat) and not isinstance(service.provider, ExactChat)
    while True:
        with suppress(Claimed):
            if only_chats and service.step.work:
                return await make()
            return await cached(store, f"{step_key()}.json", event_shape(), make)
        while not await with_store(flight.account.take_over, flight.name):
            with flight.waiting_to_call():
                flight.progress.note = "another worker is making this call"
                await asyncio.sleep(0.2)


async def _problem_or_retry(
    resources: Resources,
    service: CountedService[P],
    error: Exception,
    abandon: Callable[[], Awaitable[None]] | None,
) -> Problem:
    replaceable = isinstance(service.step, Draw) and service.step.replaceable
    job_is_out = await service.has_job_to_keep()
    if job_is_out:  # Even a lone command waits, and no other model takes over: that would pay twice.
        outage_seconds = resources.settings.outage_seconds
    else:
        outage_seconds = 0 if replaceable else resources.outage_seconds
    outcome = await with_store(failures.outcome_of, error, service.role, service.account, outage_seconds)
    if isinstance(outcome, Exception):
        raise outcome from None
    # A job that is only out of reach is left for a restart of this id.
    if abandon and (replaceable or not job_is_out or isinstance(error, Flaky | OverBudget)):
        await abandon()
    return outcome


async def _with_account(event: Event, service: CountedService[P]) -> Event:
    """The event as the history gets it: with its place in the run, and what the run has spent by now."""
    step, entries = service.step, await service.entries()
    if service.role.sandbox:
        event = event.updated(warnings=list(dict.fromkeys([SANDBOX_NOTE, *event.warnings])))
    if isinstance(event, Problem):
        event = event.updated(**step.blame)
    return event.updated(
        round=step.round, slot=step.slot, spent=entries.spent, carried=entries.carried, at=datetime.now(UTC)
    )
