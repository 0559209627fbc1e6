"""Working through a batch: a window of runs at a time, each written out as it ends."""

import asyncio
from collections.abc import Callable

from imageloop.batches.folder import Folder, Outcome, spoiled
from imageloop.batches.rows import Job
from imageloop.client import Client
from imageloop.domain.result import Status
from imageloop.errors import ImageLoopError


async def run_batch(
    client: Client,
    name: str,
    jobs: list[Job],
    folder: Folder,
    parallel: int,
    on_done: Callable[[Outcome, Status], None],
) -> list[Outcome]:
    """The outcomes in the table's order. `on_done` hears of each row as it ends."""
    waiting, outcomes = iter(enumerate(jobs)), dict[int, Outcome]()

    async def work() -> None:
        for index, job in waiting:
            result, outcomes[index] = await _run_row(client, name, job, folder)
            on_done(outcomes[index], result)

    await asyncio.gather(*(work() for _ in range(parallel)))
    return [outcomes[index] for index in range(len(jobs))]


async def _run_row(client: Client, batch: str, job: Job, folder: Folder) -> tuple[Status, Outcome]:
    request, run_id, tries = job.request, job.id, 1
    try:
        # A finished run is never overwritten, so a row that failed gets a new one.
        while (earlier := await client.manifest(run_id)) and _is_missing(client, earlier.result):
            folder.withdraw(job, earlier.result)
            tries += 1
            run_id = f"{job.id}~{tries}"
        await client.submit(request, id=run_id, batch=batch)
        result = await (_until_review(client, run_id) if request.review else client.ending(run_id))
        return result, await folder.keep(job, result)
    except ImageLoopError as error:  # One failed row stops no other.
        result = Status(
            id=run_id, prompt=request.prompt, metadata=request.metadata, state="failed", error=str(error)
        )
        return result, await folder.keep(job, result)


def _is_missing(client: Client, result: Status) -> bool:
    return spoiled(result) or client.is_sandbox_trial(result)


async def _until_review(client: Client, run_id: str) -> Status:
    """A row that waits for a person makes room for the next."""
    async for event in client.events(run_id):
        if await client.awaits_review(run_id, event):
            break
    return await client.status(run_id)
