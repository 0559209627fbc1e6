"""`imageloop batch`."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import click

from imageloop.batches import delivery
from imageloop.batches.folder import Folder
from imageloop.batches.results import CONTACT_SHEET, CSV
from imageloop.batches.rows import BadRows, read_rows
from imageloop.batches.sheet import NoSuchColumn, Reading, read_sheet
from imageloop.batches.tables import TableFile, normalised, read_bounded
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
from imageloop.cli.own_worker import Stopped, await_webhooks, own_worker, stop_status
from imageloop.cli.terminal import progress_bar
from imageloop.client import Client
from imageloop.config.settings import load_settings
from imageloop.domain.batch import plan
from imageloop.domain.batch.plan import SheetRow
from imageloop.domain.batch.record import UNACCEPTED, WORDS, Batch, Row
from imageloop.domain.model import parse
from imageloop.domain.names import file_key, plain_stem
from imageloop.domain.phrases import counted, money
from imageloop.domain.result import Status
from imageloop.domain.text import one_line
from imageloop.errors import BadInput, ImageLoopError
from imageloop.storage.files import check_writable
from imageloop.worker import standalone

LINES_SHOWN = 20
OUTAGE_SECONDS = 60


def _max_cost(_context: click.Context, _option: click.Parameter, text: str | None) -> plan.MaxCost:
    if text is None:
        return None
    return "none" if text.lower() == "none" else float(click.FLOAT(text, _option))


def _columns(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    columns = {normalised(field): header for field, _, header in (pair.partition("=") for pair in pairs)}
    if len(columns) < len(pairs):
        raise click.BadParameter("give each field one column")
    return columns


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="A folder for it all."
)
@click.option(
    "--redo", multiple=True, metavar="ID", help=f"Draw a row again; or {UNACCEPTED}, or all. Repeatable."
)
@click.option("--dry-run", is_flag=True, help="Only say what would be drawn, and the most it could cost.")
@click.option(
    "--max-cost",
    metavar="AMOUNT",
    callback=_max_cost,
    help="Budget for the whole batch. It stays until you give another, or none.",
)
@click.option("--parallel", type=click.IntRange(1, 500), help="Rows at work at once. Default: up to 16.")
@click.option("--prompt", help='Make each row\'s prompt from its columns, as in "{Name} on a white floor".')
@click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="FIELD=COLUMN",
    callback=_columns,
    help="The column that holds a field, as in id=SKU. Repeatable.",
)
@click.option("--sheet", metavar="NAME", help="Of a workbook. Default: the first in sight with the columns.")
@click.option("--encoding", help="Of a text file that isn't Unicode, such as cp1251 or shift_jis.")
@request_flags(without=("max_cost",))
@json_option
@profile_option
@async_command
async def batch(
    file: Path,
    out: Path,
    redo: tuple[str, ...],
    dry_run: bool,
    max_cost: plan.MaxCost,
    parallel: int | None,
    prompt: str | None,
    columns: dict[str, str],
    sheet: str | None,
    encoding: str | None,
    as_json: bool,
    **flags: Any,
) -> int:
    """Draw a picture for each row of a CSV, TSV, JSONL, XLSX or text file.

    Columns are request fields, and flags are their defaults. For a shop's export, give --prompt. The same
    command again keeps what is delivered, draws what has changed, and collects what was picked on the pages.
    """
    reading = parse(Reading, {"prompt": prompt, "columns": columns, "sheet": sheet})
    settings = load_settings()
    if "outage_seconds" not in settings.model_fields_set:  # Nobody sits and waits for a batch.
        settings.outage_seconds = OUTAGE_SECONDS
    async with Client(settings) as client:
        await standalone.use_own_queue(client)
        folder = Folder(client, out, say)
        if out.is_dir() and (earlier := await asyncio.to_thread(folder.read)):
            client.folder_pictures = {uri for row in earlier.every_row for uri in row.request.pictures}
        jobs, setup = await _read(client, file, out, encoding, reading, given(flags)), await client.setup()
        plan.check_budget(max_cost, setup)
        check_writable(out)
        options = delivery.Options(redo, parallel, max_cost)
        async with nullcontext() if dry_run else folder.locked():
            work = await delivery.planned(client, folder, file.name, jobs, setup, options)
            planned = work.change(work.before)
            estimate = plan.estimate(planned, setup)
            _say_some(planned.notes)
            say(str(estimate))
            if dry_run:
                _print_plan(estimate, plan.removed(work.before, planned), as_json, with_prompts=bool(prompt))
                return ACCEPTED
            return await _deliver(client, work, Printer(client, planned, out, as_json))


async def _read(
    client: Client, file: Path, out: Path, encoding: str | None, reading: Reading, flags: dict[str, Any]
) -> list[SheetRow]:
    table_file, used = TableFile(file.name, read_bounded(file), encoding), list[Path]()
    try:
        sheet = read_sheet(table_file, reading)
    except NoSuchColumn as error:
        if reading.prompt:
            raise
        hint = 'Name those that make the prompt, as in --prompt "{COLUMN} on white"'
        raise BadInput(f"{error}. {hint}") from None
    if sheet.table.encoding and not encoding:
        sheet.notes[0] += " --encoding names another."
    if table_file.sheets[1:] and not reading.sheet:
        sheet.notes[0] += " --sheet names another."

    async def beside_the_table(name: str) -> str:
        if "://" in name:
            raise BadInput("a URL is not fetched; save the picture beside the table, and give its name")
        used.append(file.parent / name.replace("\\", "/"))
        return (await client.upload(used[-1])).uri

    try:
        jobs = await read_rows(client, sheet, await client.with_uploads(flags), beside_the_table)
    except BadRows as error:
        _say_some([f"Note: {note}" for note in sheet.notes])
        _say_some([f"{file.name}: {problem}" for problem in error.problems] if error.problems[1:] else [])
        raise
    _say_some([f"Note: {note}" for note in sheet.notes])
    names = {name for job in jobs for name in (file_key(job.id), plain_stem(job.id).casefold())}
    for picture in used:
        if picture.stem.casefold() in names and picture.resolve().parent == out.resolve():
            raise BadInput(f"--out: a row's result would take the place of {picture}; choose another folder")
    return jobs


def _say_some(lines: list[str]) -> None:
    for line in lines[:LINES_SHOWN]:
        say(line)
    if lines[LINES_SHOWN:]:
        say(f"And {len(lines) - LINES_SHOWN:,} more.")


def _print_plan(estimate: plan.Estimate, removed: list[str], as_json: bool, *, with_prompts: bool) -> None:
    if as_json:
        print_json(vars(estimate) | {"draw": [row.id for row in estimate.draw], "remove": removed})
        return
    for row in estimate.draw:
        prompt = f": {one_line(row.request.prompt, 200)}" if with_prompts else ""
        click.echo(f"row {row.number}: {row.id}{prompt}")


async def _deliver(client: Client, work: delivery.Delivery, printer: "Printer") -> int:
    try:
        batch = await work.begin()
        hooked = {row.id for row in batch.rows if row.order and row.request.callback_url}
        if batch.at_work or batch.open_rows:
            async with own_worker(client), standalone.winding_up(client, work.before) as left_queues:
                with progress_bar(len(printer.to_come)) as printer.advance:
                    await work.draw(printer, left_queues)
                rows = (await client.batch(batch.id)).rows
                await await_webhooks(
                    client, [row.shown.run for row in rows if row.id in hooked and row.shown]
                )
    except (asyncio.CancelledError, Stopped) as stop:
        await work.stop()
        say("Paused. The same command again goes on from here.")
        return stop_status(stop)
    return await printer.summary(await work.finish())


class Printer:
    def __init__(self, client: Client, batch: Batch, out: Path, as_json: bool) -> None:
        self.client, self.out, self.as_json = client, out, as_json
        self.to_come = {row.id for row in batch.rows if row.order and row.standing != "failed"}
        self.total, self.printed, self.said = len(batch.rows), 0, {""}
        self.advance: Callable[[], None] = lambda: None

    @property
    def done(self) -> int:
        return self.total - len(self.to_come)

    def changed(self, batch: Batch) -> None:
        for row in batch.rows:
            if row.id in self.to_come and row.standing not in ("held", "waiting", "drawing"):
                self.to_come.remove(row.id)
                self.advance()
                problem = self._once(row.problem if row.standing == "failed" else "")
                if problem or not sys.stderr.isatty():
                    how = f"{row.words}: {problem}" if problem else row.words
                    say(f"{self.done}/{self.total} row {row.number} ({row.id}): {how}")

    async def summary(self, batch: Batch) -> int:
        """Say how it went, and return the exit status."""
        await self.delivered(batch)
        counts = batch.counts
        spent = f" It has cost {money(batch.cost)} so far." if batch.cost else ""
        held = [row for row in batch.rows if row.standing == "held"]
        if held:
            say(f"{batch.stopped or held[0].problem} {self._once(batch.cause)}")
        words = dict(WORDS)
        if any(row.runs for row in held):
            words["held"] = "unfinished"
        say(f"{batch.summary_in(words)}. The pictures are in {self.out}.{spent}")
        if "review" in counts:
            say(f"Review them at {await self.client.gateway_url()}/batches/{batch.id} (`imageloop serve`).")
            say("Then run this again to collect the pictures.")
        say(f"To look through them all, open {self.out / CONTACT_SHEET}")
        if not self.as_json:
            click.echo(self.out / CSV)
        if owed := sum(row.can_start for row in batch.rows):
            say(f"{counted(owed, 'row')} to go. The same command again pays only for what they still lack.")
        if spent_rows := counts.get("failed", 0) + counts.get("held", 0) - owed:
            say(f"{counted(spent_rows, 'row')} failed with a budget used up. `--redo ID` gives it anew.")
        if owed or spent_rows:
            return FAILED
        return ACCEPTED if counts.keys() == {"accepted"} else NOT_ACCEPTED

    def _once(self, problem: str) -> str:
        if problem in self.said:
            return ""
        self.said.add(problem)
        return problem

    async def delivered(self, batch: Batch) -> None:
        """In the file's order, so a row waits for those above it."""
        for row in batch.rows[self.printed :] if self.as_json else []:
            if row.standing in ("waiting", "drawing"):
                return
            file = str(self.out / row.file) if row.file else None
            result = (await self._result(row)).model_dump(mode="json")
            print_json(result | {"row": row.number, "row_id": row.id, "file": file})
            self.printed += 1

    async def _result(self, row: Row) -> Status:
        shown, ours = row.shown, dict[str, Any](metadata=row.request.metadata)
        if not shown:
            return Status(id=row.id, prompt=row.request.prompt, state="failed", error="not started", **ours)
        ours |= shown.model_dump(include={"state", "accepted", "stop_reason"})
        with suppress(ImageLoopError):
            if row.has_run(status := await self.client.status(shown.run)):
                return status.updated(**ours, best=status.candidate(shown.place))
        return Status(
            id=shown.run, prompt=row.request.prompt, error=None if row.file else row.problem, **ours
        )
