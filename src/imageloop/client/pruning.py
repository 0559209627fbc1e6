"""Deleting runs from the store and from Temporal: old ones, or those that are named."""

import asyncio
import secrets
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from imageloop.client import Client
from imageloop.client.listing import Listing
from imageloop.domain.batch import plan
from imageloop.domain.batch.outcomes import RunReport, settled
from imageloop.domain.batch.record import Batch, Row
from imageloop.domain.listing import Search
from imageloop.domain.names import webhook_id
from imageloop.errors import BadInput, NotFound, Unavailable
from imageloop.storage.batches import latest, page_key
from imageloop.storage.manifests import Damaged
from imageloop.storage.pruning import Pruning, Try, find_named, find_old

CANCEL_SECONDS = 10
LAST_CALL_SECONDS = 4  # Until a worker has heard of a cancel, it may still store a reply.
LISTING_LAG_SECONDS = 1


async def prune(client: Client, before: float, *, dry_run: bool = False) -> Pruning:
    await _check_store(client)
    archive, unstored, away = client.archive, list[Try](), None
    if has_temporal := client.deployment.may_have_runs():
        try:
            unstored = await (await client.visible_runs()).unstored()
        except Unavailable as error:  # As the embedded server is, on a full disk.
            away = error
    sole = await asyncio.to_thread(client.deployment.is_sole_user, archive)
    pruning = await asyncio.to_thread(find_old, archive, before, None if away else unstored, sole=sole)
    if away:
        pruning.warnings.append(f"runs that have no manifest were left alone, as {away}")
    if not dry_run:
        await asyncio.to_thread(pruning.carry_out)
        try:
            if has_temporal:
                await _forget_histories(client, [each for run in pruning.runs for each in run.tries])
        except Unavailable:
            pruning.warnings.append("Temporal still has these runs' histories; the next `prune` deletes them")
    return pruning


async def delete(client: Client, run_ids: Collection[str], user: str | None) -> Pruning:
    """These runs or this user's, whole, with the rows that batches have of them."""
    await _check_store(client)
    ids = set(run_ids)
    for run_id in ids:
        with suppress(Damaged):
            await client.status(run_id)  # So that a slip deletes none of them

    def is_doomed(row: Row) -> bool:
        own_runs = {row.open_run, row.shown.run if row.shown else ""}
        return bool(own_runs & ids) or (user is not None and row.request.user == user)

    batches = []
    for found in await asyncio.to_thread(latest, client.archive.store):
        with suppress(NotFound, Damaged):
            batch = await client.batch(found.id)
            if batch.run_ids & ids or any(map(is_doomed, batch.every_row)):  # First, so that no more start.
                batch = await client.update_batch(batch.id, lambda batch: plan.without_rows(batch, is_doomed))
                ids |= {row.open_run for row in batch.open_rows if is_doomed(row)}
                batches.append(batch)
    if user is not None:
        await asyncio.sleep(LISTING_LAG_SECONDS)
        listing = await Listing.of(client, Search(user=user))
        if listing.warnings:
            raise Unavailable(f"not all runs can be looked through: {listing.warnings[0]}")
        ids |= {entry.id for entry in listing.entries}

    tries, pictures = await _ended(client, ids), set[str]()
    for batch in batches:
        pictures |= await _forget_rows(client, batch, is_doomed, ids, user)
    pruning = await asyncio.to_thread(find_named, client.archive, tries, pictures)
    await asyncio.to_thread(pruning.carry_out)
    if client.deployment.may_have_runs():
        hooks = [Try(webhook_id(each.execution), "", 0) for each in tries if each.execution]
        await _forget_histories(client, [each for each in tries if each.execution] + hooks)
    return pruning


async def _ended(client: Client, ids: set[str]) -> list[Try]:
    """Every try of these runs, once none is open. One that no worker ends in time is terminated."""
    tries = [Try(run_id, "", 0) for run_id in ids]
    if not client.deployment.may_have_runs():
        return tries
    runs, deadline, was_open = await client.cluster(), time.monotonic() + CANCEL_SECONDS, []
    for run_id in ids:
        executions = await runs.executions(run_id)
        tries += [Try(run_id, execution, 0) for execution in executions]
        if any(executions.values()):
            was_open.append(run_id)
            await runs.cancel(run_id)
    for run_id in was_open:
        if not (await runs.vitals(run_id)).waiting_for_worker:
            with suppress(TimeoutError):
                await asyncio.wait_for(runs.result(run_id), max(deadline - time.monotonic(), 0.1))
        await runs.terminate(run_id, "it is being deleted")
    await asyncio.sleep(LAST_CALL_SECONDS if was_open else 0)
    return tries


async def _forget_rows(
    client: Client, batch: Batch, is_doomed: Callable[[Row], bool], ids: set[str], user: str | None
) -> set[str]:
    """What their runs cost stays in the batch's total. It returns the pictures that it no longer names."""
    reports = {}
    for run_id in {row.open_run for row in batch.open_rows} & ids:
        with suppress(NotFound, Damaged):
            reports[run_id] = RunReport(await client.status(run_id), await client.events_so_far(run_id))
    gone = [row for row in batch.retired if is_doomed(row)]

    def change(batch: Batch) -> Batch:
        batch = settled(batch, reports)
        kept = batch.updated(retired=[row for row in batch.retired if not is_doomed(row)])
        kept = kept.with_rows(
            lambda row: row.updated(runs={run: at for run, at in row.runs.items() if run not in ids})
        )
        used = {uri for row in kept.every_row for uri in row.request.pictures}
        uploads = {name: uri for name, uri in kept.pictures.items() if uri in used}
        if not kept.every_row:
            kept = kept.updated(defaults={}, reading={})
        defaults = {name: value for name, value in kept.defaults.items() if (name, value) != ("user", user)}
        return kept.updated(pictures=uploads, notes=[], draft=None, defaults=defaults)

    with suppress(NotFound):
        await client.update_batch(batch.id, change)
    if batch.draft:
        await asyncio.to_thread(client.archive.store.delete, page_key(batch.id, batch.draft.file))
    if await (runs := await client.cluster()).is_drawing(batch):
        await runs.wake(batch)
    return {uri for row in gone for uri in row.request.pictures}


async def _check_store(client: Client) -> None:
    if not await client.shares_store():
        raise BadInput(
            "this machine doesn't have the cluster's store; do it on a worker, or set IMAGELOOP_STORE"
        )


async def _forget_histories(client: Client, tries: list[Try]) -> None:
    """They name pictures that are gone. They are noted first, so that no outage leaves one for good."""
    store, shape = client.archive.store, TypeAdapter(list[Try])
    if tries:
        with suppress(Unavailable):
            await asyncio.to_thread(store.put, f"pruned/{secrets.token_hex(8)}", shape.dump_json(tries))
    notes = await asyncio.to_thread(lambda: {key: store.get(key) or b"" for key in store.keys("pruned")})
    for note in notes.values():
        with suppress(ValidationError):
            tries += shape.validate_json(note)
    for run_id, execution in {each[:2] for each in tries}:
        await (await client.cluster()).forget(run_id, execution)
    for key in notes:
        await asyncio.to_thread(store.delete, key)
