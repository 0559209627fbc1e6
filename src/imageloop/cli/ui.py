"""`imageloop ui`."""

import asyncio
from contextlib import AsyncExitStack, suppress

import click

from imageloop.cli.common import (
    async_command,
    say,
)
from imageloop.cli.own_worker import (
    on_sigterm,
)
from imageloop.client import Client
from imageloop.client.deployment import OWN_QUEUE, Embedded
from imageloop.domain.names import TASK_QUEUE
from imageloop.embedded import leases
from imageloop.errors import Unavailable
from imageloop.standalone import worker_without_models

LOOK_SECONDS = 0.5


@click.command()
@async_command
async def ui() -> None:
    """Keep Temporal's web UI open until Ctrl-C. It calls no model."""
    with on_sigterm() as terminated:
        async with Client() as client:
            temporal = (await client.cluster()).temporal
            if not temporal.ui_url:
                raise Unavailable("the cluster's web UI is not known; set IMAGELOOP_TEMPORAL_UI_URL")
            click.echo(temporal.ui_url)
            if isinstance(client.deployment, Embedded):
                say(f"Open until Ctrl-C. Temporal clients connect to {temporal.address}.")
                await answer_queries(client, client.deployment, until=terminated)


async def answer_queries(client: Client, embedded: Embedded, until: asyncio.Event) -> None:
    """The UI asks a worker for a run's details. Be that worker on this home's queues that have none."""
    temporal = await client.cluster()
    own = {queue for queue in await temporal.queues_used() if OWN_QUEUE.fullmatch(queue)}
    own |= {TASK_QUEUE} if embedded.last_served_with() else set()
    shown: dict[str, AsyncExitStack] = {}
    async with AsyncExitStack() as workers:
        while not until.is_set():
            held = await asyncio.to_thread(leases.holders, client.settings.home)
            taken = held["serves"] | held["works"]
            own |= taken
            with suppress(Unavailable):
                # Workers from outside hold no lease, and their runs don't belong in this home's store.
                if TASK_QUEUE in own - taken and await temporal.pollers(TASK_QUEUE) > (TASK_QUEUE in shown):
                    taken.add(TASK_QUEUE)
                for queue in shown.keys() & taken:
                    await shown.pop(queue).aclose()
                for queue in own - taken - shown.keys():
                    shown[queue] = await workers.enter_async_context(AsyncExitStack())
                    shown[queue].enter_context(embedded.leased("shows", [queue]))
                    await shown[queue].enter_async_context(worker_without_models(client, queue))
            await asyncio.sleep(LOOK_SECONDS)
