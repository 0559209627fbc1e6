"""`imageloop run` and `rerun`."""

import asyncio
import json
from pathlib import Path
from shlex import quote
from typing import Any

import click

from imageloop.cli.common import (
    async_command,
    id_argument,
    json_option,
    out_option,
    profile_option,
    say,
)
from imageloop.cli.flags import given, request_flags
from imageloop.cli.follow import follow
from imageloop.cli.output import deliver
from imageloop.cli.own_worker import (
    Stopped,
    await_webhooks,
    own_worker,
    stop_status,
)
from imageloop.client import Client
from imageloop.client.deployment import Embedded
from imageloop.domain.model import parse
from imageloop.domain.names import TASK_QUEUE
from imageloop.domain.request import Request
from imageloop.errors import BadInput, Unavailable
from imageloop.storage.files import check_writable
from imageloop.worker.standalone import check_for_own_worker, prepare

new_id_option = click.option("--id", "new_id", help="Name the run. The same id again attaches to it.")
detach_option = click.option("--detach", is_flag=True, help="Print the id and leave the work to `serve`.")


@click.command()
@click.argument("prompt")
@request_flags()
@new_id_option
@out_option
@json_option
@detach_option
@profile_option
@async_command
async def run(
    prompt: str, new_id: str | None, out: Path | None, as_json: bool, detach: bool, **flags: Any
) -> int:
    """Draw a picture, check it, and repeat until it is right."""
    async with Client() as client:
        request = parse(Request, await client.with_uploads({"prompt": prompt} | given(flags)))
        return await run_request(client, request, new_id, out, as_json, detach)


async def run_request(
    client: Client, request: Request, run_id: str | None, out: Path | None, as_json: bool, detach: bool
) -> int:
    check_writable(out)
    if detach:
        if out:
            raise BadInput("--out: a detached run has no picture yet; give it to `imageloop result`")
        client.queue = _detached_queue(client)
        await client.check(request)
        run_id = await client.submit(request, id=run_id)
        await _announce(client, run_id)
        click.echo(json.dumps({"id": run_id}) if as_json else run_id)
        return 0

    run_id, finished = await prepare(client, request, run_id)
    if finished:
        say(f"Run {run_id} has finished before; nothing is drawn again.")
        return await deliver(client, await client.ending(run_id), out, as_json)
    await check_for_own_worker(client, request)

    is_open = False
    try:
        async with own_worker(client):
            await client.submit(request, id=run_id)
            is_open = True
            await _announce(client, run_id)
            status = await deliver(client, await follow(client, run_id), out, as_json)
            is_open = False
            await await_webhooks(client, [run_id] if request.callback_url else [])
            return status
    except (asyncio.CancelledError, Stopped) as stop:
        if is_open:
            _say_how_to_go_on(client, run_id)
        return stop_status(stop)


def _detached_queue(client: Client) -> str:
    """That of a running `serve` or `worker` with this command's providers."""
    deployment, settings = client.deployment, client.settings
    if not deployment.is_served(TASK_QUEUE):
        raise Unavailable("--detach needs `imageloop serve` to be running, or nothing would work on the run")
    if not isinstance(deployment, Embedded) or not settings.names_providers:
        return TASK_QUEUE
    if not deployment.is_served(settings.own_queue):
        raise Unavailable("--detach: the running `imageloop serve` has other providers than this command")
    deployment.check_terms()
    return settings.own_queue


def _is_served(client: Client) -> bool:
    return client.deployment.is_served(client.queue or TASK_QUEUE)


async def _announce(client: Client, run_id: str) -> None:
    say(f"Run {run_id}")
    if url := (await client.cluster()).temporal.run_url(run_id):
        closes = "" if _is_served(client) else " (closes with this command; `imageloop ui` opens it again)"
        say(f"Temporal UI: {url}{closes}")


def _say_how_to_go_on(client: Client, run_id: str) -> None:
    name = quote(run_id)
    if _is_served(client):
        say(f"Run {run_id} goes on. `imageloop watch {name}` follows it; `imageloop cancel {name}` stops it.")
    else:
        say(
            f"Run {run_id} is paused. `imageloop resume` finishes it, and `imageloop cancel {name}` drops it."
        )


@click.command()
@id_argument
@click.option("--from-round", type=int, help="The first round to draw anew. Default: the one after its last.")
@click.option("--prompt", help="Other words than the run's own.")
@click.option("--change", metavar="WORDS", help="Edit its best picture as these words say, or draw it anew.")
@request_flags(show_defaults=False)
@new_id_option
@out_option
@json_option
@detach_option
@profile_option
@async_command
async def rerun(
    run_id: str,
    from_round: int | None,
    change: str | None,
    new_id: str | None,
    out: Path | None,
    as_json: bool,
    detach: bool,
    **flags: Any,
) -> int:
    """Start a new run that keeps an ended run's earlier rounds.

    A flag that you leave out keeps that run's value.
    """
    async with Client() as client:
        request = await client.rerun_request(run_id, from_round, change=change, **given(flags))
        return await run_request(client, request, new_id, out, as_json, detach)
