"""`imageloop status`."""

import click

from imageloop.cli.common import async_command, id_argument, json_option
from imageloop.cli.delivery import show
from imageloop.client import Client


@click.command()
@id_argument
@json_option
@async_command
async def status(run_id: str, as_json: bool) -> None:
    """Show where a run stands."""
    async with Client() as client:
        show(await client.status(run_id), as_json)
