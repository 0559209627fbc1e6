"""`batch`: a run for each row of a table."""

from pathlib import Path
from typing import Any

import click

from imageloop.cli.flags import given, request_flags
from imageloop.cli.shell import json_option, main, profile_option


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="A folder for it all."
)
@click.option(
    "--parallel", type=click.IntRange(1, 500), default=16, show_default=True, help="Runs at work at once."
)
@request_flags()
@json_option
@profile_option
@main
async def batch(file: Path, out: Path, parallel: int, as_json: bool, **flags: Any) -> int:
    """Draw a picture for each row of a CSV, TSV, JSONL, XLSX or text file.

    Columns are request fields, and flags are their defaults. Running it again pays only for what is missing.
    """
    from imageloop.batches.rows import read_jobs
    from imageloop.batches.runner import run_batch
    from imageloop.client import Client

    async with Client() as client:
        jobs = read_jobs(file, given(flags), client.settings)
        return await run_batch(client, file.name, jobs, out, parallel, as_json)
