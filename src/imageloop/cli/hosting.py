"""The worker that a lone command brings along when Temporal is embedded."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from imageloop.cli.matching import is_served
from imageloop.cli.shell import say
from imageloop.client import Client
from imageloop.client.connection import uses_cluster
from imageloop.domain.phrases import counted
from imageloop.roles import ROLES
from imageloop.settings import IN_PROCESS

WEBHOOK_SECONDS = 3
UNDELIVERED = "A webhook is not delivered yet. `imageloop serve` with the same settings will keep trying."


class Stopped(Exception):
    """SIGTERM: the calls in flight have finished, and the runs stay open."""


class _Say(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def on_sigterm() -> Iterator[asyncio.Event]:
    loop, received = asyncio.get_running_loop(), asyncio.Event()
    before = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(received.set))
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, before)


@asynccontextmanager
async def own_worker(client: Client, queues: list[str] | None = None) -> AsyncIterator[None]:
    """With a cluster there is none: a laptop never takes a cluster's work."""
    if uses_cluster():
        yield
        return
    settings = client.settings
    client.queue = settings.own_queue
    if any(settings.role(name).kind in IN_PROCESS for name in ROLES) and is_served(client) and not queues:
        yield  # That worker has the models loaded, and a second copy may not fit.
        return
    cluster = await client.cluster()
    from imageloop.workers import Duties, working

    logging.getLogger("imageloop").addHandler(_Say(logging.ERROR))
    owner = asyncio.current_task()
    assert owner
    with on_sigterm() as terminated:
        async with working(cluster.temporal, settings, Duties(queues or [client.queue])) as jobs:
            watcher = asyncio.create_task(terminated.wait())
            watcher.add_done_callback(lambda _: watcher.cancelled() or owner.cancel())
            try:
                yield
                if others := jobs.in_flight:
                    say(f"Waiting for {counted(others, 'call')} of other open runs to finish.")
            except asyncio.CancelledError:
                if terminated.is_set():
                    owner.uncancel()
                    say("Stopping, once the calls in flight have finished.")
                    raise Stopped from None
                jobs.interrupt()  # Ctrl-C
                raise
            finally:
                watcher.cancel()


async def await_webhooks(client: Client, run_ids: list[str]) -> None:
    """A lone command's worker is about to go, so give these runs' webhooks a moment."""
    if uses_cluster():
        return
    from temporalio.client import WorkflowFailureError
    from temporalio.service import RPCError

    from imageloop.workflows.webhook import webhook_id

    temporal = (await client.cluster()).client
    try:
        async with asyncio.timeout(WEBHOOK_SECONDS):
            for run_id in reversed(run_ids):
                with suppress(WorkflowFailureError, RPCError):
                    execution = (await temporal.get_workflow_handle(run_id).describe()).run_id
                    await temporal.get_workflow_handle(webhook_id(execution)).result()
    except TimeoutError:
        say(UNDELIVERED)
