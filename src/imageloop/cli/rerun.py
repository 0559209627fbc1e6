"""`imageloop rerun`."""

from pathlib import Path
from typing import Any

import click

from imageloop.cli.common import async_command, id_argument, json_option, out_option, profile_option
from imageloop.cli.flags import given, request_flags
from imageloop.cli.run import detach_option, new_id_option, run_request
from imageloop.client import Client


@click.command()
@id_argument
@click.option("--from-round", type=int, help="The first round to draw anew. Default: the one after its last.")
@click.option("--prompt", help="Other words than the run's own.")
@click.option("--change", metavar="WORDS", help="Edit its best picture as these words say, or draw it anew.")
@request_flags(show_defaults=False)
@new_id_option
@out_option
@json_option
@detach_option
@profile_option
@async_command
async def rerun(
    run_id: str,
    from_round: int | None,
    change: str | None,
    new_id: str | None,
    out: Path | None,
    as_json: bool,
    detach: bool,
    **flags: Any,
) -> int:
    """Start a new run that keeps an ended run's earlier rounds.

    A flag that you leave out keeps that run's value.
    """
    async with Client() as client:
        request = await client.rerun_request(run_id, from_round, change=change, **given(flags))
        return await run_request(client, request, new_id, out, as_json, detach)
