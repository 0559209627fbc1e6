"""`imageloop list`."""

import click

from imageloop.cli.common import async_command, json_option, print_json, say
from imageloop.client import Client
from imageloop.domain.phrases import standing
from imageloop.domain.text import one_line


@click.command("list")
@click.option("--limit", type=click.IntRange(1, 1000), default=20, show_default=True)
@click.option("--after", help="Where the page before ended.")
@json_option
@async_command
async def list_runs(limit: int, after: str | None, as_json: bool) -> None:
    """List runs: the open ones, then the newest."""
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
