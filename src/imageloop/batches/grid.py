"""A row as the grid shows it: with every picture of every run that it has had."""

from contextlib import suppress
from dataclasses import dataclass

from imageloop.batches.collect import for_each, stored_report
from imageloop.client import Client
from imageloop.domain.batch.record import Row
from imageloop.domain.phrases import standing
from imageloop.domain.result import Candidate, Status
from imageloop.domain.text import digest
from imageloop.errors import ImageLoopError


@dataclass(frozen=True)
class Choice:
    run: str
    place: str
    picture: Candidate
    chosen: bool


@dataclass(frozen=True)
class GridRow:
    row: Row
    choices: list[Choice]
    live: Status | None  # Its open run
    stored: set[str]  # Its runs that can still be read

    @property
    def words(self) -> str:
        """An open run knows better than the record, which hears only of its review and its end."""
        return standing(self.live) if self.live and self.live.state == "running" else self.row.words

    @property
    def run_id(self) -> str:
        """The run to link to. After `prune`, its id may be another's."""
        shown = self.row.shown
        return self.row.open_run or (shown.run if shown and shown.run in self.stored else "")

    @property
    def takes_answers(self) -> bool:
        if live := self.live:
            return live.awaits_review
        return self.row.standing not in ("drawing", "waiting")

    @property
    def version(self) -> str:
        return digest(f"{self.row.model_dump_json()} {len(self.choices)} {self.words}")[:12]


async def lines(client: Client, rows: list[Row]) -> list[GridRow]:
    return await for_each(rows, lambda row: _line(client, row))


async def _line(client: Client, row: Row) -> GridRow:
    runs = [report.status for run_id in row.runs if (report := await stored_report(client, run_id))]
    live = None
    with suppress(ImageLoopError):
        if row.open_run:
            runs.append(live := await client.status(row.open_run))
    # A rerun has its source's pictures too. The latest run that has one stands for it.
    choices, shown = dict[tuple[str, int], Choice](), row.shown
    is_changing = live and live.answer and live.answer.action == "change"
    best = live.best if live and live.review == "waiting" and not is_changing else shown
    chosen = (best.image, best.seed) if best else None
    for status in filter(row.has_run, runs):
        for each in status.candidates:
            choices[each.image.uri, each.seed] = Choice(
                status.id, each.place, each, (each.image, each.seed) == chosen
            )
    return GridRow(row, list(choices.values()), live, {run.id for run in runs if row.has_run(run)})
