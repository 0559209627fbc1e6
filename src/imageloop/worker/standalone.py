"""Drawing with nothing else running. With embedded Temporal, the caller brings its own worker."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Protocol

from imageloop.client import Client, new_id
from imageloop.client.deployment import Embedded
from imageloop.config.callbacks import check_callback
from imageloop.config.roles import IN_PROCESS, ROLES
from imageloop.domain.batch.record import Batch
from imageloop.domain.model import parse
from imageloop.domain.names import TASK_QUEUE, webhook_id
from imageloop.domain.request import Named, Request
from imageloop.domain.result import Status
from imageloop.domain.setup import is_named
from imageloop.errors import Conflict
from imageloop.storage.files import check_writable

WEBHOOK_SECONDS = 3


class Working(Protocol):
    @property
    def in_flight(self) -> int: ...
    def interrupt(self) -> None: ...


def draw(prompt: str, *, out: str | Path | None = None, id: str | None = None, **options: Any) -> Status:
    """For code that isn't async: wait for a run's result, and save its best picture to `out`.

    `image`, `mask` and `references` may be paths.
    """
    check_writable(Path(out) if out else None, "out")

    async def run() -> Status:
        async with Client() as client:
            request = parse(Request, await client.with_uploads({"prompt": prompt, **options}))
            run_id, finished = await prepare(client, request, id)
            served = is_left_to_serve(client)
            if not finished:
                await (client.check(request) if served else check_for_own_worker(client, request))
            if finished or served:
                result = await client.result(await client.submit(request, id=run_id))
            else:
                async with own_worker(client):
                    result = await client.result(await client.submit(request, id=run_id))
                    await await_webhooks(client, [run_id] if request.callback_url else [])
            if out and result.best:
                await client.save(result, out)
            return result

    return asyncio.run(run())


def is_left_to_serve(client: Client) -> bool:
    """A program that names no models of its own draws with those of a running `serve`."""
    return client.deployment.is_served(TASK_QUEUE) and not client.settings.names_providers


async def prepare(client: Client, request: Request, run_id: str | None) -> tuple[str, bool]:
    """The run's id, and whether it has finished before, so that it needs no worker."""
    run_id = new_id() if run_id is None else parse(Named, {"id": run_id}).id
    if not (finished := await client.manifest(run_id)):
        return run_id, False
    if client.is_sandbox_trial(finished.result):
        raise Conflict(f"id: run {run_id} was drawn by the sandbox; choose a new id for real models")
    if finished.request != request:
        raise Conflict.other_request(run_id)
    return run_id, True


async def check_for_own_worker(client: Client, request: Request) -> None:
    if settings := client.deployment.worker_settings:
        check_callback(settings, request.callback_url)
        await use_own_queue(client)
    await client.check(request)


async def use_own_queue(client: Client) -> None:
    """Have this client's runs drawn with its own models, whatever a running `serve` has."""
    if isinstance(embedded := client.deployment, Embedded):
        await asyncio.to_thread(embedded.check_terms)
        client.queue = client.settings.own_queue


@asynccontextmanager
async def own_worker(client: Client, queues: Sequence[str] = ()) -> AsyncIterator[Working | None]:
    """Work on this client's runs. With a cluster there is no worker: a laptop never takes a cluster's work.

    Cancelling the block interrupts the calls in flight. Any other way out lets them finish.
    """
    embedded, settings = client.deployment, client.settings
    if not isinstance(embedded, Embedded):
        yield None
        return
    await use_own_queue(client)
    in_process = any(
        settings.role(name).kind in IN_PROCESS
        for name in (*ROLES, *filter(is_named, settings.with_helpers(ROLES)))
    )
    if in_process and not queues and embedded.is_served(settings.own_queue):
        yield None  # That worker has the models loaded, and a second copy may not fit.
        return
    runs, queues = await client.cluster(), list(queues or [settings.own_queue])
    earlier = settings.format_2_queue
    if earlier not in (settings.own_queue, *queues) and await runs.has_open_work(earlier):
        queues.append(earlier)
    from imageloop.worker.running import Duties, working  # Late, so that the server is started first.

    with embedded.working("works", queues):
        async with working(runs.temporal, settings, Duties(queues)) as worker:
            try:
                yield worker
            except asyncio.CancelledError:
                worker.interrupt()
                raise


@asynccontextmanager
async def worker_without_models(client: Client, queue: str) -> AsyncIterator[None]:
    """It answers queries, and acts on cancels and reviews."""
    from imageloop.worker.running import Duties, working

    async with working((await client.cluster()).temporal, client.settings, Duties([queue], roles=())):
        yield


@asynccontextmanager
async def winding_up(client: Client, batch: Batch) -> AsyncIterator[list[str]]:
    """The queues on which other models left this batch's runs open, each with a worker that can end them."""
    runs, embedded, left = await client.cluster(), client.deployment, list[str]()
    async with AsyncExitStack() as workers:
        if isinstance(embedded, Embedded) and (rows := batch.open_rows):
            listed = await runs.open_runs()
            for queue in {listed.get(row.open_run, batch.queue) for row in rows} - {""}:
                if not await asyncio.to_thread(embedded.has_worker, queue) and queue != client.queue:
                    await workers.enter_async_context(worker_without_models(client, queue))
                    left.append(queue)
        yield left


async def await_webhooks(client: Client, run_ids: Sequence[str]) -> bool:
    """The own worker is about to stop, so give these runs' webhooks a moment. False if one needs longer."""
    if not run_ids or not isinstance(client.deployment, Embedded):
        return True
    temporal = await client.cluster()
    try:
        async with asyncio.timeout(WEBHOOK_SECONDS):
            for run_id in reversed(run_ids):
                await temporal.await_child(run_id, webhook_id)
    except TimeoutError:
        return False
    return True
