"""The work behind `judge`: from arguments or a table to a verdict for each picture, in order."""

import asyncio
import json
import os
import sys
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from imageloop.cli.shell import ACCEPTED, FAILED, NOT_ACCEPTED, say
from imageloop.domain.events import Listed
from imageloop.domain.model import parse
from imageloop.domain.request import Brief, Request
from imageloop.domain.text import one_line
from imageloop.domain.verdicts import Verdict, verdict
from imageloop.errors import BadInput, BadSettings
from imageloop.pictures import MAX_BYTES
from imageloop.prompting.checklist import write_checks
from imageloop.prompting.critic import critique
from imageloop.providers.base import Chat
from imageloop.providers.errors import Refused
from imageloop.providers.factory import open_services
from imageloop.providers.progress import progress
from imageloop.providers.service import Service
from imageloop.roles import RoleName
from imageloop.settings import load_settings
from imageloop.tables import Row, items_in, read_table

AT_ONCE = 4  # For a critic with no limit of its own
UNJUDGED = Verdict(score=None, accepted=False, feedback="", checks=[])


@dataclass(frozen=True)
class Case:
    file: str  # As the user wrote it
    path: Path
    request: Request


@dataclass(frozen=True)
class Outcome:
    file: str
    verdict: Verdict = UNJUDGED
    error: str = ""
    warnings: list[str] = field(default_factory=list)

    @property
    def label(self) -> str:
        return "not judged" if self.error else "accepted" if self.verdict.accepted else "not accepted"


@dataclass(frozen=True)
class Flags:
    must: Sequence[str] = ()
    avoid: Sequence[str] = ()
    strategy: str = "checklist"
    threshold: float | None = None

    def request(self, prompt: object, must: Sequence[object] = (), avoid: Sequence[object] = ()) -> Request:
        lists = {"must": [*must, *self.must], "avoid": [*avoid, *self.avoid]}
        return parse(Request, vars(self) | lists | {"prompt": prompt})


def cases_from_arguments(files: Sequence[str], prompt: str, flags: Flags) -> list[Case]:
    request = flags.request(prompt)
    return [Case(file, Path(file), request) for file in files]


def cases_from_table(table: Path, flags: Flags) -> list[Case]:
    """Every row is checked before any is paid for."""
    flags.request("any")  # A wrong flag is no row's fault.

    def case(row: Row) -> Case:
        file = row.cells.get("file")
        try:
            if not isinstance(file, str):
                raise BadInput("file: required, as text")
            request = flags.request(row.cells.get("prompt", ""), _items(row, "must"), _items(row, "avoid"))
        except BadInput as error:
            raise BadInput(f"{table.name}: row {row.number}, column {error}") from None
        path = Path(os.path.expanduser(file))
        return Case(file, table.parent / path if os.path.exists(table.parent / path) else path, request)

    if cases := [case(row) for row in read_table(table, {"file", "prompt"}).rows]:
        return cases
    raise BadInput(f"{table.name}: there are no rows under the header")


def _items(row: Row, column: str) -> list[Any]:
    cell = row.cells.get(column, [])
    if isinstance(cell, str):
        return items_in(cell)
    return cell if isinstance(cell, list) else [cell]


class Judge:
    def __init__(self, critic: Service[Chat], refiner: Service[Chat] | None) -> None:
        self.critic, self.refiner = critic, refiner
        self.checks: dict[str, asyncio.Task[Listed]] = {}

    async def each(self, cases: Iterable[Case]) -> AsyncGenerator[Outcome]:
        """A few at once, and in order. A failure of the critic itself is raised."""
        under_way: deque[asyncio.Task[Outcome]] = deque()
        try:
            for case in cases:
                under_way.append(asyncio.create_task(self.one(case)))
                if len(under_way) >= (self.critic.role.concurrency or AT_ONCE):
                    yield await under_way.popleft()
            while under_way:
                yield await under_way.popleft()
        finally:
            for task in under_way:
                task.cancel()
            await asyncio.gather(*under_way, return_exceptions=True)

    async def one(self, case: Case) -> Outcome:
        request, listed = case.request, Listed(questions=[])
        try:
            picture = await asyncio.to_thread(_read, case.path)
            if request.strategy == "classic":
                judged = await critique(self.critic, picture, brief=request.brief)
            else:
                listed = await self._checks(request.brief)
                judged = await critique(self.critic, picture, questions=listed.questions)
        except (BadInput, Refused) as error:
            return Outcome(case.file, error=str(error))
        ruling = verdict(judged, listed.questions, request.threshold_for(1))
        return Outcome(case.file, ruling, warnings=listed.warnings + judged.warnings)

    def _checks(self, brief: Brief) -> asyncio.Task[Listed]:
        key = brief.model_dump_json()
        if key not in self.checks:
            self.checks[key] = asyncio.create_task(write_checks(self.refiner, brief))
        return self.checks[key]


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)  # Enough for the decoder to see that it is too large.
    except (OSError, ValueError) as error:
        raise BadInput(f"can't be read: {getattr(error, 'strerror', error)}") from None


async def judge_and_print(cases: list[Case], as_json: bool) -> int:
    settings = load_settings()
    roles: list[RoleName] = ["critic"]
    if cases[0].request.strategy == "checklist":
        with suppress(BadSettings):  # Most checks need no refiner.
            roles.append(settings.role("refiner").name)

    counts: Counter[str] = Counter()
    warned: set[str] = set()
    async with open_services(settings, roles) as services:
        assert services.critic
        with _progress_bar(len(cases)) as advance:
            async with aclosing(Judge(services.critic, services.refiner).each(cases)) as outcomes:
                async for outcome in outcomes:
                    for warning in sorted(set(outcome.warnings) - warned):
                        say(f"Warning: {warning}")
                    warned.update(outcome.warnings)
                    click.echo(_as_json(outcome) if as_json else _as_text(outcome), file=sys.stdout)
                    counts[outcome.label] += 1
                    advance()
    say(
        f"{len(cases)}/{len(cases)} done: " + ", ".join(f"{n} {label}" for label, n in sorted(counts.items()))
    )
    return FAILED if counts["not judged"] else NOT_ACCEPTED if counts["not accepted"] else ACCEPTED


@contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[], None]]:
    console, beat = Console(stderr=True), progress()
    note = TextColumn("{task.description}", markup=False)
    bar = Progress(BarColumn(20), MofNCompleteColumn(), TimeRemainingColumn(), note, console=console)
    task = bar.add_task("", total=total)

    def draw() -> Progress:
        bar.update(task, description=one_line(beat.note, console.width // 2))
        return bar

    # Results go above the bar when they share its terminal, and are left alone when they don't.
    with Live(console=console, get_renderable=draw, transient=True, redirect_stdout=sys.stdout.isatty()):
        yield lambda: bar.advance(task)


def _as_json(outcome: Outcome) -> str:
    error = {"error": outcome.error} if outcome.error else {}
    return json.dumps({"file": outcome.file} | outcome.verdict.model_dump(mode="json") | error)


def _as_text(outcome: Outcome) -> str:
    ruling = outcome.verdict
    detail = outcome.error or ("no score" if ruling.score is None else f"score {ruling.score:.2f}")
    lines = [f"{one_line(outcome.file)}: {outcome.label} ({one_line(detail)})"]
    for check in ruling.checks:
        probability = "   ?" if check.probability is None else f"{check.probability:.2f}"
        lines.append(f"  {'pass' if check.passed else 'FAIL'} {probability}  {one_line(check.question, 200)}")
    if ruling.feedback and not ruling.checks:
        lines.append(f"  {one_line(ruling.feedback)}")
    return "\n".join(lines)
