"""The command line. A command's file is imported only when it is used."""

import gc
from importlib import import_module

import click

from imageloop.cli.common import profile_option

COMMANDS = {
    "run": "Draw a picture, check it, and repeat until it is right.",
    "batch": "Draw a picture for each row of a table.",
    "judge": "Check pictures against what was asked for.",
    "status": "Show where a run stands.",
    "watch": "Follow a run to its end.",
    "result": "Wait for a run's picture and save it.",
    "list": "List runs.",
    "review": "Answer a run that waits for review.",
    "cancel": "Stop a run.",
    "resume": "Finish the runs that a crash or Ctrl-C left open.",
    "rerun": "Start a new run from an ended run's rounds.",
    "replay": "Re-execute a run's history with today's code.",
    "report": "Write an HTML page about a run.",
    "serve": "Run the HTTP API, the pages and a worker.",
    "mcp": "Give an agent tools, by the Model Context Protocol.",
    "worker": "Work on runs until stopped.",
    "ui": "Keep Temporal's web UI open.",
    "doctor": "Check Temporal, the store and each model.",
    "prune": "Delete old runs.",
    "delete": "Delete runs, or all of one user's.",
}


# Any other is in the file of its name.
BESIDE = {
    "rerun": "run",
    "replay": "report",
    "delete": "prune",
    "ui": "worker",
    "mcp": "serve",
    "watch": "status",
    "result": "status",
    "cancel": "status",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS]

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        gc.set_threshold(1_000_000)  # Imports make many objects and no garbage. `async_command` lowers it.
        found = vars(import_module(f"imageloop.cli.{BESIDE.get(name, name)}")).values()
        return next(each for each in found if isinstance(each, click.Command) and each.name == name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([*COMMANDS.items()])


@click.group(
    cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="imageloop")
@profile_option
def main() -> None:
    """Describe a picture. imageloop refines the prompt, draws it, checks it, and repeats until it is right.

    Exit status: 0 accepted, 3 delivered but not accepted, 1 failure, 2 wrong usage.
    """
