"""`imageloop report` and `replay`, which look back at a run."""

from pathlib import Path

import click

from imageloop.cli.common import FAILED, async_command, json_option, print_json
from imageloop.cli.output import story
from imageloop.client import Client
from imageloop.domain.names import file_stem
from imageloop.domain.text import one_line
from imageloop.errors import BadInput, NotFound
from imageloop.storage.files import write_file
from imageloop.views.reports import run_report
from imageloop.worker.replaying import fetch_history, load_history, replay_history


@click.command()
@click.argument("run_id", metavar="ID")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Default: the id, with .html.")
@async_command
async def report(run_id: str, out: Path | None) -> None:
    """Write one self-contained HTML page about a run."""
    async with Client() as client:
        made = await run_report(client, run_id)
    out = out or Path(f"{file_stem(run_id)}.html")
    write_file(out, made.page.encode())
    click.echo(out.absolute())
    if made.missing:
        raise NotFound(f"the report lacks what is missing from the store: {', '.join(made.missing)}")


@click.command()
@click.argument("run_id", metavar="[ID]", required=False)
@click.option(
    "--file", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="An exported history."
)
@click.option(
    "--export", type=click.Path(dir_okay=False, path_type=Path), help="Also write the history here."
)
@json_option
@async_command
async def replay(run_id: str | None, file: Path | None, export: Path | None, as_json: bool) -> int:
    """Re-execute a run's history with today's code, calling no model."""
    if run_id and not file and run_id.endswith(".json") and Path(run_id).is_file():
        file, run_id = Path(run_id), None
    if bool(run_id) == bool(file):
        raise BadInput("give a run's ID, or --file with an exported history")
    history = load_history(file) if file else await fetch_history(str(run_id))
    if export:
        write_file(export, history.to_json().encode())
    reader, differences = await replay_history(history)

    if as_json:
        print_json(
            reader.status().model_dump(mode="json") | {"same": not differences, "differences": differences}
        )
    else:
        for line in story(reader.id, reader.events) + (differences or ["Today's code decides the same."]):
            click.echo(one_line(line, 1000))
    return FAILED if differences else 0
