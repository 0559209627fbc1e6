"""Seeing a cancel or a review take effect."""

import asyncio
from contextlib import AsyncExitStack, suppress

from imageloop.cli.hosting import UNDELIVERED
from imageloop.cli.shell import say
from imageloop.client import Client
from imageloop.client.connection import uses_cluster
from imageloop.domain.result import Status


async def settled(client: Client, run_id: str) -> Status:
    """The run's status once it has acted on what it was sent, or once it is plain that it can't yet."""
    status = await client.status(run_id)
    if status.state != "running" or (status.waiting_for_worker and uses_cluster()):
        return status
    cluster = await client.cluster()
    async with AsyncExitStack() as stack:
        if status.waiting_for_worker:
            from imageloop.workers import Duties, working

            # With no role, so that it calls no model.
            queue = (await cluster.client.get_workflow_handle(run_id).describe()).task_queue
            await stack.enter_async_context(
                working(cluster.temporal, client.settings, Duties([queue], roles=()))
            )
        with suppress(TimeoutError):
            async with asyncio.timeout(10):
                while (await cluster.read(run_id)).unread:
                    await asyncio.sleep(0.1)
    if status.waiting_for_worker and (ended := await client.manifest(run_id)) and ended.request.callback_url:
        say(UNDELIVERED)
    return await client.status(run_id)
