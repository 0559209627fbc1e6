"""imageloop's own workers: ordinary Temporal workers with the plugin."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from importlib.metadata import version

from temporalio.worker import Worker, WorkerConfig

from imageloop.activities.paid.in_flight import StepsInFlight
from imageloop.client.deployment import Temporal
from imageloop.config.settings import Settings
from imageloop.domain.text import one_line
from imageloop.errors import ImageLoopError, Unavailable
from imageloop.worker.plugin import UNLIMITED_CALLS, Duties, ImageLoopPlugin, run_together

__all__ = ["Duties", "working"]


@asynccontextmanager
async def working(temporal: Temporal, settings: Settings, duties: Duties) -> AsyncIterator[StepsInFlight]:
    """Work until the block ends; then let the calls in flight finish, unless they are interrupted."""
    plugin = ImageLoopPlugin(settings=settings)
    plugin.duties, plugin.embedded = duties, temporal.embedded
    async with AsyncExitStack() as stack:
        workers = []
        for queue in duties.queues:
            config = WorkerConfig(
                client=temporal.client,
                task_queue=queue,
                build_id=f"imageloop-{version('imageloop')}",  # Or the SDK hashes every loaded module.
                # A cancel arrives in a heartbeat's reply, but Temporal Cloud bills each heartbeat.
                max_heartbeat_throttle_interval=timedelta(seconds=1 if temporal.embedded else 3),
                graceful_shutdown_timeout=timedelta(seconds=settings.grace_seconds),
            )
            workers += await stack.enter_async_context(plugin.role_workers(config))
            if duties.loop:
                config["no_remote_activities"] = not duties.roles and not duties.is_service
                config["max_concurrent_activities"] = UNLIMITED_CALLS
                # A task that is taken and then waits for the processor times out. One in the queue doesn't.
                config["max_concurrent_workflow_tasks"] = 16
                config["sticky_queue_schedule_to_start_timeout"] = timedelta(seconds=1)
                workers.append(Worker(**plugin.configure_worker(config)))
        async with _running(workers):
            try:
                yield plugin.steps
            finally:
                asyncio.get_running_loop().call_later(settings.grace_seconds, plugin.steps.interrupt)


@asynccontextmanager
async def _running(workers: list[Worker]) -> AsyncIterator[None]:
    """If a worker fails, so does the block."""
    owner = asyncio.current_task()
    assert owner
    running = asyncio.create_task(run_together(workers, [worker.run() for worker in workers]))

    def failed(_: object) -> None:
        if not owner.cancelling():
            owner.cancel()

    running.add_done_callback(failed)
    try:
        yield
    finally:
        running.remove_done_callback(failed)
        stops = [asyncio.create_task(worker.shutdown()) for worker in workers]
        try:
            await running
        except (RuntimeError, ImageLoopError) as error:
            raise Unavailable(f"the worker stopped: {one_line(str(error.__cause__ or error))}") from None
        finally:
            for stop in stops:
                stop.cancel()
