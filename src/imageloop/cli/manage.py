"""Commands that follow and manage runs: status, result, watch, list, cancel and review."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from imageloop.cli.shell import FAILED, id_argument, json_option, main, out_option, say
from imageloop.domain.text import one_line
from imageloop.errors import BadInput

if TYPE_CHECKING:
    from imageloop.domain.result import Status


@click.command()
@id_argument
@json_option
@main
async def status(run_id: str, as_json: bool) -> None:
    """Show where a run stands."""
    from imageloop.client import Client

    async with Client() as client:
        _show(await client.status(run_id), as_json)


@click.command()
@id_argument
@out_option
@json_option
@main
async def result(run_id: str, out: Path | None, as_json: bool) -> int:
    """Wait for a run's picture and save it."""
    from imageloop.cli.delivery import deliver
    from imageloop.cli.progress import follow
    from imageloop.client import Client

    async with Client() as client:
        stands = await client.status(run_id)
        if _stranded(stands, as_json):
            return FAILED
        return await deliver(
            client, await follow(client, run_id) if stands.state == "running" else stands, out, as_json
        )


@click.command()
@id_argument
@json_option
@main
async def watch(run_id: str, as_json: bool) -> int:
    """Follow a run, step by step, to its end."""
    from imageloop.cli.delivery import exit_status
    from imageloop.cli.progress import follow
    from imageloop.client import Client

    async with Client() as client:
        if _stranded(await client.status(run_id), as_json):
            return FAILED
        ending = await follow(client, run_id)
    _show(ending, as_json, rounds=False)
    return exit_status(ending)


@click.command("list")
@click.option("--limit", type=click.IntRange(1, 1000), default=20, show_default=True)
@click.option("--after", help="Where the page before ended.")
@json_option
@main
async def list_runs(limit: int, after: str | None, as_json: bool) -> None:
    """List runs: the open ones, then the newest."""
    from imageloop.cli.delivery import print_json
    from imageloop.client import Client
    from imageloop.domain.phrases import standing

    async with Client() as client:
        page = await client.runs(limit, after)
    if as_json:
        print_json([run.model_dump(mode="json") for run in page.runs])
    else:
        width = max((len(run.id) for run in page.runs), default=0)
        for run in page.runs:
            score = "" if run.score is None else f"{run.score:.2f}"
            stands = standing(run).partition(":")[0]
            click.echo(f"{one_line(run.id, 300):{width}}  {stands:20}  {score:4}  {one_line(run.prompt, 60)}")
    for line in page.warnings or ([] if page.runs else ["No runs."]):
        say(line)
    if page.next:
        say(f"More: imageloop list --after {page.next}")


@click.command()
@id_argument
@json_option
@main
async def cancel(run_id: str, as_json: bool) -> None:
    """Stop a run. What it has made stays readable."""
    from imageloop.cli.settling import settled
    from imageloop.client import Client

    async with Client() as client:
        await client.cancel(run_id)
        _show(stands := await settled(client, run_id), as_json, rounds=False)
    if stands.state == "running":
        say("The cancel is recorded, and takes effect as soon as a worker sees it.")


@click.command()
@id_argument
@click.option("--approve", is_flag=True, help="Accept the best picture.")
@click.option("--pick", metavar="ROUND.SLOT", help="Accept another picture, such as 2.1.")
@click.option("--change", metavar="WORDS", help="Draw another round, steered by these words.")
@json_option
@main
async def review(run_id: str, approve: bool, pick: str | None, change: str | None, as_json: bool) -> None:
    """Answer a run that waits for review. With no answer, show its pictures."""
    from imageloop.cli.settling import settled
    from imageloop.client import Client
    from imageloop.domain.model import parse
    from imageloop.domain.request import Review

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
            _show(await client.status(run_id), as_json)
            say("Answer with --approve, --pick 2.1 or --change WORDS. `imageloop report` shows the pictures.")
            return
        await client.review(run_id, parse(Review, answer))
        _show(await settled(client, run_id), as_json, rounds=False)


def _stranded(stands: "Status", as_json: bool) -> bool:
    """Whether waiting would be in vain; if so, this says what there is."""
    if stands.waiting_for_worker:
        _show(stands, as_json)
    return stands.waiting_for_worker


def _show(stands: "Status", as_json: bool, *, rounds: bool = True) -> None:
    from imageloop.cli.delivery import print_json
    from imageloop.cli.event_lines import NO_WORKER, status_lines

    if as_json:
        print_json(stands.model_dump(mode="json"))
    else:
        for line in status_lines(stands, rounds=rounds):
            click.echo(one_line(line, 1000))
    if stands.waiting_for_worker:
        say(NO_WORKER)
