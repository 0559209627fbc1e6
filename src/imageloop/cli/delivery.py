"""Handing a result to the user: the picture in a file, the result on standard output, an exit status."""

import json
import os
import re
from pathlib import Path
from typing import Any

import click

from imageloop.cli.event_lines import judgement
from imageloop.cli.shell import ACCEPTED, FAILED, NOT_ACCEPTED, say
from imageloop.client import Client
from imageloop.domain.phrases import standing, totals
from imageloop.domain.result import Image, Status
from imageloop.errors import BadInput
from imageloop.storage.runs import digest

_SAFE_NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))\w[\w.-]{0,79}", re.IGNORECASE)


def file_stem(run_id: str) -> str:
    """The id itself where every file system allows it; else a likeness that no other id shares."""
    if not _SAFE_NAME.fullmatch(run_id) or len(run_id.encode()) > 200:
        likeness = "-".join(re.findall(r"\w+", run_id))[:40] or "run"
        return f"{likeness}-{digest(run_id)[:8]}"
    return run_id


def file_name(run_id: str, image: Image) -> str:
    return file_stem(run_id) + Path(image.uri).suffix


def check_writable(out: Path | None) -> None:
    """Before anything is paid for."""
    if out:
        nearest = next(path for path in (out, *out.absolute().parents) if os.path.exists(path))
        if not os.access(nearest, os.W_OK) or (nearest != out and not nearest.is_dir()):
            raise BadInput(f"--out: {out} can't be written")


def print_json(value: Any) -> None:
    click.echo(json.dumps(value))  # In ASCII, so that no terminal acts on it and any encoding carries it.


async def deliver(client: Client, result: Status, out: Path | None, as_json: bool) -> int:
    path = None
    if result.best:
        path = await client.save(
            result, out if out and not out.is_dir() else await _free_path(client, result, out)
        )
    if result.error:
        say(f"Error: {result.error}")
    else:
        best = f" Best: {judgement(result.best)}" if result.best and not result.accepted else ""
        say(f"{standing(result)} ({totals(result)}).{best}")
    if as_json:
        print_json(result.model_dump(mode="json") | {"file": path and str(path.absolute())})
    elif path and path.is_file() and not path.is_relative_to("/dev"):
        click.echo(path.absolute())
    return exit_status(result)


async def _free_path(client: Client, result: Status, folder: Path | None) -> Path:
    """A name that nobody chose must not replace somebody's file."""
    assert result.best
    image = result.best.image
    path = (folder or Path()) / file_name(result.id, image)
    if path.exists() and path.read_bytes() != await client.picture(image):
        return path.with_stem(f"{path.stem}-{image.sha256[:8]}")
    return path


def exit_status(result: Status) -> int:
    return ACCEPTED if result.accepted else NOT_ACCEPTED if result.best else FAILED
