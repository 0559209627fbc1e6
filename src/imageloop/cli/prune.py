"""`imageloop prune`."""

import asyncio
import re
import time

import click

from imageloop.cli.common import (
    async_command,
    say,
)
from imageloop.client import Client
from imageloop.domain.phrases import counted
from imageloop.domain.text import one_line
from imageloop.errors import BadInput
from imageloop.storage.pruning import find_old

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
        if not await client.shares_store():
            raise BadInput(
                "this machine doesn't have the cluster's store; prune on a worker, or set IMAGELOOP_STORE"
            )
        cluster = await client.cluster()
        before = time.time() - int(age[1]) * SECONDS_IN[age[2]]
        pruning = await asyncio.to_thread(find_old, client.archive, before, set(await cluster.open_runs()))
        if not dry_run:
            for run_id in pruning.runs:  # First, so that no history is left that names a deleted picture.
                await cluster.forget(run_id)
            await asyncio.to_thread(pruning.carry_out)
    for run_id in pruning.runs:
        click.echo(one_line(run_id, 1000))
    what = f"{counted(len(pruning.runs), 'run')} and {counted(len(pruning.pictures), 'picture')}"
    say(f"Would delete {what}." if dry_run else f"Deleted {what}.")
