"""Runs as Temporal has them. `imageloop.client` joins this with what the store has."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import (
    DeleteWorkflowExecutionRequest,
    DescribeNamespaceRequest,
    SignalWorkflowExecutionRequest,
)
from temporalio.client import WorkflowExecutionDescription, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.converter import DataConverter
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from imageloop.client import pending
from imageloop.client.deployment import Cluster, Embedded, Temporal
from imageloop.client.history import Reader, converter_for, request_in
from imageloop.domain.batch.record import Heading
from imageloop.domain.events import Event
from imageloop.domain.names import BATCH_WORKFLOW, TASK_TIMEOUT, WAKE, WORKFLOW
from imageloop.domain.request import Request, Review
from imageloop.domain.result import Status, Vitals
from imageloop.domain.reviews import check_box, check_review
from imageloop.domain.text import markdown_text, one_line
from imageloop.errors import Conflict, NotFound, Unavailable

RUNS = f"WorkflowType = '{WORKFLOW}'"
OPEN = "ExecutionStatus = 'Running'"
MOST_LISTED = 10_000
BROKEN_OFF = (
    WorkflowExecutionStatus.FAILED,
    WorkflowExecutionStatus.TERMINATED,
    WorkflowExecutionStatus.TIMED_OUT,
)


class TemporalRuns:
    """The client may be a user's, with any converter. So only plain JSON values are sent."""

    def __init__(self, temporal: Temporal, deployment: Cluster | Embedded) -> None:
        self.temporal, self.client, self.deployment = temporal, temporal.client, deployment

    async def start(self, run_id: str, request: Request, queue: str) -> None:
        """Start a run, or attach to the one with this id. Only a run that broke off is started again."""
        start = partial(
            self.client.start_workflow,
            WORKFLOW,
            request.model_dump(mode="json", exclude_defaults=True),
            id=run_id,
            task_queue=queue,
            task_timeout=TASK_TIMEOUT,
            request_eager_start=True,  # A worker in this process gets the first task in the reply.
            static_summary=markdown_text(request.prompt, 80),
        )
        handle = self.client.get_workflow_handle(run_id)
        with self.reported(run_id):
            with suppress(WorkflowAlreadyStartedError):
                await start(id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE)
                return
            # Temporal's "failed only" would also start a cancelled run again.
            if (earlier := await handle.describe()).status in BROKEN_OFF:
                with suppress(WorkflowAlreadyStartedError):
                    await start(id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY)
                    return
        if await self.request(run_id) != request:
            raise Conflict.other_request(run_id)
        elsewhere = self.temporal.embedded and earlier.task_queue != queue
        if elsewhere and (await self.vitals(run_id)).waiting_for_worker:
            raise Conflict.other_providers(run_id)

    async def read(self, run_id: str) -> Reader:
        return (await self._read_signals(run_id))[0]

    async def request(self, run_id: str) -> Request | None:
        with self.reported(run_id):
            first = await anext(self.client.get_workflow_handle(run_id).fetch_history_events(page_size=1))
        return await request_in(first, self._converter(run_id))

    async def status(self, run_id: str) -> Status:
        return (await self.status_and_request(run_id))[0]

    async def status_and_request(self, run_id: str) -> tuple[Status, Request | None]:
        reader = await self.read(run_id)
        if (status := reader.status()).state == "running":
            status = status.updated(**dict(await self.vitals(run_id)))
        return status, reader.request

    async def vitals(self, run_id: str) -> Vitals:
        with self.reported(run_id):
            description = await self.client.get_workflow_handle(run_id).describe()
            if description.status != WorkflowExecutionStatus.RUNNING:
                return Vitals()
            has_worker = await asyncio.to_thread(self.deployment.has_worker, description.task_queue)
            if has_worker is None:
                has_worker = not await pending.waits_for_worker(self.client, description)
            if not has_worker:
                return Vitals(waiting_for_worker=True)
        return Vitals(activities=await pending.activities(description, self._converter(run_id)))

    async def follow(self, run_id: str) -> AsyncIterator[Event]:
        """Every event from the first to the ending, through restarts of the server."""
        reader, seen = Reader(run_id, self._converter(run_id)), 0
        while True:
            with suppress(Unavailable), self.reported(run_id):
                handle = self.client.get_workflow_handle(run_id)
                async for record in handle.fetch_history_events(wait_new_event=True):
                    if record.event_id > seen:
                        seen = record.event_id
                        for event in await reader.read(record):
                            yield event
                return
            await asyncio.sleep(0.5)

    async def result(self, run_id: str) -> Status:
        while True:
            with suppress(Unavailable), self.reported(run_id):
                try:
                    return Status.model_validate(await self.client.get_workflow_handle(run_id).result())
                except WorkflowFailureError:  # Cancelled or failed. The history has what it made.
                    return (await self.read(run_id)).status()
            await asyncio.sleep(0.5)

    async def cancel(self, run_id: str) -> None:
        with self.reported(run_id):
            handle = self.client.get_workflow_handle(run_id)
            if (description := await handle.describe()).workflow_type != WORKFLOW:
                raise NotFound.run(run_id)
            if description.status == WorkflowExecutionStatus.RUNNING:
                await handle.cancel()

    async def terminate(self, workflow_id: str, why: str) -> None:
        with suppress(NotFound), self.reported(workflow_id):  # Not found, if it has ended
            await self.client.get_workflow_handle(workflow_id).terminate(reason=why)

    async def executions(self, run_id: str) -> dict[str, bool]:
        """Each try at this run that Temporal has, and whether it is open."""
        found = {}
        with suppress(NotFound), self.reported(run_id):
            last = await self.client.get_workflow_handle(run_id).describe()
            if last.workflow_type == WORKFLOW:
                found[last.run_id] = not last.close_time
                quoted = json.dumps(run_id, ensure_ascii=False)
                async for each in self.client.list_workflows(f"{RUNS} AND WorkflowId = {quoted}"):
                    found.setdefault(each.run_id, False)
        return found

    async def review(self, run_id: str, review: Review) -> None:
        """By signal, which needs no worker, after the checks that the workflow will make.

        Answers to one review share a request id, and Temporal keeps the first signal that has it.
        """
        reader, signals = await self._read_signals(run_id)
        if not (run := reader.run()) or reader.unread:
            raise Conflict(f"run {run_id} is not waiting for a review")
        check_review(run, review)
        check_box(run, review)
        sender = f"{self.client.identity} {uuid.uuid4()}"
        reviews = sum(each.type == "review" for each in run.events)
        signal = SignalWorkflowExecutionRequest(
            namespace=self.client.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run_id),
            signal_name="review",
            input=await self._converter(run_id).encode_wrapper([review.model_dump(mode="json")]),
            identity=sender,
            request_id=f"review-{reviews}-after-{len(signals)}-signals",
        )
        with suppress(NotFound), self.reported(run_id):  # Not found: another answer has ended the run.
            await self.client.workflow_service.signal_workflow_execution(signal, retry=True)
        # While a worker has a task in hand, Temporal holds a signal back from the history.
        reader, after = await self._read_signals(run_id)
        while len(after) == len(signals) and reader.status().state == "running":
            await asyncio.sleep(0.1)
            reader, after = await self._read_signals(run_id)
        if after[len(signals) :][:1] != [sender]:
            raise Conflict(f"run {run_id} is not waiting for a review: another answer came first")

    async def _read_signals(self, run_id: str) -> tuple[Reader, list[str]]:
        """The history, and who sent each of its signals."""
        reader, senders = Reader(run_id, self._converter(run_id)), []
        with self.reported(run_id):
            async for record in self.client.get_workflow_handle(run_id).fetch_history_events():
                await reader.read(record)
                if record.HasField("workflow_execution_signaled_event_attributes"):
                    senders.append(record.workflow_execution_signaled_event_attributes.identity)
        return reader, senders

    async def open_runs(self, workflow: str = WORKFLOW) -> dict[str, str]:
        """Each open run's task queue, by id."""
        with self.reported(""):
            found = self.client.list_workflows(f"WorkflowType = '{workflow}' AND {OPEN}")
            return {run.id: run.task_queue async for run in found}

    async def has_open_work(self, queue: str) -> bool:
        with self.reported(""):
            return bool((await self.client.count_workflows(f"TaskQueue = '{queue}' AND {OPEN}")).count)

    async def batch_workflow(self, workflow_id: str) -> WorkflowExecutionDescription | None:
        """Its latest execution, if it has had any."""
        with suppress(NotFound), self.reported(workflow_id):
            found = await self.client.get_workflow_handle(workflow_id).describe()
            if found.workflow_type != BATCH_WORKFLOW:
                raise Conflict(f"id: a run is called {workflow_id} already; choose another id for the batch")
            return found
        return None

    async def is_drawing(self, batch: Heading) -> bool:
        found = await self.batch_workflow(batch.workflow_id)
        return bool(found and not found.close_time)

    async def wake(self, batch: Heading) -> None:
        """Have the batch's workflow look at its record, starting it if need be."""
        found = await self.batch_workflow(batch.workflow_id)
        if found and not found.close_time and found.task_queue != batch.queue:
            await self.terminate(found.id, "the batch goes on with other models")  # Its runs outlive it.
        with self.reported(batch.workflow_id):
            await self.client.start_workflow(
                BATCH_WORKFLOW,
                {"id": batch.id},
                id=batch.workflow_id,
                task_queue=batch.queue,
                task_timeout=TASK_TIMEOUT,
                static_summary=markdown_text(batch.name, 80),
                start_signal=WAKE,
            )

    async def queues_used(self) -> set[str]:
        """The task queues of the newest runs."""
        with self.reported(""):
            return {run.task_queue async for run in self.client.list_workflows(RUNS, limit=MOST_LISTED)}

    async def describe(self, run_id: str) -> WorkflowExecutionDescription:
        with self.reported(run_id):
            return await self.client.get_workflow_handle(run_id).describe()

    async def pollers(self, queue: str) -> int:
        with self.reported(""):
            return await pending.pollers(self.client, queue)

    async def await_child(self, run_id: str, child_id: Callable[[str], str]) -> None:
        """Wait for the workflow that is named after this run's execution, if there is one."""
        with suppress(WorkflowFailureError, RPCError):
            execution = (await self.client.get_workflow_handle(run_id).describe()).run_id
            await self.client.get_workflow_handle(child_id(execution)).result()

    async def ping(self) -> None:
        """The call names the namespace: Temporal Cloud refuses an API key's calls that don't."""
        request = DescribeNamespaceRequest(namespace=self.client.namespace)
        with self.reported(""):
            await self.client.workflow_service.describe_namespace(request, timeout=timedelta(seconds=3))

    async def forget(self, run_id: str, execution: str = "") -> None:
        """With `execution`, that try alone: the id may have been started again."""
        named = WorkflowExecution(workflow_id=run_id, run_id=execution)
        with suppress(NotFound), self.reported(run_id):
            await self.client.workflow_service.delete_workflow_execution(
                DeleteWorkflowExecutionRequest(namespace=self.client.namespace, workflow_execution=named)
            )

    def _converter(self, run_id: str) -> DataConverter:
        return converter_for(run_id, self.client.namespace, self.client.data_converter)

    @contextmanager
    def reported(self, run_id: str) -> Iterator[None]:
        try:
            yield
        except RPCError as error:
            about_namespace = "namespace" in error.message.lower()[:10]
            is_unknown = error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT)
            if is_unknown and not about_namespace:
                raise NotFound.run(run_id) from None
            raise Unavailable(
                f"Temporal at {self.temporal.address} failed: {one_line(error.message, 150)}"
            ) from None
