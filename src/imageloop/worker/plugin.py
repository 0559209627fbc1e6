"""The one place where the workflows and activities are wired into a Temporal worker."""

import asyncio
import dataclasses
import time
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client as Temporal
from temporalio.plugin import SimplePlugin
from temporalio.worker import Worker, WorkerConfig, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from imageloop.activities.definitions import activities, format_1_activities
from imageloop.activities.paid.in_flight import StepsInFlight
from imageloop.activities.resources import Resources
from imageloop.client import Client
from imageloop.client.deployment import InWorker
from imageloop.config.roles import ROLES, Role
from imageloop.config.settings import Settings, load_settings
from imageloop.domain.messages import Plan, Tries
from imageloop.domain.names import TASK_QUEUE
from imageloop.domain.setup import HELPERS, RoleName, Setup, is_named
from imageloop.nexus import ImageLoopHandler
from imageloop.providers.capabilities import SLOW_RATE, describe, known_roles
from imageloop.providers.factory import Services, open_services
from imageloop.providers.functions import CriticFunction, Function, GeneratorFunction
from imageloop.storage import open_store, setups
from imageloop.storage.runs import Archive, cluster_name
from imageloop.workflows.batch import ImageBatch
from imageloop.workflows.definitions import ImageLoop, PicturePiece, RecordFile, Webhook
from imageloop.workflows.versioned import VERSIONED

WORKFLOWS = [ImageLoop, ImageBatch, Webhook, PicturePiece, RecordFile]
# Ours keep no state, and a copy for each run costs time and memory. A second Pillow would break the first.
PASSED_THROUGH = ("imageloop.workflows", "imageloop.domain", "imageloop.errors", "PIL")
SHARED_WITH_ROLE_WORKERS = (
    "interceptors",
    "identity",
    "build_id",
    "max_heartbeat_throttle_interval",
    "graceful_shutdown_timeout",
)
UNLIMITED_CALLS = 200
RATE_LIMITED_CALLS = 64
STARTING_SECONDS = 30
LONE_OUTAGE_SECONDS = 2.5  # Someone is watching a lone command: say soon that a service is down.

# The SDK's remark on a step that ended just as it was cancelled, which is routine when candidates race.
warnings.filterwarnings("ignore", "Cannot find activity to cancel")


@dataclasses.dataclass(frozen=True)
class Duties:
    """What one of imageloop's own workers takes on."""

    queues: Sequence[str] = ()
    roles: Sequence[RoleName] = ROLES
    loop: bool = True  # Whether it runs the workflows too
    is_service: bool = False  # Then it outlives its runs, and so waits out an outage


