"""`imageloop result`."""

from pathlib import Path

import click

from imageloop.cli.common import FAILED, async_command, id_argument, json_option, out_option
from imageloop.cli.delivery import deliver, show
from imageloop.cli.follow import follow
from imageloop.client import Client


@click.command()
@id_argument
@out_option
@json_option
@async_command
async def result(run_id: str, out: Path | None, as_json: bool) -> int:
    """Wait for a run's picture and save it."""
    async with Client() as client:
        status = await client.status(run_id)
        if await client.has_no_worker(status):
            show(status, as_json)
            return FAILED
        return await deliver(
            client, await follow(client, run_id) if status.state == "running" else status, out, as_json
        )
