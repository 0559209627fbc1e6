"""`imageloop list`."""

import shlex
from datetime import datetime, timedelta

import click

from imageloop.cli.common import async_command, json_option, print_json, say
from imageloop.client import Client
from imageloop.domain.listing import FILTERS, Page, Summary
from imageloop.domain.phrases import counted, money, nearness, standing
from imageloop.domain.text import one_line

DAY = click.DateTime(["%Y-%m-%d"])


@click.command("list")
@click.argument("words", nargs=-1)
@click.option("--q", metavar="WORDS", help="Words of the prompt, id or metadata; the same as WORDS.")
@click.option("--state", metavar="STATE", help=f"One of {', '.join(FILTERS)} (for a review).")
@click.option("--batch", metavar="NAME", help="Only this batch's runs.")
@click.option("--user", metavar="NAME", help="Only the runs that have this `user`, with their totals.")
@click.option("--since", type=DAY, metavar="YYYY-MM-DD", help="From this day on.")
@click.option("--until", type=DAY, metavar="YYYY-MM-DD", help="Up to the end of this day.")
@click.option("--limit", type=click.IntRange(1, 1000), default=20, show_default=True)
@click.option("--after", help="Where the page before ended.")
@json_option
@async_command
async def list_runs(
    words: tuple[str, ...],
    q: str | None,
    state: str | None,
    batch: str | None,
    user: str | None,
    since: datetime | None,
    until: datetime | None,
    limit: int,
    after: str | None,
    as_json: bool,
) -> None:
    """List or find runs: the open ones, then the newest."""
    q = " ".join([*words, q or ""]).strip()
    end = until + timedelta(days=1) if until and until.year < 9999 else None
    async with Client() as client:
        page = await client.runs(
            limit, after, q=q, state=state, batch=batch, user=user, since=since, until=end
        )
    if as_json:
        print_json([run.model_dump(mode="json") for run in page.runs])
    else:
        _print_table(page.runs)
    asked = {
        "q": q,
        "state": state,
        "batch": batch,
        "user": user,
        "since": since and since.date(),
        "until": until and until.date(),
    }
    flags = [f"--{name}={value}" for name, value in asked.items() if value]
    for warning in page.warnings:
        say(warning)
    if page.total:
        say(_totals(page, state))
    else:
        say("No runs match." if flags else "No runs.")
    if user and page.total:
        cost = "" if page.usage.cost is None else f", and cost {money(page.usage.cost)}"
        say(f"In all they drew {counted(page.usage.images, 'picture')}{cost}.")
    if page.next:
        if limit != 20:
            flags.append(f"--limit={limit}")
        say(f"More: imageloop list {shlex.join([*flags, '--after', page.next])}")


def _print_table(runs: list[Summary]) -> None:
    rows = [
        [
            one_line(run.id, 300),
            f"{at.astimezone():%Y-%m-%d %H:%M}" if (at := run.ended_at or run.started_at) else "",
            standing(run).partition(":")[0],
            nearness(run) if run.image else "",
        ]
        for run in runs
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row, run in zip(rows, runs, strict=True):
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        click.echo("  ".join([*cells, _both_ends(run.prompt)]))


def _both_ends(prompt: str) -> str:
    """A batch's prompts often differ only at their ends."""
    return prompt if len(prompt) <= 70 else f"{prompt[:40]}…{prompt[-29:]}"


def _totals(page: Page, state: str | None) -> str:
    shown = counted(page.total, "run")
    if len(page.runs) < page.total:
        shown = f"{len(page.runs):,} of {shown}"
    counts = page.counts | {"running": page.counts["running"] - page.counts["waiting"]}
    words = {"not-accepted": "not accepted", "waiting": "waiting for review"}
    kinds = ("running", "waiting", "accepted", "not-accepted", "failed", "cancelled")
    split = ", ".join(f"{counts[kind]:,} {words.get(kind, kind)}" for kind in kinds if counts[kind])
    return f"{shown}." if state else f"{shown}: {split}."
