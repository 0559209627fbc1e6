"""`imageloop resume`."""

import asyncio
from pathlib import Path
from shlex import quote

import click

from imageloop.batches import run_ids
from imageloop.batches.actions import waits_for
from imageloop.cli.common import (
    FAILED,
    async_command,
    json_option,
    profile_option,
    say,
)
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
from imageloop.domain.names import BATCH_WORKFLOW, TASK_QUEUE
from imageloop.errors import BadInput, Conflict
from imageloop.storage.batches import latest

LISTING_LAG_SECONDS = 1  # A run from just before a crash is listed only after the restart.


@click.command()
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="A folder for the pictures.")
@json_option
@profile_option
@async_command
async def resume(out: Path | None, as_json: bool) -> int:
    """Finish the runs that a crash or Ctrl-C left open."""
    async with Client() as client:
        if isinstance(client.deployment, Embedded):
            return await _finish_open_runs(client, client.deployment, out, as_json)
    say("Nothing to do: a cluster's workers go on with open runs by themselves.")
    return 0


async def _finish_open_runs(client: Client, embedded: Embedded, out: Path | None, as_json: bool) -> int:
    own_queue, cluster = client.settings.own_queue, await client.cluster()
    await asyncio.sleep(LISTING_LAG_SECONDS)
    runs, batches = await cluster.open_runs(), await cluster.open_runs(BATCH_WORKFLOW)
    served, own = embedded.is_served(TASK_QUEUE), {own_queue, client.settings.format_2_queue}
    # The runs of a `serve` that has stopped must not be finished with other providers than it had.
    takes_service_runs = served or embedded.last_served_with() in (None, *own)
    taken, queues = own | {TASK_QUEUE} if takes_service_runs else own, runs | batches
    ours = [name for name, queue in queues.items() if queue in taken]
    for name in queues.keys() - set(ours):
        say(f"Left open: {Conflict.other_providers(name)}")
    if not queues:
        say("No run is open.")
    statuses = [FAILED] if len(ours) < len(queues) else []
    if not ours:
        return max(statuses, default=0)
    try:
        if out:
            out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"--out: {out} can't be written ({error.strerror})") from None

    try:
        async with own_worker(client, [own_queue] if served else list({queues[run_id] for run_id in ours})):
            for run_id in [name for name in ours if name in runs]:
                say(f"Run {run_id}")
                batch_id = await asyncio.to_thread(run_ids.owner, client.archive, run_id)
                result = await follow(client, run_id, until_review=True)
                if result.state == "running":
                    say(f"Once you approve it, `imageloop result {quote(run_id)}` saves the picture.")
                elif not batch_id:  # A row's picture belongs in its batch's folder.
                    statuses.append(await deliver(client, result, out, as_json))
            await _finish_batches(client, batches.keys() & ours)
            await await_webhooks(client, ours)
    except (asyncio.CancelledError, Stopped) as stop:
        say("The open runs are paused. `imageloop resume` goes on with them.")
        return stop_status(stop)
    return FAILED if FAILED in statuses else max(statuses, default=0)


async def _finish_batches(client: Client, workflow_ids: set[str]) -> None:
    for found in await asyncio.to_thread(latest, client.archive.store) if workflow_ids else []:
        if found.workflow_id in workflow_ids:
            say(f"Batch {found.name}")
            while (batch := await client.batch(found.id)).at_work and not await waits_for(client, batch):
                await asyncio.sleep(0.5)
            say(f"{batch.summary}.")
            if batch.folder:
                say(f"Run its `imageloop batch` command again to put the pictures in {batch.folder}.")
