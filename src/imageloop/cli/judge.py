"""`judge`: the critic alone, with no Temporal."""

import asyncio
import json
import os
import sys
from collections import Counter
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

import click

from imageloop.batches.tables import TableRow, items_in, read_table
from imageloop.cli.common import (
    ACCEPTED,
    FAILED,
    NOT_ACCEPTED,
    async_command,
    json_option,
    profile_option,
    say,
)
from imageloop.cli.flags import given, request_flags
from imageloop.cli.terminal import progress_bar
from imageloop.config.settings import load_settings
from imageloop.domain.model import parse
from imageloop.domain.phrases import nearness
from imageloop.domain.request import Request
from imageloop.domain.setup import RoleName
from imageloop.domain.text import one_line
from imageloop.domain.verdicts import with_seen
from imageloop.errors import BadInput, BadSettings
from imageloop.pictures.uploads import prepared, read_picture_file
from imageloop.prompting.comparing import Others
from imageloop.prompting.judge_files import Case, FileJudge, FileVerdict, report
from imageloop.providers.base import progress
from imageloop.providers.factory import open_services
from imageloop.views.reports import mistakes_page

WANTED_PRECISION = 0.9
MOST_REFERENCES = 4


@click.command()
@click.argument("pictures", nargs=-1, metavar="[PICTURE]...")
@click.option("--prompt", help="What the pictures should show.")
@click.option(
    "--table",
    type=click.Path(path_type=Path),
    help="CSV, TSV, JSONL or XLSX with the columns file, prompt and optionally must, avoid, checks "
    "(each split at |), style and label (yes or no: whether the picture is right).",
)
@click.option("--encoding", help="The table's encoding, such as cp1250, if it is not Unicode.")
@request_flags("must", "avoid", "style", "checks", "strategy", "background", "references", "style_references")
@click.option(
    "--image", metavar="FILE", help="The picture that they are edits of. All else must be as it was."
)
@click.option("--threshold", type=float, help="What passes, from 0 to 1. By default the critic's own.")
@click.option(
    "--precision",
    type=float,
    help=f"With labels: find the threshold that reaches this precision. Default: {WANTED_PRECISION}.",
)
@click.option(
    "--mistakes",
    type=click.Path(dir_okay=False, path_type=Path),
    help="With labels: where to write the page of mistakes. Default: TABLE.mistakes.html, in this folder.",
)
@profile_option
@json_option
@async_command
async def judge(
    pictures: tuple[str, ...],
    prompt: str | None,
    table: Path | None,
    encoding: str | None,
    precision: float | None,
    mistakes: Path | None,
    as_json: bool,
    **flags: Any,
) -> int:
    """Check pictures against what was asked for. With labels, measure the critic too.

    Exits with 0 if all are accepted, 3 if some are not, and 1 if some could not be judged.
    """
    others = await asyncio.to_thread(_others, flags)
    if table and not pictures and prompt is None:
        cases = cases_in(table, encoding, given(flags))
    elif pictures and prompt is not None and not table:
        request = parse(Request, given(flags) | {"prompt": prompt})
        cases = [Case(file, Path(file), request) for file in pictures]
    else:
        raise BadInput("give either PICTURE... with --prompt, or --table FILE")
    if precision is not None and not 0 < precision <= 1:
        raise BadInput("--precision: give a share above 0 and at most 1, such as 0.95")
    if table and any(case.right is not None for case in cases):
        mistakes = _writable(mistakes or Path(f"{table.stem}.mistakes.html"))
    elif precision or mistakes:
        raise BadInput("--precision and --mistakes need a --table with a column label, of yes and no")

    outcomes = await _judge_and_print(cases, others, as_json)
    counts = Counter(outcome.standing for outcome in outcomes)
    say(f"{len(cases)}/{len(cases)} done: " + ", ".join(f"{n} {how}" for how, n in sorted(counts.items())))
    if table and mistakes:
        figures = report([mark for each in outcomes if (mark := each.mark)], precision or WANTED_PRECISION)
        for line in figures:
            click.echo(line, err=as_json)
        page = await asyncio.to_thread(
            mistakes_page, f"The critic's mistakes on {table.name}", outcomes, figures
        )
        await asyncio.to_thread(mistakes.write_text, page, encoding="utf-8", errors="replace")
        say(f"The mistakes are in {mistakes}")
    return FAILED if counts["not judged"] else NOT_ACCEPTED if counts["not accepted"] else ACCEPTED


def _others(flags: dict[str, Any]) -> Others:
    """The pictures to compare with, taken out of `flags`: nothing is stored, so no request holds them."""

    def read(file: str) -> bytes:
        data = read_picture_file(Path(file))
        try:
            return prepared(data)[0]
        except BadInput as error:
            raise BadInput(f"{file}: {error}") from None

    things, looks, source = flags.pop("references"), flags.pop("style_references"), flags.pop("image")
    if max(len(things), len(looks)) > MOST_REFERENCES:
        raise BadInput(f"--reference and --style-reference: give at most {MOST_REFERENCES} of each")
    if (things or looks) and flags["strategy"] == "classic":
        raise BadInput("strategy: classic gives one score; references need checklist")
    return Others(
        references=[*map(read, things)], style_references=[*map(read, looks)], source=source and read(source)
    )


