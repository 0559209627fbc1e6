"""`imageloop status`, `watch`, `result` and `cancel`."""

from pathlib import Path

import click

from imageloop.cli.common import FAILED, async_command, id_argument, json_option, out_option, say
from imageloop.cli.follow import follow
from imageloop.cli.output import deliver, exit_status, show
from imageloop.cli.own_worker import status_once_handled
from imageloop.client import Client


@click.command()
@id_argument
@json_option
@async_command
async def status(run_id: str, as_json: bool) -> None:
    """Show where a run stands."""
    async with Client() as client:
        show(await client.status(run_id), as_json)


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
