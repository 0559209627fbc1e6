"""Starting a run and seeing it through, for `run` and `rerun`."""

import asyncio
from pathlib import Path
from shlex import quote

import click

from imageloop.callbacks import check_callback
from imageloop.cli.delivery import check_writable, deliver, print_json
from imageloop.cli.hosting import Stopped, await_webhooks, own_worker
from imageloop.cli.matching import hand_over, is_served, is_stale_toy
from imageloop.cli.progress import follow
from imageloop.cli.shell import INTERRUPTED, TERMINATED, say
from imageloop.client import Client, new_id
from imageloop.client.connection import uses_cluster
from imageloop.domain.model import parse
from imageloop.domain.request import Named, Request
from imageloop.errors import BadInput, Conflict


async def see_through(
    client: Client, request: Request, run_id: str | None, out: Path | None, as_json: bool, detach: bool
) -> int:
    run_id = new_id() if run_id is None else parse(Named, {"id": run_id}).id
    check_writable(out)
    if detach:
        if out:
            raise BadInput("--out: a detached run has no picture yet; give it to `imageloop result`")
        hand_over(client)
        await client.submit(request, id=run_id)
        await announce(client, run_id, lone=False)
        if as_json:
            print_json({"id": run_id})
        else:
            click.echo(run_id)
        return 0

    if finished := await client.manifest(run_id):
        if is_stale_toy(client, finished.result):
            raise Conflict(f"id: run {run_id} was drawn by the sandbox; choose a new id for real models")
        await client.submit(request, id=run_id)
        say(f"Run {run_id} has finished before; nothing is drawn again.")
        return await deliver(client, await client.ending(run_id), out, as_json)
    if not uses_cluster():
        check_callback(client.settings, request.callback_url)

    started = False
    try:
        async with own_worker(client):
            await client.submit(request, id=run_id)
            started = True
            await announce(client, run_id, lone=not is_served(client))
            status = await deliver(client, await follow(client, run_id), out, as_json)
            started = False
            await await_webhooks(client, [run_id] if request.callback_url else [])
            return status
    except (asyncio.CancelledError, Stopped) as stop:
        if started:
            say_how_to_go_on(client, run_id)
        return TERMINATED if isinstance(stop, Stopped) else INTERRUPTED


async def announce(client: Client, run_id: str, *, lone: bool) -> None:
    say(f"Run {run_id}")
    if url := (await client.cluster()).temporal.run_url(run_id):
        say(
            f"Temporal UI: {url}"
            + (" (closes with this command; `imageloop ui` opens it again)" if lone else "")
        )


def say_how_to_go_on(client: Client, run_id: str) -> None:
    name = quote(run_id)
    if is_served(client):
        say(f"Run {run_id} goes on. `imageloop watch {name}` follows it; `imageloop cancel {name}` stops it.")
    else:
        say(
            f"Run {run_id} is paused. `imageloop resume` finishes it, and `imageloop cancel {name}` drops it."
        )
