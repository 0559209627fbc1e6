"""`imageloop cancel`."""

import click

from imageloop.cli.common import async_command, id_argument, json_option, say
from imageloop.cli.delivery import show
from imageloop.cli.own_worker import status_once_handled
from imageloop.client import Client


@click.command()
@id_argument
@json_option
@async_command
async def cancel(run_id: str, as_json: bool) -> None:
    """Stop a run. What it has made stays readable."""
    async with Client() as client:
        await client.cancel(run_id)
        show(status := await status_once_handled(client, run_id), as_json, rounds=False)
    if status.state == "running":
        say("The cancel is recorded, and takes effect as soon as a worker sees it.")
