"""Wires the command line. `python starter.py ...` is `imageloop ...`."""

import click

from imageloop.cli import batch, judge, look_back, manage, operate, start, upkeep
from imageloop.cli.shell import profile_option


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="imageloop")
@profile_option
def main() -> None:
    """Describe a picture. imageloop refines the prompt, draws it, checks it, and repeats until it is right.

    Exit status: 0 accepted, 3 delivered but not accepted, 1 failure, 2 wrong usage.
    """


for command in (
    *(start.run, start.rerun, start.resume, batch.batch, judge.judge),
    *(manage.status, manage.result, manage.watch, manage.list_runs, manage.cancel, manage.review),
    *(look_back.replay, look_back.report, upkeep.doctor, upkeep.prune),
    *(operate.worker, operate.serve, operate.ui),
):
    main.add_command(command)
