"""Finishing what the embedded system left open."""

import asyncio
from pathlib import Path
from shlex import quote

from imageloop.cli.delivery import deliver
from imageloop.cli.hosting import Stopped, await_webhooks, own_worker
from imageloop.cli.matching import served_with
from imageloop.cli.progress import follow
from imageloop.cli.shell import FAILED, INTERRUPTED, TERMINATED, say
from imageloop.client import Client
from imageloop.domain.names import TASK_QUEUE
from imageloop.embedded.leases import is_held
from imageloop.errors import BadInput, Conflict

LISTING_LAG_SECONDS = 1  # A run from just before a crash is listed only after the restart.


async def finish_open_runs(client: Client, out: Path | None, as_json: bool) -> int:
    own_queue, cluster = client.settings.own_queue, await client.cluster()
    await asyncio.sleep(LISTING_LAG_SECONDS)
    queues = await cluster.open_runs()
    served, last = is_held(client.settings.home, f"serves-{TASK_QUEUE}"), served_with(client.settings)
    takes_service_runs = served or not last.exists() or last.read_text() == own_queue
    taken = {own_queue, TASK_QUEUE} if takes_service_runs else {own_queue}
    ours = [run_id for run_id, queue in queues.items() if queue in taken]
    for run_id in queues.keys() - set(ours):
        say(f"Left open: {Conflict.other_providers(run_id)}")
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
            for run_id in ours:
                say(f"Run {run_id}")
                result = await follow(client, run_id, until_review=True)
                if result.state == "running":
                    say(f"After `imageloop review {quote(run_id)}`, `imageloop result` has its picture.")
                else:
                    statuses.append(await deliver(client, result, out, as_json))
            await await_webhooks(client, ours)
    except (asyncio.CancelledError, Stopped) as stop:
        say("The open runs are paused. `imageloop resume` goes on with them.")
        return TERMINATED if isinstance(stop, Stopped) else INTERRUPTED
    return FAILED if FAILED in statuses else max(statuses, default=0)
