"""`imageloop review`."""

import re
from contextlib import suppress
from shlex import quote

import click

from imageloop.cli.common import async_command, id_argument, json_option, say
from imageloop.cli.output import how_to_answer, show
from imageloop.cli.own_worker import status_once_handled
from imageloop.client import Client
from imageloop.domain.model import parse
from imageloop.domain.request import Review
from imageloop.domain.reviews import would_edit
from imageloop.domain.run import Run
from imageloop.errors import BadInput


def _place(_context: click.Context, _option: click.Parameter, text: str | None) -> dict[str, int]:
    if text is None:
        return {}
    if not (place := re.fullmatch(r"([0-9]{1,2})\.([0-9])", text)):
        raise click.BadParameter("give the round and the picture, such as 2.1")
    return {"round": int(place[1]), "slot": int(place[2])}


def _box(_context: click.Context, _option: click.Parameter, text: str | None) -> dict[str, float] | None:
    if text is None:
        return None
    with suppress(ValueError):
        edges = dict(zip(("left", "top", "right", "bottom"), map(float, text.split(",")), strict=True))
        if all(0 <= edge <= 1 for edge in edges.values()):
            return edges
    raise click.BadParameter("give four shares of the width and height; 0.5,0,1,0.5 is the top right quarter")


@click.command()
@id_argument
@click.option("--approve", is_flag=True, help="Accept the best picture.")
@click.option(
    "--pick", metavar="ROUND.SLOT", callback=_place, help="Accept another picture, such as 2.1, or change it."
)
@click.option("--change", metavar="WORDS", help="Edit the picture as these words say, or draw it anew.")
@click.option("--box", metavar="L,T,R,B", callback=_box, help="The part to change; each edge from 0 to 1.")
@json_option
@async_command
async def review(
    run_id: str,
    approve: bool,
    pick: dict[str, int],
    change: str | None,
    box: dict[str, float] | None,
    as_json: bool,
) -> None:
    """Answer a run that waits for review. With no answer, show its pictures."""
    if change is not None and approve:
        raise BadInput("--change: ask for changes or accept a picture, not both")
    if box and change is None:
        raise BadInput("--box: needs --change, to say what should change there")

    async with Client() as client:
        if not approve and not pick and change is None:
            show(status := await client.status(run_id), as_json)
            say(f"`imageloop report {quote(run_id)}` shows the pictures.")
            if status.review == "waiting":
                say(f"Answer with: {how_to_answer(run_id, status.best)}")
                say(await _what_a_change_does(client, run_id))
            else:
                say("It is not waiting for a review.")
            return
        asked = {"action": "approve"} if change is None else {"action": "change", "changes": change}
        answer = parse(Review, {**asked, **pick, "box": box})
        await client.review(run_id, answer)
        if change:
            say(await _what_a_change_does(client, run_id))
        show(status := await status_once_handled(client, run_id), as_json, rounds=False)
        if status.review == "approved":
            say(f"`imageloop result {quote(run_id)}` saves the picture.")


async def _what_a_change_does(client: Client, run_id: str) -> str:
    if would_edit(Run(run_id, await client.events_so_far(run_id))):
        return "A change edits the picture."
    return "A change draws the picture anew, as this run's models can't edit."
