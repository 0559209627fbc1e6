"""The list of runs: open ones from Temporal, then ended ones from the store's index."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from imageloop.client.connection import uses_cluster
from imageloop.domain.result import Page, Summary
from imageloop.errors import BadInput, NotFound, Unavailable

if TYPE_CHECKING:
    from imageloop.client import Client


async def page_of_runs(client: "Client", limit: int, after: str | None) -> Page:
    source, _, position = (after or "temporal:").partition(":")
    if source not in ("temporal", "store") or not position.isascii():
        raise BadInput("after: not a value that `next` gave")
    runs: list[Summary] = []
    warnings = []
    if source == "temporal":
        try:
            # A client with no share in the cluster's store gets the ended runs from Temporal too.
            runs, token = await _from_temporal(client, limit, position, only_open=await client.shares_store())
        except Unavailable as error:
            token, warnings = "", [f"Only stored runs are listed: {error}"]
        if token:
            return Page(runs=runs, next=f"temporal:{token}")
        position = ""
    ended, key = await asyncio.to_thread(client.archive.page, limit - len(runs), position)
    listed = {run.id for run in runs}
    runs += [run for run in ended if run.id not in listed]
    return Page(runs=runs, next=None if key is None else f"store:{key}", warnings=warnings)


async def _from_temporal(
    client: "Client", limit: int, token: str, *, only_open: bool
) -> tuple[list[Summary], str]:
    if not uses_cluster() and not (client.settings.home / "embedded" / "temporal.db").exists():
        return [], ""
    cluster = await client.cluster()
    ids, token = await cluster.page(limit, token, only_open=only_open)

    async def summary(run_id: str) -> Summary | None:
        with suppress(NotFound):
            status = await client.status(run_id)
            # Temporal's listing lags, and a run that has just ended is in the index already.
            return Summary.of(status) if status.state == "running" or not only_open else None
        return None

    return [run for run in await asyncio.gather(*map(summary, ids)) if run], token
