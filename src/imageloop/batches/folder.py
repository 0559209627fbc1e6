"""A batch's folder: the pictures, a table of results and a contact sheet."""

import csv
import hashlib
import io
import re
from dataclasses import dataclass
from pathlib import Path

from imageloop.batches.rows import Job
from imageloop.client import Client
from imageloop.domain.listing import Summary
from imageloop.domain.result import Image, Status
from imageloop.domain.text import one_line
from imageloop.storage.files import write_file
from imageloop.storage.names import file_name
from imageloop.views.reports import SHEET_SIDE, Tile, contact_sheet, embedded

UNACCEPTED = "not-accepted"
COLUMNS = [
    "row",
    "id",
    "prompt",
    "state",
    "accepted",
    "score",
    "stop_reason",
    "rounds",
    "file",
    "problem",
    "warnings",
]


@dataclass(frozen=True)
class Outcome:
    job: Job
    tile: Tile
    warnings: str
    spoiled: bool


def spoiled(result: Status) -> bool:
    """It ended with no picture, or because a service failed."""
    cut_short = result.stop_reason in ("generator_failed", "critic_failed")
    return result.state != "running" and (cut_short or not result.best)


class Folder:
    def __init__(self, client: Client, path: Path) -> None:
        self.client, self.path = client, path

    async def keep(self, job: Job, result: Status) -> Outcome:
        file = thumbnail = problem = ""
        if best := result.best:
            thumbnail = await embedded(self.client, best.image, SHEET_SIDE)
            problem = "" if result.accepted else best.feedback
            if result.state != "running":
                file = _place(job, result, best.image)
                await self.client.save(result, self.path / file)
        if spoiled(result):
            problem = result.error or " ".join(result.warnings[-2:]) or "no picture was drawn"
        tile = Tile(Summary.of(result), thumbnail, file, problem)
        return Outcome(job, tile, " ".join(result.warnings), spoiled(result))

    def withdraw(self, job: Job, result: Status) -> None:
        """Remove the copy of an earlier try's picture, unless someone has changed it."""
        if result.best:
            copy = self.path / _place(job, result, result.best.image)
            if copy.exists() and hashlib.sha256(copy.read_bytes()).hexdigest() == result.best.image.sha256:
                copy.unlink()

    def finish(self, title: str, outcomes: list[Outcome]) -> Path:
        keys = list(dict.fromkeys(key for outcome in outcomes for key in outcome.job.request.metadata))
        text = io.StringIO()
        table = csv.writer(text, quoting=csv.QUOTE_ALL)
        table.writerow(
            map(inert, [*COLUMNS, *(f"metadata.{key}" if key.lower() in COLUMNS else key for key in keys)])
        )
        for outcome in outcomes:
            job, tile, run = outcome.job, outcome.tile, outcome.tile.run
            score = None if run.score is None else round(run.score, 3)
            cells = [job.row, job.id, job.request.prompt, run.state, str(run.accepted).lower(), score]
            cells += [run.stop_reason, run.rounds, tile.file, tile.problem, outcome.warnings]
            table.writerow(map(inert, [*cells, *map(job.request.metadata.get, keys)]))
        # The mark in front is how Excel knows UTF-8.
        write_file(self.path / "results.csv", text.getvalue().encode("utf-8-sig"))
        sheet = contact_sheet(title, [outcome.tile for outcome in outcomes])
        write_file(self.path / "contact-sheet.html", sheet.encode(errors="replace"))
        return self.path / "results.csv"


def _place(job: Job, result: Status, image: Image) -> str:
    return ("" if result.accepted else f"{UNACCEPTED}/") + file_name(job.id, image)


def inert(cell: object) -> str:
    """Text that no spreadsheet takes for a formula, even one that splits the line at semicolons."""
    return re.sub(
        r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", one_line("" if cell is None else str(cell), 5000)
    )
