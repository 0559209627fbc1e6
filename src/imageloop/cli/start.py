"""Commands that draw: run, rerun and resume."""

from pathlib import Path
from typing import Any

import click

from imageloop.cli.flags import given, request_flags
from imageloop.cli.shell import id_argument, json_option, main, out_option, profile_option, say

new_id_option = click.option("--id", "new_id", help="Name the run. The same id again attaches to it.")
detach_option = click.option("--detach", is_flag=True, help="Print the id and leave the work to `serve`.")


@click.command()
@click.argument("prompt")
@request_flags()
@new_id_option
@out_option
@json_option
@detach_option
@profile_option
@main
async def run(
    prompt: str, new_id: str | None, out: Path | None, as_json: bool, detach: bool, **flags: Any
) -> int:
    """Draw a picture, check it, and repeat until it is right."""
    from imageloop.cli.running import see_through
    from imageloop.client import Client
    from imageloop.domain.model import parse
    from imageloop.domain.request import Request

    request = parse(Request, {"prompt": prompt} | given(flags))
    async with Client() as client:
        return await see_through(client, request, new_id, out, as_json, detach)


@click.command()
@id_argument
@click.option("--from-round", type=int, help="The first round to draw anew. Default: the one after its last.")
@click.option("--prompt", help="Other words than the run's own.")
@request_flags()
@new_id_option
@out_option
@json_option
@detach_option
@profile_option
@main
async def rerun(
    run_id: str,
    from_round: int | None,
    new_id: str | None,
    out: Path | None,
    as_json: bool,
    detach: bool,
    **flags: Any,
) -> int:
    """Start a new run that keeps an ended run's earlier rounds."""
    from imageloop.cli.running import see_through
    from imageloop.client import Client

    async with Client() as client:
        request = await client.rerun_request(run_id, from_round, **given(flags))
        return await see_through(client, request, new_id, out, as_json, detach)


@click.command()
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="A folder for the pictures.")
@json_option
@profile_option
@main
async def resume(out: Path | None, as_json: bool) -> int:
    """Finish the runs that a crash or Ctrl-C left open."""
    from imageloop.cli.resuming import finish_open_runs
    from imageloop.client import Client
    from imageloop.client.connection import uses_cluster

    if uses_cluster():
        say("Nothing to do: a cluster's workers go on with open runs by themselves.")
        return 0
    async with Client() as client:
        return await finish_open_runs(client, out, as_json)
