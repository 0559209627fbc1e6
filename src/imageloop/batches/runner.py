"""Working through a batch: a window of runs at a time, each written out as it ends."""

import asyncio
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from imageloop.batches.folder import Folder, Outcome, spoiled
from imageloop.batches.rows import Job
from imageloop.cli.delivery import check_writable, print_json
from imageloop.cli.hosting import Stopped, await_webhooks, own_worker
from imageloop.cli.matching import is_stale_toy
from imageloop.cli.progress import awaits_review
from imageloop.cli.shell import ACCEPTED, FAILED, INTERRUPTED, NOT_ACCEPTED, TERMINATED, say
from imageloop.client import Client
from imageloop.domain.phrases import counted, standing
from imageloop.domain.result import Status
from imageloop.errors import ImageLoopError


async def run_batch(
    client: Client, name: str, jobs: list[Job], out: Path, parallel: int, as_json: bool
) -> int:
    check_writable(out)
    folder, waiting = Folder(client, out), iter(enumerate(jobs))
    outcomes: dict[int, Outcome] = {}
    unprinted: dict[int, Status] = {}
    printed = 0

    async def work(advance: Callable[[Outcome], None]) -> None:
        nonlocal printed
        for index, job in waiting:
            result, outcomes[index] = await _do(client, name, job, folder)
            advance(outcomes[index])
            if as_json:
                unprinted[index] = result
            while printed in unprinted:  # In the file's order
                file = outcomes[printed].tile.file
                print_json(
                    unprinted.pop(printed).model_dump(mode="json")
                    | {"file": str(out / file) if file else None}
                )
                printed += 1

    try:
        async with own_worker(client):
            await client.cluster()
            with _progress(len(jobs)) as advance:
                await asyncio.gather(*(work(advance) for _ in range(parallel)))
            await await_webhooks(
                client, [each.tile.run.id for each in outcomes.values() if each.job.request.callback_url]
            )
    except (asyncio.CancelledError, Stopped) as stop:
        say(f"Stopped after {len(outcomes)} of {len(jobs)} rows. The same command again goes on from here.")
        return TERMINATED if isinstance(stop, Stopped) else INTERRUPTED

    ordered = [outcomes[index] for index in range(len(jobs))]
    table = folder.finish(name, ordered)
    runs = [outcome.tile.run for outcome in ordered]
    counts = Counter(standing(run).partition(":")[0].lower() for run in runs)
    say(
        ", ".join(f"{count} {what}" for what, count in counts.most_common()) + f". The pictures are in {out}."
    )
    if any(run.review == "waiting" for run in runs):
        say("Review them on the pages of `imageloop serve`; then this command again collects the pictures.")
    if not as_json:
        print(table)
    if missing := sum(outcome.spoiled for outcome in ordered):
        say(f"{counted(missing, 'row')} came to nothing. The same command again tries those anew.")
        return FAILED
    return ACCEPTED if all(run.accepted for run in runs) else NOT_ACCEPTED


async def _do(client: Client, batch: str, job: Job, folder: Folder) -> tuple[Status, Outcome]:
    request, run_id, tries = job.request, job.id, 1
    try:
        # A finished run is never overwritten, so a row that came to nothing gets a new one.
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
    return spoiled(result) or is_stale_toy(client, result)


async def _until_review(client: Client, run_id: str) -> Status:
    """A row that waits for a person makes room for the next."""
    async for event in client.events(run_id):
        if await awaits_review(client, run_id, event):
            break
    return await client.status(run_id)


@contextmanager
def _progress(total: int) -> Iterator[Callable[[Outcome], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    live = sys.stderr.isatty()
    with Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        disable=not live,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task("", total=total)

        def advance(outcome: Outcome) -> None:
            bar.advance(task)
            run = outcome.tile.run
            if not live or outcome.spoiled:
                problem = f": {outcome.tile.problem}" if outcome.spoiled else ""
                say(f"{bar.tasks[0].completed:.0f}/{total} row {outcome.job.row}: {standing(run)}{problem}")

        yield advance
