"""The worker of `imageloop ui`. It has no models: Temporal's UI only asks it for a run's details."""

import asyncio
import dataclasses
import threading
from contextlib import AsyncExitStack, suppress
from typing import Any

import temporalio.client
from temporalio import worker, workflow

from imageloop.client import Client
from imageloop.client.deployment import OWN_QUEUE, Embedded
from imageloop.domain.names import TASK_QUEUE
from imageloop.embedded import leases
from imageloop.errors import Unavailable
from imageloop.worker.running import Duties, working

LOOK_SECONDS = 0.5


class OwnRunsOnly(temporalio.client.Interceptor, worker.Interceptor):
    """Workers from outside may share the queue, and their runs must not be opened or stored in this home.

    Local activities do both. Failing the workflow task instead leaves it to another worker.
    """

    def __init__(self, store_id: str) -> None:
        self.store_id, self.met_another = store_id, threading.Event()

    def workflow_interceptor_class(self, input: Any) -> type[worker.WorkflowInboundInterceptor]:
        store_id, met_another = self.store_id, self.met_another

        class Outbound(worker.WorkflowOutboundInterceptor):
            def start_local_activity(self, input: worker.StartLocalActivityInput) -> Any:
                if not workflow.unsafe.is_replaying() and workflow.instance().loop.plan.store_id != store_id:
                    met_another.set()
                    raise RuntimeError("`imageloop ui` leaves this run to a worker")
                return super().start_local_activity(input)

        class Inbound(worker.WorkflowInboundInterceptor):
            def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
                super().init(Outbound(outbound))

        return Inbound


async def answer_queries(client: Client, embedded: Embedded, until: asyncio.Event) -> None:
    """On each of this home's queues, for as long as it has no other worker."""
    runs, guard = await client.cluster(), OwnRunsOnly(await asyncio.to_thread(client.archive.identity))
    guarded = temporalio.client.Client(**runs.client.config() | {"interceptors": [guard]})
    own = {queue for queue in await runs.queues_used() if OWN_QUEUE.fullmatch(queue)}
    own |= {TASK_QUEUE} if embedded.last_served_with() else set()
    shown: dict[str, AsyncExitStack] = {}
    async with AsyncExitStack() as workers:
        while not until.is_set():
            held = await asyncio.to_thread(leases.holders, client.settings.home)
            taken = held["serves"] | held["works"]
            own |= taken
            if TASK_QUEUE in taken:
                guard.met_another.clear()
            with suppress(Unavailable):
                if TASK_QUEUE in own - taken and (  # Workers from outside hold no lease.
                    guard.met_another.is_set() or await runs.pollers(TASK_QUEUE) > (TASK_QUEUE in shown)
                ):
                    taken.add(TASK_QUEUE)
                for queue in shown.keys() & taken:
                    await shown.pop(queue).aclose()
                for queue in own - taken - shown.keys():
                    temporal = dataclasses.replace(
                        runs.temporal, client=guarded if queue == TASK_QUEUE else runs.client
                    )
                    shown[queue] = await workers.enter_async_context(AsyncExitStack())
                    shown[queue].enter_context(embedded.leased("shows", [queue]))
                    await shown[queue].enter_async_context(
                        working(temporal, client.settings, Duties([queue], roles=()))
                    )
            await asyncio.sleep(LOOK_SECONDS)
