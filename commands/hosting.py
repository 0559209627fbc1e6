"""The worker that a lone command brings along when Temporal is embedded."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from commands.shell import say
from imageloop import sandbox
from imageloop.client import Client
from imageloop.connection import uses_cluster
from imageloop.contract import TASK_QUEUE, Status
from imageloop.embedded.leases import is_held
from imageloop.errors import Unavailable
from imageloop.phrases import counted
from imageloop.roles import ROLES
from imageloop.settings import IN_PROCESS, Settings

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
    from worker import Duties, working

    logging.getLogger("imageloop").addHandler(_Say(logging.ERROR))
    owner = asyncio.current_task()
    assert owner
    with on_sigterm() as terminated:
        async with working(cluster.temporal, settings, Duties(queues or [client.queue])) as jobs:
            watcher = asyncio.create_task(terminated.wait())
            watcher.add_done_callback(lambda _: watcher.cancelled() or owner.cancel())
            try:
                yield
                if others := sum(not job.unwanted for job in jobs.running.values()):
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


def served_with(settings: Settings) -> Path:
    """Names the providers of the last lasting worker, whose runs `resume` must not finish with others."""
    return settings.home / "embedded" / "served-with"


def is_served(client: Client) -> bool:
    """Whether a lasting worker goes on with this client's runs."""
    return uses_cluster() or is_held(client.settings.home, f"serves-{client.queue}")


def is_stale_toy(client: Client, result: Status) -> bool:
    """Whether a result came from a trial on the sandbox, while this command has real models."""
    if sandbox.NOTE not in result.warnings or uses_cluster():
        return False
    return not any(client.settings.role(name).sandbox for name in ROLES)


def hand_over(client: Client) -> None:
    """For `--detach`: aim the client at a lasting worker that has this command's providers."""
    if uses_cluster():
        return
    settings = client.settings
    if not is_held(settings.home, f"serves-{TASK_QUEUE}"):
        raise Unavailable("--detach needs `imageloop serve` to be running, or nothing would work on the run")
    if settings.names_providers:
        client.queue = settings.own_queue
        if not is_served(client):
            raise Unavailable("--detach: the running `imageloop serve` has other providers than this command")


async def await_webhooks(client: Client, run_ids: list[str]) -> None:
    """A lone command's worker is about to go, so give these runs' webhooks a moment."""
    if uses_cluster():
        return
    from temporalio.client import WorkflowFailureError
    from temporalio.service import RPCError

    from workflows.webhook import webhook_id

    temporal = (await client.cluster()).client
    try:
        async with asyncio.timeout(WEBHOOK_SECONDS):
            for run_id in reversed(run_ids):
                with suppress(WorkflowFailureError, RPCError):
                    execution = (await temporal.get_workflow_handle(run_id).describe()).run_id
                    await temporal.get_workflow_handle(webhook_id(execution)).result()
    except TimeoutError:
        say(UNDELIVERED)


async def settled(client: Client, run_id: str) -> Status:
    """The run's status once it has acted on a cancel or a review, or once it is plain that it can't yet."""
    status = await client.status(run_id)
    if status.waiting_for_worker and not uses_cluster():
        from worker import Duties, working

        cluster = await client.cluster()
        queue = (await cluster.client.get_workflow_handle(run_id).describe()).task_queue
        if await client.events_so_far(run_id):  # A run that hasn't opened yet needs its providers' settings.
            async with working(cluster.temporal, client.settings, Duties([queue], roles=())):
                await _until_acted(client, run_id)
            if (ended := await client.manifest(run_id)) and ended.request.callback_url:
                say(UNDELIVERED)
    elif not status.waiting_for_worker:
        await _until_acted(client, run_id)
    return await client.status(run_id)


async def _until_acted(client: Client, run_id: str) -> None:
    cluster = await client.cluster() if not await client.manifest(run_id) else None
    for _ in range(100):
        if not cluster or not (await cluster.read(run_id)).unread:
            return
        await asyncio.sleep(0.1)
