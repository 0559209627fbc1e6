"""Handing a result to the user: the picture in a file, the result on standard output, an exit status."""

import hashlib
from contextlib import suppress
from pathlib import Path

import click

from imageloop.cli.common import ACCEPTED, FAILED, NOT_ACCEPTED, print_json, say, say_error
from imageloop.cli.event_lines import NO_WORKER, judgement, status_lines
from imageloop.client import Client
from imageloop.domain.file_names import file_name
from imageloop.domain.phrases import standing, totals
from imageloop.domain.result import Status
from imageloop.domain.text import one_line


def show(status: Status, as_json: bool, *, rounds: bool = True) -> None:
    if as_json:
        print_json(status.model_dump(mode="json"))
    else:
        for line in status_lines(status, rounds=rounds):
            click.echo(one_line(line, 1000))
    if status.waiting_for_worker:
        say(NO_WORKER)


async def deliver(client: Client, result: Status, out: Path | None, as_json: bool) -> int:
    path = None
    if result.best and out and not out.is_dir():
        was = _digest(out)
        path = await client.save(result, out)
        if was and was != _digest(path):
            say(f"Replaced {path}" + ("." if result.accepted else ", with a picture that was not accepted."))
    elif result.best:  # A name that nobody chose must not replace somebody's file.
        name = file_name(result.id, result.best.image)
        path = await client.save(result, (out or Path()) / name, replace=False)
    if result.error:
        say_error(result.error)
    else:
        best = f" Best: {judgement(result.best)}" if result.best and not result.accepted else ""
        say(f"{standing(result)} ({totals(result)}).{best}")
    if as_json:
        print_json(result.model_dump(mode="json") | {"file": path and str(path.absolute())})
    elif path and path.is_file() and not path.is_relative_to("/dev"):
        click.echo(path.absolute())
    return exit_status(result)


def _digest(path: Path) -> str | None:
    """Of a file that has something in it. A shell's `>` leaves an empty one behind /dev/stdout."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def exit_status(result: Status) -> int:
    return ACCEPTED if result.accepted else NOT_ACCEPTED if result.best else FAILED
