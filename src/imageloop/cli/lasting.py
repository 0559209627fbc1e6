"""The worker of `worker` and `serve`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from imageloop.callbacks import signing_key
from imageloop.cli.matching import served_with
from imageloop.client import Client
from imageloop.client.connection import uses_cluster
from imageloop.domain.names import TASK_QUEUE
from imageloop.embedded.leases import lease
from imageloop.errors import BadSettings
from imageloop.roles import ROLES
from imageloop.storage.files import write_file
from imageloop.telemetry import log, log_to_stderr
from imageloop.workers import Duties, working


@asynccontextmanager
async def lasting_worker(client: Client, chosen: tuple[str, ...]) -> AsyncIterator[None]:
    settings = client.settings
    roles = [name for name in ROLES if name in chosen or not chosen]
    for name in roles:
        settings.role(name)
    if settings.webhook_hosts:
        signing_key(settings)
    queues = [TASK_QUEUE]
    if not uses_cluster():
        with suppress(BadSettings):  # A worker of one role needn't know the others.
            queues.append(settings.own_queue)

    log_to_stderr(settings.secrets)
    temporal = (await client.cluster()).temporal
    if temporal.embedded:
        write_file(served_with(settings), queues[-1].encode())
    duties = Duties(queues, roles, loop="loop" in chosen or not chosen, lasting=True)
    async with working(temporal, settings, duties) as jobs, AsyncExitStack() as stack:
        for queue in queues if temporal.embedded and duties.loop else []:
            stack.enter_context(lease(settings.home, f"serves-{queue}"))
        fields = {"temporal": temporal.address, "temporal_ui": temporal.ui_url, "roles": roles}
        log.info("worker ready", extra={"fields": fields})
        try:
            yield
        except asyncio.CancelledError:  # Ctrl-C
            jobs.interrupt()
            raise
        log.info("stopping, once the calls in flight have finished")
