"""`judge`: the critic alone, with no Temporal."""

import json
import os
import sys
from collections import Counter
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

import click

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
from imageloop.cli.progress_bar import progress_bar
from imageloop.domain.model import parse
from imageloop.domain.request import Request
from imageloop.domain.text import one_line
from imageloop.errors import BadInput, BadSettings
from imageloop.prompting.judge_files import Case, Judge, Outcome
from imageloop.providers.factory import open_services
from imageloop.providers.progress import progress
from imageloop.roles import RoleName
from imageloop.settings import load_settings
from imageloop.tables import Row, items_in, read_table


@click.command()
@click.argument("pictures", nargs=-1, metavar="[PICTURE]...")
@click.option("--prompt", help="What the pictures should show.")
@click.option(
    "--table",
    type=click.Path(path_type=Path),
    help="CSV, TSV, JSONL or XLSX with the columns file, prompt and optionally must and avoid (split at |).",
)
@click.option("--encoding", help="The table's encoding, such as cp1250, if it is not Unicode.")
@request_flags("must", "avoid", "strategy")
@click.option("--threshold", type=float, help="What passes, from 0 to 1. By default the critic's own.")
@profile_option
@json_option
@async_command
async def judge(
    pictures: tuple[str, ...],
    prompt: str | None,
    table: Path | None,
    encoding: str | None,
    as_json: bool,
    **flags: Any,
) -> int:
    """Check pictures against what was asked for.

    Exits with 0 if all are accepted, 3 if some are not, and 1 if some could not be judged.
    """
    if table and not pictures and prompt is None:
        cases = _cases_in(table, encoding, given(flags))
    elif pictures and prompt is not None and not table:
        request = parse(Request, given(flags) | {"prompt": prompt})
        cases = [Case(file, Path(file), request) for file in pictures]
    else:
        raise BadInput("give either PICTURE... with --prompt, or --table FILE")
    counts = await _judge_and_print(cases, as_json)
    say(
        f"{len(cases)}/{len(cases)} done: " + ", ".join(f"{n} {label}" for label, n in sorted(counts.items()))
    )
    return FAILED if counts["not judged"] else NOT_ACCEPTED if counts["not accepted"] else ACCEPTED


def _cases_in(path: Path, encoding: str | None, flags: dict[str, Any]) -> list[Case]:
    """Every row is checked before any is paid for."""
    parse(Request, flags | {"prompt": "any"})  # A wrong flag is no row's fault.

    def case(row: Row) -> Case:
        file = row.cells.get("file")
        lists = {name: _items(row, name) + flags.get(name, []) for name in ("must", "avoid")}
        try:
            if not isinstance(file, str):
                raise BadInput("file: required, as text")
            request = parse(Request, flags | lists | {"prompt": row.cells.get("prompt", "")})
        except BadInput as error:
            raise BadInput(f"{path.name}: row {row.number}, column {error}") from None
        picture = Path(os.path.expanduser(file))
        return Case(
            file, path.parent / picture if os.path.exists(path.parent / picture) else picture, request
        )

    table = read_table(path, {"file", "prompt"}, encoding=encoding)
    if not table.rows:
        raise BadInput(f"{path.name}: there are no rows under the header")
    if table.encoding and not encoding:
        say(f"{path.name} was read as {table.encoding}, as it is not Unicode; --encoding names another.")
    return [case(row) for row in table.rows]


def _items(row: Row, column: str) -> list[Any]:
    cell = row.cells.get(column, [])
    if isinstance(cell, str):
        return items_in(cell)
    return cell if isinstance(cell, list) else [cell]


async def _judge_and_print(cases: list[Case], as_json: bool) -> Counter[str]:
    settings = load_settings()
    roles: list[RoleName] = ["critic"]
    if cases[0].request.strategy == "checklist":
        with suppress(BadSettings):  # Most checks need no refiner.
            roles.append(settings.role("refiner").name)

    counts: Counter[str] = Counter()
    warned: set[str] = set()
    async with open_services(settings, roles, retrying=True) as services:
        assert services.critic
        status = progress()
        with progress_bar(len(cases), note=lambda: status.note) as advance:
            async with aclosing(Judge(services.critic, services.refiner).each(cases)) as outcomes:
                async for outcome in outcomes:
                    for warning in sorted(set(outcome.warnings) - warned):
                        say(f"Warning: {warning}")
                    warned.update(outcome.warnings)
                    click.echo(_as_json(outcome) if as_json else _as_text(outcome), file=sys.stdout)
                    counts[outcome.label] += 1
                    advance()
    return counts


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