def _writable(page: Path) -> Path:
    """Known before anything is paid for. The suffix keeps a slip from overwriting the table or a picture."""
    if page.suffix.lower() not in (".html", ".htm"):
        raise BadInput("--mistakes: the file's name must end in .html")
    if (
        page.is_dir()
        or not page.parent.is_dir()
        or not os.access(page if page.exists() else page.parent, os.W_OK)
    ):
        raise BadInput(f"{page} can't be written; --mistakes names another file")
    return page


async def _judge_and_print(cases: list[Case], others: Others, as_json: bool) -> list[FileVerdict]:
    settings = load_settings()
    roles: list[RoleName] = ["critic"]
    if cases[0].request.strategy == "checklist":
        with suppress(BadSettings):  # The plain checks need no refiner.
            roles.append(settings.role("refiner").name)

    done: list[FileVerdict] = []
    warned: set[str] = set()
    async with open_services(settings, roles, retrying=True) as services:
        assert services.critic
        status, judging = progress(), FileJudge(services.critic, services.refiner, services.locator, others)
        with progress_bar(len(cases), note=lambda: status.note) as advance:
            async with aclosing(judging.each(cases)) as outcomes:
                async for outcome in outcomes:
                    for warning in sorted(set(outcome.warnings) - warned):
                        say(f"Warning: {warning}")
                    warned.update(outcome.warnings)
                    click.echo(_as_json(outcome) if as_json else _as_text(outcome), file=sys.stdout)
                    done.append(outcome)
                    advance()
    return done


def _as_json(outcome: FileVerdict) -> str:
    row = {"file": outcome.case.file} | outcome.verdict.model_dump(mode="json")
    row |= {"boxes": [box.model_dump() for box in outcome.boxes]} if outcome.boxes else {}
    row |= {} if outcome.case.right is None else {"label": outcome.case.right}
    return json.dumps(row | ({"error": outcome.error} if outcome.error else {}))


def _as_text(outcome: FileVerdict) -> str:
    ruling, right = outcome.verdict, outcome.case.right
    score = "no score" if ruling.score is None else f"{'' if ruling.checks else 'score '}{nearness(ruling)}"
    mistake = (
        f", but labelled {'right' if right else 'wrong'}" if outcome.mark and right != ruling.accepted else ""
    )
    lines = [
        f"{one_line(outcome.case.file)}: {outcome.standing} ({one_line(outcome.error or score)}){mistake}"
    ]
    for check in ruling.checks:
        probability = "   ?" if check.probability is None else f"{check.probability:.2f}"
        lines.append(
            f"  {'pass' if check.passed else 'FAIL'} {probability}  {one_line(with_seen(check), 400)}"
        )
    if ruling.feedback and not ruling.checks:
        lines.append(f"  {one_line(ruling.feedback)}")
    return "\n".join(lines)


RIGHT = ("1", "yes", "y", "true", "right", "correct", "good", "ok", "pass", "accept", "accepted")
WRONG = ("0", "no", "n", "false", "wrong", "incorrect", "bad", "fail", "reject", "rejected", "not accepted")
LABELS = dict.fromkeys(RIGHT, True) | dict.fromkeys(WRONG, False)


def cases_in(path: Path, encoding: str | None, flags: dict[str, Any]) -> list[Case]:
    """Every row is checked before any is paid for."""
    parse(Request, flags | {"prompt": "any"})  # A wrong flag is no row's fault.
    table = read_table(path, {"file", "prompt"}, encoding=encoding)
    if not table.rows:
        raise BadInput(f"{path.name}: there are no rows under the header")
    if table.encoding and not encoding:
        say(f"{path.name} was read as {table.encoding}, as it is not Unicode; --encoding names another.")
    for note in table.notes:
        say(note)

    labels = [label for row in table.rows if (label := _label(row))]
    labelled = 2 * sum(label in LABELS for label in labels) >= len(labels)
    if not labelled:  # It may as well hold captions or classes.
        say(f"{path.name}: the column label is ignored, as it doesn't say yes or no.")

    def case(row: TableRow) -> Case:
        file, label = row.cells.get("file"), _label(row) if labelled else ""
        fields = {name: _items(row, name) + flags.get(name, []) for name in ("must", "avoid", "checks")}
        words = {
            "prompt": row.cells.get("prompt", ""),
            "style": row.cells.get("style") or flags.get("style", ""),
        }
        try:
            if not isinstance(file, str):
                raise BadInput("file: required, as text")
            if label and label not in LABELS:
                raise BadInput("label: must be yes or no (or 1 or 0), or empty")
            request = parse(Request, flags | fields | words)
        except BadInput as error:
            raise BadInput(f"{path.name}: row {row.number}, column {error}") from None
        picture = Path(os.path.expanduser(file))
        found = path.parent / picture if os.path.exists(path.parent / picture) else picture
        return Case(file, found, request, LABELS.get(label))

    return [case(row) for row in table.rows]


def _label(row: TableRow) -> str:
    cell = row.cells.get("label")
    return "" if cell is None else str(cell).strip().casefold().removesuffix(".0")


def _items(row: TableRow, column: str) -> list[Any]:
    cell = row.cells.get(column, [])
    if isinstance(cell, str):
        return items_in(cell)
    return cell if isinstance(cell, list) else [cell]
