"""`imageloop prune` and `delete`."""

import re
import time

import click

from imageloop.cli.common import async_command, say
from imageloop.client import Client, pruning
from imageloop.domain.phrases import counted
from imageloop.domain.text import one_line
from imageloop.errors import BadInput

SECONDS_IN = {"s": 1, "min": 60, "h": 3600, "d": 86400, "": 86400, "w": 7 * 86400}


@click.command()
@click.option("--older-than", required=True, metavar="AGE", help="Such as 30d or 12h, since the run ended.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@async_command
async def prune(older_than: str, dry_run: bool) -> None:
    """Delete old runs, and the pictures that no other run uses."""
    if not (age := re.fullmatch(r"([0-9]{1,9}) ?(min|[shdw]?)", older_than)):
        raise BadInput("--older-than: give an age such as 30d, 12h, 2w or 90min")
    async with Client() as client:
        done = await pruning.prune(client, time.time() - int(age[1]) * SECONDS_IN[age[2]], dry_run=dry_run)
    for run in done.runs:
        click.echo(one_line(run.id, 1000))
    for warning in done.warnings:
        say(f"Note: {warning}")
    what = f"{counted(len(done.runs), 'run')} and {counted(len(done.pictures), 'picture')}"
    if done.batches:
        what += f", with the records of {len(done.batches):,} ended batch(es)"
    say(f"Would delete {what}." if dry_run else f"Deleted {what}.")


@click.command()
@click.argument("run_ids", metavar="ID...", nargs=-1)
@click.option("--user", metavar="NAME", help="All the runs that have this `user`.")
@async_command
async def delete(run_ids: tuple[str, ...], user: str | None) -> None:
    """Remove runs for good, with their histories, and the pictures that nothing else uses."""
    if bool(run_ids) == bool(user):
        raise BadInput("give either the runs' ids, or --user NAME")
    async with Client() as client:
        deleted = await client.delete(*run_ids, user=user)
    for run_id in deleted:
        click.echo(one_line(run_id, 1000))
    say(f"Deleted {counted(len(deleted), 'run')}.")
