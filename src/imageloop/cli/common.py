"""What every command shares. It imports nothing heavy, because `imageloop --help` loads it."""

import gc
import io
import json
import logging
import os
import sys
from collections.abc import Callable, Coroutine
from functools import wraps
from pathlib import Path
from typing import Any

import click

from imageloop.domain.text import one_line
from imageloop.errors import BadInput, BadSettings, ImageLoopError

ACCEPTED, FAILED, WRONG_USAGE, NOT_ACCEPTED = 0, 1, 2, 3
INTERRUPTED, TERMINATED = 130, 143
STARTING_SECONDS = 2
INSTEAD = "Instead, run: "


def say(message: str) -> None:
    """One line on standard error, where progress goes. Whatever it quotes stays text."""
    click.echo(one_line(message, 1000), err=True)


def say_error(error: object) -> None:
    """Messages are kept as one line. Commands to copy, where one ends with them, get a line of their own."""
    cause, *commands = f"Error: {error}".split(f" {INSTEAD}", 1)
    for line in (cause, *(INSTEAD + each for each in commands)):
        say(line)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value))  # In ASCII, so that no terminal acts on it and any encoding carries it.


class SayLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def async_command(command: Callable[..., Coroutine[Any, Any, int | None]]) -> Callable[..., None]:
    """Run an async command. It returns its exit status; an expected error becomes one line."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # A pipe on Windows can't carry every prompt.
        for speaker in map(logging.getLogger, ("imageloop.embedded.binary", "imageloop.pictures")):
            speaker.handlers, speaker.propagate = [SayLog()], False
        try:
            with asyncio.Runner() as runner:
                # Work on pictures waits its turn in a thread, and must leave some for the store.
                runner.get_loop().set_default_executor(ThreadPoolExecutor(256))
                # httpx's replies are cycles, so their pictures stay until a collection.
                runner.get_loop().call_later(STARTING_SECONDS, gc.set_threshold, 5_000)
                sys.exit(runner.run(command(**arguments)))
        except ImageLoopError as error:
            say_error(error)
            sys.exit(WRONG_USAGE if isinstance(error, BadInput | BadSettings) else FAILED)
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        finally:
            gc.freeze()  # Or Python spends half a second on its way out, taking the libraries apart.

    return run


def _choose_profile(_context: click.Context, _option: click.Parameter, profile: str | None) -> None:
    if profile:
        os.environ["IMAGELOOP_PROFILE"] = profile


def _file_or_folder(_context: click.Context, _option: click.Parameter, out: str | None) -> Path | None:
    if out and out.endswith(("/", os.sep)):
        try:
            os.makedirs(out, exist_ok=True)
        except OSError as error:
            raise click.BadParameter(str(error.strerror)) from None
    return Path(out) if out else None


profile_option = click.option(
    "--profile",
    type=click.Choice(["ovh", "openai", "horde", "local", "sandbox"]),
    expose_value=False,
    callback=_choose_profile,
    help="Where the models run; the same as IMAGELOOP_PROFILE. On horde, volunteers see the prompt.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
out_option = click.option("--out", type=click.Path(), callback=_file_or_folder, help="A file, or a folder/.")
id_argument = click.argument("run_id", metavar="ID")