class ImageLoopPlugin(SimplePlugin):
    """Give it to a Temporal client, worker or replayer, and each such worker runs the loop on its own queue.

    `generator` and `critic` are your own async functions, in place of the ones that the settings name.
    """

    def __init__(
        self,
        *,
        generator: GeneratorFunction | None = None,
        critic: CriticFunction | None = None,
        settings: Settings | None = None,
    ) -> None:
        super().__init__("imageloop", workflows=WORKFLOWS, workflow_runner=_passing_ours_through)
        own: dict[RoleName, Function | None] = {"generator": generator, "critic": critic}
        self.functions = {name: function for name, function in own.items() if function}
        self.settings = (settings or load_settings()).with_functions(self.functions)
        self.duties, self.embedded = Duties(is_service=True), False
        self.archive = Archive(open_store(self.settings))
        self.steps = StepsInFlight(self.archive.store)
        self._resources: dict[str, Resources] = {}
        self._role_queues: set[str] = set()
        self._services, self._users = Services(), 0
        self._stack, self._opening = AsyncExitStack(), asyncio.Lock()

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        queue = config["task_queue"]
        if queue in self._role_queues:  # Made below, on a client that has this plugin.
            return config
        for name in self.settings.with_helpers(self.duties.roles):
            self.settings.role(name)  # Wrong settings are reported here, not when the worker runs.
        config["activities"] = [*config.get("activities", []), *self._activities(queue)]
        config["nexus_service_handlers"] = [*config.get("nexus_service_handlers", []), ImageLoopHandler()]
        config, deployment = super().configure_worker(config), config.get("deployment_config")
        if deployment and deployment.use_worker_versioning and not deployment.default_versioning_behavior:
            config["workflows"] = [VERSIONED.get(each, each) for each in config["workflows"]]
        return config

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        if worker.task_queue in self._role_queues:
            return await next(worker)
        async with self.role_workers(worker.config(active_config=True)) as others:
            await run_together([worker, *others], [next(worker), *(other.run() for other in others)])

    @asynccontextmanager
    async def role_workers(self, main: WorkerConfig) -> AsyncIterator[list[Worker]]:
        """Get ready for a worker's runs, and give a worker for each role: Temporal limits only by queue."""
        client, queue, settings = main["client"], main["task_queue"], self.settings
        store_id = await asyncio.to_thread(self.archive.identity)
        if not self.embedded:
            name = cluster_name(client.service_client.config.target_host, client.namespace)
            await asyncio.to_thread(self.archive.note_cluster, name)
        async with self._shared_services() as services:
            taken = [
                service.role for service in services.by_role().values() if service is not services.locator
            ]
            setup = await asyncio.to_thread(describe, settings)
            speaks_for = [f"{queue}.{role}" for role in self.duties.roles]
            if self.duties.loop and (self.duties.roles or self.duties.is_service):
                speaks_for.insert(0, queue)
            for name in speaks_for:
                await asyncio.to_thread(setups.publish, self.archive.store, name, setup)
            await self._publish_names(
                client, queue, [role.name for role in taken if is_named(role.name)], setup
            )
            patient = self.duties.is_service or "outage_seconds" in settings.model_fields_set
            own = Client(settings, temporal=client, task_queue=queue)
            own.deployment = InWorker(settings, client)
            self._resources[queue] = Resources(
                settings,
                self.archive,
                services,
                self.steps,
                self._plan(queue, taken, store_id),
                setup,
                settings.outage_seconds if patient else LONE_OUTAGE_SECONDS,
                own,
            )
            self._role_queues |= {f"{queue}.{role.name}" for role in taken}
            shared: Any = {name: value for name, value in main.items() if name in SHARED_WITH_ROLE_WORKERS}
            yield [
                Worker(
                    client,
                    task_queue=f"{queue}.{role.name}",
                    activities=self._activities(queue),
                    max_concurrent_activities=_slots(role),
                    max_task_queue_activities_per_second=None if self.embedded else _rate(role, taken),
                    max_activities_per_second=_pace(role) if self.embedded else None,
                    **shared,
                )
                for role in taken
            ]

    async def _publish_names(self, client: Temporal, queue: str, names: list[str], setup: Setup) -> None:
        """And withdraw those that no worker has any more. One that has just come may not be polling yet."""
        store = self.archive.store
        for name in names:
            await asyncio.to_thread(setups.publish_name, store, queue, name, setup)
        if "generator" in self.duties.roles:
            for name in await asyncio.to_thread(
                setups.names_before, store, queue, time.time() - STARTING_SECONDS
            ):
                asked = DescribeTaskQueueRequest(
                    namespace=client.namespace,
                    task_queue=TaskQueue(name=f"{queue}.{name}"),
                    task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
                )
                if not (await client.workflow_service.describe_task_queue(asked)).pollers:
                    await asyncio.to_thread(setups.withdraw_name, store, queue, name)

    @asynccontextmanager
    async def _shared_services(self) -> AsyncIterator[Services]:
        """The first of this plugin's workers opens them, and the last closes them."""
        async with self._opening:
            if not self._users:
                self._services = await self._stack.enter_async_context(
                    open_services(
                        self.settings,
                        self.duties.roles,
                        on_cluster=not self.embedded,
                        functions=self.functions,
                    )
                )
                await self._stack.enter_async_context(self.steps.open(self.settings.grace_seconds))
            self._users += 1
        try:
            yield self._services
        finally:
            async with self._opening:
                self._users -= 1
                if not self._users:
                    await self._stack.aclose()

    def _activities(self, queue: str) -> list[Callable[..., Any]]:
        def resources() -> Resources:
            return self._resources[queue]

        ours = bool(self.duties.queues) or queue == TASK_QUEUE
        return activities(resources) + (format_1_activities(resources) if ours else [])

    def _plan(self, queue: str, taken: list[Role], store_id: str) -> Plan:
        known = known_roles(self.settings)
        here = {role.name for role in taken if not role.limited}
        attributes = self.settings.search_attributes
        return Plan(
            # On a queue of its own, a limited role's calls wait in order of priority, for any machine.
            queues={name: f"{queue}.{name}" for name in (*ROLES, *HELPERS, *known) if name not in here},
            tries={name: Tries(timeout=role.timeout, attempts=role.attempts) for name, role in known.items()},
            store_id=store_id,
            public_url=self.settings.public_url,
            search_attributes=self.embedded if attributes is None else attributes,
        )


async def run_together(workers: list[Worker], runs: Sequence[Awaitable[None]]) -> None:
    """Until one worker stops or fails; then the others stop too."""
    tasks = [asyncio.ensure_future(run) for run in runs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        stops = [asyncio.create_task(worker.shutdown()) for worker in workers]
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        for stop in stops:
            stop.cancel()
    if error := next(filter(None, outcomes), None):
        raise error


def _passing_ours_through(runner: WorkflowRunner | None) -> WorkflowRunner:
    runner = runner or SandboxedWorkflowRunner()
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    return dataclasses.replace(
        runner, restrictions=runner.restrictions.with_passthrough_modules(*PASSED_THROUGH)
    )


def _slots(role: Role) -> int:
    return role.concurrency or min(role.rate_per_minute, RATE_LIMITED_CALLS) or UNLIMITED_CALLS


def _pace(role: Role) -> float | None:
    """Calls that are taken early would wait in this process, in no fair order. A slow role has few slots."""
    return role.rate_per_minute / 60 if role.rate_per_minute > SLOW_RATE else None


def _rate(role: Role, taken: list[Role]) -> float | None:
    """Calls a second. Roles that share a limit share it evenly."""
    return role.rate_per_minute / 60 / sum(other.quota == role.quota for other in taken) or None
