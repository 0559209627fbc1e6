"""Wires the workflows and activities into workers. `python worker.py` is `imageloop worker`."""

import asyncio
import warnings
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from imageloop.activities.jobs import Jobs
from imageloop.activities.records import Records
from imageloop.activities.steps import Steps
from imageloop.activities.webhook import Webhooks
from imageloop.client.connection import Temporal
from imageloop.domain.messages import Plan
from imageloop.domain.text import one_line
from imageloop.embedded.namespace import has_search_attributes
from imageloop.errors import BadSettings, Unavailable
from imageloop.providers.factory import open_services
from imageloop.roles import ROLES, Role, RoleName
from imageloop.settings import Settings
from imageloop.storage import open_store
from imageloop.storage.runs import Archive, cluster_name
from imageloop.workflows.loop import ImageLoop
from imageloop.workflows.picture import PicturePiece
from imageloop.workflows.webhook import Webhook

WORKFLOWS = [ImageLoop, Webhook, PicturePiece]
UNLIMITED_CALLS = 200
RATE_LIMITED_CALLS = 64

# The SDK's remark on a step that ended just as it was cancelled, which is routine when candidates race.
warnings.filterwarnings("ignore", "Cannot find activity to cancel")


@dataclass(frozen=True)
class Duties:
    queues: Sequence[str]
    roles: Sequence[RoleName] = ROLES
    loop: bool = True  # Whether it runs the workflows too.
    lasting: bool = False


@asynccontextmanager
async def working(temporal: Temporal, settings: Settings, duties: Duties) -> AsyncIterator[Jobs]:
    """Work until the block ends; then let the calls in flight finish, unless the jobs are interrupted."""
    archive = Archive(open_store(settings))
    store_id = await asyncio.to_thread(archive.identity)
    if not temporal.embedded:
        await asyncio.to_thread(
            archive.note_cluster,
            cluster_name(temporal.client.service_client.config.target_host, temporal.client.namespace),
        )
    jobs = Jobs(archive.store)

    async with AsyncExitStack() as stack:
        services = await stack.enter_async_context(
            open_services(settings, duties.roles, lasting=duties.lasting)
        )
        steps = Steps(services, archive, store_id, jobs)
        steps_of: dict[RoleName, list[Callable[..., Any]]] = {
            "refiner": [steps.refine, steps.checks],
            "generator": [steps.generate],
            "critic": [steps.critique],
        }
        taken = {name: service.role for name, service in services.by_role().items()}
        # On a queue of its own, a limited role's calls wait in order of priority, for any machine.
        apart = [name for name in ROLES if name not in taken or taken[name].limited]
        plan = Plan(
            candidates=default_candidates(settings),
            store_id=store_id,
            public_url=settings.public_url,
            search_attributes=await has_search_attributes(temporal.client),
        )

        def worker(queue: str, **options: Any) -> Worker:
            return Worker(
                temporal.client,
                task_queue=queue,
                # A cancel arrives in a heartbeat's reply.
                max_heartbeat_throttle_interval=timedelta(seconds=1),
                graceful_shutdown_timeout=timedelta(seconds=settings.grace_seconds),
                **options,
            )

        workers = []
        for queue in duties.queues:
            if duties.loop:
                queues = {name: f"{queue}.{name}" for name in apart}
                records = Records(settings, archive, plan.model_copy(update={"queues": queues}), jobs)
                chores = [records.open, records.announce, records.close, records.read_picture]
                workers.append(
                    worker(
                        queue,
                        workflows=WORKFLOWS,
                        activities=[
                            *chores,
                            Webhooks(settings).deliver,
                            *(s for r in ROLES for s in steps_of[r]),
                        ],
                        no_remote_activities=not taken and not duties.lasting,
                        max_concurrent_activities=UNLIMITED_CALLS,
                        # The tests replay in the sandbox; here it would only cost time for each run.
                        workflow_runner=UnsandboxedWorkflowRunner(),
                        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
                    )
                )
            workers += [
                worker(f"{queue}.{name}", activities=steps_of[name], max_concurrent_activities=slots(role))
                for name, role in taken.items()
            ]

        async with running(workers):
            try:
                yield jobs
            finally:
                jobs.draining.set()


@asynccontextmanager
async def running(workers: list[Worker]) -> AsyncIterator[None]:
    """Run workers side by side, and stop them side by side. If one fails, so does the block."""
    owner = asyncio.current_task()
    assert owner
    tasks = [asyncio.create_task(worker.run()) for worker in workers]

    def failed(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and task.exception() and not owner.cancelling():
            owner.cancel()

    for task in tasks:
        task.add_done_callback(failed)
    try:
        yield
    finally:
        stops = [asyncio.create_task(worker.shutdown()) for worker in workers]
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        for stop in stops:
            stop.cancel()
        if error := next(filter(None, outcomes), None):
            raise Unavailable(f"the worker stopped: {one_line(str(error.__cause__ or error))}") from None


def slots(role: Role) -> int:
    return role.concurrency or min(role.rate_per_minute, RATE_LIMITED_CALLS) or UNLIMITED_CALLS


def default_candidates(settings: Settings) -> int:
    """Two, unless the second would only wait. A generator on another machine is taken to be one GPU."""
    with suppress(BadSettings):
        generator = settings.role("generator")
        # Ten a minute is one for each time that a picture takes.
        return 1 if generator.concurrency == 1 or 0 < generator.rate_per_minute <= 10 else 2
    return 1
