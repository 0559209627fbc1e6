"""`judge`: the critic alone, with no Temporal."""

from pathlib import Path
from typing import Any

import click

from imageloop.cli.shell import json_option, main, profile_option


@click.command()
@click.argument("pictures", nargs=-1, metavar="[PICTURE]...")
@click.option("--prompt", help="What the pictures should show.")
@click.option(
    "--table",
    type=click.Path(path_type=Path),
    help="CSV, TSV, JSONL or XLSX with the columns file, prompt and optionally must and avoid (split at |).",
)
@click.option("--must", multiple=True, help="Something that must be there. Repeat it for more.")
@click.option("--avoid", multiple=True, help="Something that must not be there. Repeat it for more.")
@click.option(
    "--strategy",
    type=click.Choice(["checklist", "classic"]),
    default="checklist",
    show_default=True,
    help="Yes/no checks, or one overall score.",
)
@click.option("--threshold", type=float, help="What passes, from 0 to 1. By default the critic's own.")
@profile_option
@json_option
@main
async def judge(
    pictures: tuple[str, ...], prompt: str | None, table: Path | None, as_json: bool, **flags: Any
) -> int:
    """Check pictures against what was asked for.

    Exits with 0 if all are accepted, 3 if some are not, and 1 if some could not be judged.
    """
    from imageloop.cli.judging import Flags, cases_from_arguments, cases_from_table, judge_and_print
    from imageloop.errors import BadInput

    if table and not pictures and prompt is None:
        cases = cases_from_table(table, Flags(**flags))
    elif pictures and prompt is not None and not table:
        cases = cases_from_arguments(pictures, prompt, Flags(**flags))
    else:
        raise BadInput("give either PICTURE... with --prompt, or --table FILE")
    return await judge_and_print(cases, as_json)
