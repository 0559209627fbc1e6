"""A command's own worker: `imageloop.standalone`, with signals and messages."""

import asyncio
import logging
import signal
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from imageloop.cli.common import INTERRUPTED, TERMINATED, SayLog, say
from imageloop.client import Client
from imageloop.domain.phrases import counted
from imageloop.domain.result import Status
from imageloop.gateway.ui_port import ui_port
from imageloop.worker import standalone

HANDLING_SECONDS = 10
UNDELIVERED = "A webhook is not delivered yet. `imageloop serve` with the same settings will keep trying."


class Stopped(Exception):
    """SIGTERM: the calls in flight have finished, and the runs stay open."""


def stop_status(stop: Stopped | asyncio.CancelledError) -> int:
    return TERMINATED if isinstance(stop, Stopped) else INTERRUPTED


@contextmanager
def on_sigterm() -> Iterator[asyncio.Event]:
    loop, received = asyncio.get_running_loop(), asyncio.Event()
    before = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(received.set))
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, before)


@asynccontextmanager
async def own_worker(client: Client, queues: Sequence[str] = ()) -> AsyncIterator[None]:
    """Ctrl-C interrupts the calls in flight. SIGTERM lets them finish, and raises `Stopped`."""
    logging.getLogger("imageloop").addHandler(SayLog(logging.ERROR))
    owner = asyncio.current_task()
    assert owner
    with on_sigterm() as terminated:
        async with standalone.own_worker(client, queues) as worker, ui_port(client):
            watcher = asyncio.create_task(terminated.wait())
            watcher.add_done_callback(lambda _: watcher.cancelled() or owner.cancel())
            try:
                yield
                if worker and worker.in_flight:
                    say(f"Waiting for {counted(worker.in_flight, 'call')} of other open runs to finish.")
            except asyncio.CancelledError:
                if not terminated.is_set():
                    raise
                owner.uncancel()
                if worker:
                    say("Stopping, once the calls in flight have finished.")
                raise Stopped from None
            finally:
                watcher.cancel()


async def await_webhooks(client: Client, run_ids: Sequence[str]) -> None:
    if not await standalone.await_webhooks(client, run_ids):
        say(UNDELIVERED)


async def status_once_handled(client: Client, run_id: str) -> Status:
    """The run's status once it has acted on a cancel or a review, or once it is plain that it can't yet."""
    if (status := await client.status(run_id)).state != "running":
        return status
    runs, brought_worker = await client.cluster(), False
    async with AsyncExitStack() as stack:
        deadline = time.monotonic() + HANDLING_SECONDS
        while (await runs.read(run_id)).unread and time.monotonic() < deadline:
            if not brought_worker and (await runs.vitals(run_id)).waiting_for_worker:
                if not runs.temporal.embedded:
                    break
                queue, brought_worker = (await runs.describe(run_id)).task_queue, True
                await stack.enter_async_context(standalone.worker_without_models(client, queue))
                deadline = time.monotonic() + HANDLING_SECONDS
            await asyncio.sleep(0.1)
    if brought_worker and (ended := await client.manifest(run_id)) and ended.request.callback_url:
        say(UNDELIVERED)
    return await client.status(run_id)
