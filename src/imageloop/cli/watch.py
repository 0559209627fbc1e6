"""`imageloop watch`."""

import click

from imageloop.cli.common import FAILED, async_command, id_argument, json_option
from imageloop.cli.delivery import exit_status, show
from imageloop.cli.follow import follow
from imageloop.client import Client


@click.command()
@id_argument
@json_option
@async_command
async def watch(run_id: str, as_json: bool) -> int:
    """Follow a run, step by step, to its end."""
    async with Client() as client:
        if await client.has_no_worker(status := await client.status(run_id)):
            show(status, as_json)
            return FAILED
        ending = await follow(client, run_id)
    show(ending, as_json, rounds=False)
    return exit_status(ending)
