"""`imageloop batch`."""

import asyncio
import sys
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from imageloop.batches.folder import Folder, Outcome
from imageloop.batches.rows import BadRows, Job, jobs_in, read_rows
from imageloop.batches.runner import run_batch
from imageloop.cli.common import (
    ACCEPTED,
    FAILED,
    NOT_ACCEPTED,
    async_command,
    json_option,
    print_json,
    profile_option,
    say,
)
from imageloop.cli.flags import given, request_flags
from imageloop.cli.own_worker import (
    Stopped,
    await_webhooks,
    own_worker,
    stop_status,
)
from imageloop.cli.progress_bar import progress_bar
from imageloop.client import Client
from imageloop.domain.phrases import counted, standing
from imageloop.domain.result import Status
from imageloop.storage.files import check_writable

PROBLEMS_SHOWN = 20


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="A folder for it all."
)
@click.option(
    "--parallel", type=click.IntRange(1, 500), default=16, show_default=True, help="Runs at work at once."
)
@click.option("--encoding", help="Of a text file that isn't Unicode, such as cp1251 or shift_jis.")
@request_flags()
@json_option
@profile_option
@async_command
async def batch(
    file: Path, out: Path, parallel: int, encoding: str | None, as_json: bool, **flags: Any
) -> int:
    """Draw a picture for each row of a CSV, TSV, JSONL, XLSX or text file.

    Columns are request fields, and flags are their defaults. Running it again pays only for what is missing.
    """
    async with Client() as client:
        jobs = _read(client, file, encoding, given(flags))
        check_writable(out)
        folder, printer = Folder(client, out), Printer(jobs, out, as_json)
        try:
            async with own_worker(client):
                await client.cluster()
                with progress_bar(len(jobs)) as advance:
                    on_done = partial(printer.row_done, advance)
                    outcomes = await run_batch(client, file.name, jobs, folder, parallel, on_done)
                await await_webhooks(
                    client, [each.tile.run.id for each in outcomes if each.job.request.callback_url]
                )
        except (asyncio.CancelledError, Stopped) as stop:
            say(
                f"Stopped after {printer.done} of {len(jobs)} rows. The same command again goes on from here."
            )
            return stop_status(stop)
    return printer.summary(outcomes, folder.finish(file.name, outcomes))


def _read(client: Client, file: Path, encoding: str | None, defaults: dict[str, Any]) -> list[Job]:
    table = read_rows(file, encoding)
    if table.encoding and not encoding:
        say(f"Note: {file.name} is not Unicode, and was read as {table.encoding}. --encoding names another.")
    try:
        return jobs_in(table, file.name, defaults, client.deployment.worker_settings)
    except BadRows as error:
        for problem in error.problems[:PROBLEMS_SHOWN]:
            say(problem)
        raise


class Printer:
    def __init__(self, jobs: list[Job], out: Path, as_json: bool) -> None:
        self.total, self.done, self.out, self.as_json = len(jobs), 0, out, as_json
        self.unprinted = deque(job.row for job in jobs)
        self.early: dict[int, dict[str, Any]] = {}  # JSON keeps the file's order, so these wait.

    def row_done(self, advance: Callable[[], None], outcome: Outcome, result: Status) -> None:
        advance()
        self.done += 1
        row, tile = outcome.job.row, outcome.tile
        if outcome.spoiled or not sys.stderr.isatty():
            problem = f": {tile.problem}" if outcome.spoiled else ""
            say(f"{self.done}/{self.total} row {row}: {standing(tile.run)}{problem}")
        if self.as_json:
            file = str(self.out / tile.file) if tile.file else None
            self.early[row] = result.model_dump(mode="json") | {"file": file}
            while self.unprinted and self.unprinted[0] in self.early:
                print_json(self.early.pop(self.unprinted.popleft()))

    def summary(self, outcomes: list[Outcome], table: Path) -> int:
        """Say how it went, and return the exit status."""
        runs = [outcome.tile.run for outcome in outcomes]
        counts = Counter(standing(run).partition(":")[0].lower() for run in runs).most_common()
        say(", ".join(f"{count} {what}" for what, count in counts) + f". The pictures are in {self.out}.")
        if any(run.review == "waiting" for run in runs):
            say("Review them on the pages of `imageloop serve`; then run this again to collect the pictures.")
        if not self.as_json:
            click.echo(table)
        if failed := sum(outcome.spoiled for outcome in outcomes):
            say(f"{counted(failed, 'row')} failed. The same command again retries only those.")
            return FAILED
        return ACCEPTED if all(run.accepted for run in runs) else NOT_ACCEPTED
