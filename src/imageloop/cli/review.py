"""`imageloop review`."""

import re

import click

from imageloop.cli.common import async_command, id_argument, json_option, say
from imageloop.cli.delivery import show
from imageloop.cli.own_worker import (
    status_once_handled,
)
from imageloop.client import Client
from imageloop.domain.model import parse
from imageloop.domain.request import Review
from imageloop.errors import BadInput


@click.command()
@id_argument
@click.option("--approve", is_flag=True, help="Accept the best picture.")
@click.option("--pick", metavar="ROUND.SLOT", help="Accept another picture, such as 2.1.")
@click.option("--change", metavar="WORDS", help="Draw another round, steered by these words.")
@json_option
@async_command
async def review(run_id: str, approve: bool, pick: str | None, change: str | None, as_json: bool) -> None:
    """Answer a run that waits for review. With no answer, show its pictures."""
    if change is not None and (approve or pick):
        raise BadInput("--change: ask for changes or accept a picture, not both")
    answer: dict[str, object] = (
        {"action": "approve"} if change is None else {"action": "change", "changes": change}
    )
    if pick is not None:
        if not (place := re.fullmatch(r"([0-9]{1,2})\.([0-9])", pick)):
            raise BadInput("--pick: give the round and the picture, such as 2.1")
        answer |= {"round": int(place[1]), "slot": int(place[2])}

    async with Client() as client:
        if not approve and pick is None and change is None:
            show(await client.status(run_id), as_json)
            say("Answer with --approve, --pick 2.1 or --change WORDS. `imageloop report` shows the pictures.")
            return
        await client.review(run_id, parse(Review, answer))
        show(await status_once_handled(client, run_id), as_json, rounds=False)
