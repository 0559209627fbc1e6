"""The batch of a folder that has no record: one that version 0.1 made, or whose hidden files were lost."""

import asyncio
import csv
import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from imageloop import pictures
from imageloop.batches import results, run_ids
from imageloop.batches.collect import for_each, report_of, stored_report
from imageloop.batches.folder import Folder, hash_of
from imageloop.client import Client
from imageloop.domain.batch.outcomes import RunReport, after
from imageloop.domain.batch.plan import SheetRow
from imageloop.domain.batch.record import UNACCEPTED, Batch, Outcome, OwedRun, Row
from imageloop.domain.names import file_stem, plain_stem
from imageloop.domain.result import Candidate
from imageloop.errors import BadInput, NotFound

ResultCells = dict[str, str]  # Of results.csv
FIRST_COLUMNS = "row,id,prompt,state,accepted,score,stop_reason,rounds,file,problem"


async def taken_over(client: Client, folder: Folder, batch: Batch, jobs: Sequence[SheetRow]) -> Batch:
    """The batch with the rows that the folder shows it to have had. Their files go into its ledger."""
    lines, by_id = _lines(folder), {job.id: job for job in jobs}
    # A command that was killed wrote pictures, but no table.
    stems = {file.stem for place in (".", UNACCEPTED) for file in (folder.path / place).glob("*.*")}
    in_table = {results.inert(row_id): row_id for row_id in by_id}
    lines = {in_table.get(cell, cell): line for cell, line in lines.items()}
    others = set(map(file_stem, [*lines, *by_id]))

    def stem_of(row_id: str) -> str:
        """Before format 3, no file had its plain name."""
        plain = plain_stem(row_id)
        return plain if file_stem(row_id) not in stems and plain not in others else file_stem(row_id)

    ids = dict.fromkeys([*lines, *(row_id for row_id in by_id if stem_of(row_id) in stems)])

    async def row_for(row_id: str) -> Row | None:
        line, stem = lines.get(row_id), stem_of(row_id)
        row = await _from_the_store(client, folder, row_id, stem, line)
        if not row and line and row_id in by_id:
            row = _from_its_file(folder, by_id[row_id], stem, line)
        return row and row.updated(stem="" if stem == file_stem(row_id) else stem)

    rows = [row for row in await for_each(ids, row_for) if row]
    for row in rows:
        if row.outcome and row.outcome.image:
            folder.ledger.files[row.file] = [row.outcome.image.sha256]
    if lines:  # Nobody writes in a contact sheet. Someone may have in the table, so that is set aside.
        folder.ledger.files[results.CONTACT_SHEET] = ["", hash_of(folder.path / results.CONTACT_SHEET)]
    began = [started for row in rows for started in row.runs.values() if started]
    return batch.updated(rows=rows, created_at=min([*began, batch.created_at]))


def _lines(folder: Folder) -> dict[str, ResultCells]:
    with suppress(OSError, UnicodeError, csv.Error):
        text = (folder.path / results.CSV).read_text("utf-8-sig")
        if text.replace('"', "").startswith(FIRST_COLUMNS):
            return {line["id"]: line for line in csv.DictReader(io.StringIO(text), restval="") if line["id"]}
    return {}


async def _from_the_store(
    client: Client, folder: Folder, row_id: str, stem: str, line: ResultCells | None
) -> Row | None:
    chain = await asyncio.to_thread(run_ids.taken, client.archive, row_id)
    named = [line["run"]] if line and line.get("run") else []
    reports = [each for run_id in [*named, *reversed(chain)] if (each := await stored_report(client, run_id))]
    for report in reports:
        if (picture := _in_the_folder(folder, stem, report)) and report.request:
            row = after(Row(number=0, id=row_id, request=report.starts[0].request), report)
            if picture == report.status.best:
                return row
            return row.updated(outcome=report.outcome(picture), order=None)
    if not line:
        return None
    if line["state"] == "running" and client.deployment.may_have_runs():  # It was left for review.
        open_run = next(run_id for run_id in run_ids.run_ids(row_id) if run_id not in chain)
        with suppress(NotFound):
            reports.insert(0, await report_of(client, open_run))
    for report in reports:  # Its file was retouched or deleted, or is still to come.
        if report.request and results.inert(report.request.prompt) == line["prompt"]:
            row = Row(
                number=0, id=row_id, request=report.starts[0].request, order=OwedRun(request=report.request)
            )
            return after(row, report)
    return None


def _in_the_folder(folder: Folder, stem: str, report: RunReport) -> Candidate | None:
    def is_there(picture: Candidate, place: str) -> bool:
        name = stem + PurePosixPath(picture.image.uri).suffix
        return hash_of(folder.path / place / name) == picture.image.sha256

    if (best := report.status.best) and is_there(best, "." if report.status.accepted else UNACCEPTED):
        return best
    picked = (each for each in report.status.candidates if is_there(each, "."))
    return next(picked, None)


def _from_its_file(folder: Folder, job: SheetRow, stem: str, line: ResultCells) -> Row | None:
    """Its run was pruned, so the prompt is all there is to compare."""
    if line["prompt"] != results.inert(job.request.prompt) or line["stop_reason"].endswith("failed"):
        return None
    accepted = line["accepted"].lower() == "true"
    for file in (folder.path / ("." if accepted else UNACCEPTED)).glob(f"{stem}.*"):
        with suppress(OSError, BadInput, ValueError):
            known = {name: line[name] or None for name in ("stop_reason", "score", "rounds")}
            outcome = Outcome.model_validate(
                known | {"run": line.get("run") or job.id, "state": "completed", "accepted": accepted}
            ).updated(image=pictures.describe(file.read_bytes()), problem=line["problem"])
            row = Row(
                number=0, id=job.id, request=job.request, stem=stem, runs={outcome.run: None}, outcome=outcome
            )
            if row.file == line["file"]:
                return row
    return None
