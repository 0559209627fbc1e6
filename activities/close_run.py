"""A run's last step: its account is closed, and its manifest stored."""

import asyncio

from temporalio import activity

from imageloop import telemetry
from imageloop.activities.paid.failures import retried_while_the_store_is_down
from imageloop.activities.resources import Resources
from imageloop.activities.storing import run_key
from imageloop.domain.messages import Closing, Manifest
from imageloop.domain.result import Status
from imageloop.domain.run import Run, portable
from imageloop.storage import setups
from imageloop.storage.accounts import Account


async def close_run(resources: Resources, closing: Closing) -> Status | None:
    """The stored result, if it is not the workflow's: a stopped call was counted, or it had ended before."""
    resources.steps.drop(activity.info().workflow_run_id)
    with retried_while_the_store_is_down():
        return await asyncio.to_thread(_store, resources, closing)


def _store(resources: Resources, closing: Closing) -> Status | None:
    info, (*events, ending) = activity.info(), closing.events
    account = Account(resources.archive.store, run_key(), execution=str(info.workflow_run_id))
    spent = account.close(failed=ending.type == "ended" and ending.state == "failed")
    run = Run(str(info.workflow_id), [*events, ending.updated(spent=spent)])
    manifest = Manifest(
        execution=str(info.workflow_run_id),
        request=run.request,
        result=run.status(),
        events=run.events,
        batch=closing.batch,
    )
    if run.request.rerun and not closing.batch:
        from imageloop.batches.collect import hand_in_rerun

        hand_in_rerun(resources.archive, manifest)
    stored = resources.archive.save(manifest)
    if stored is manifest:
        telemetry.ended(manifest.result)
        setups.remember(resources.archive.store, run)
    differs = stored.result != Run(run.id, closing.events).status()
    return portable(stored.result) if differs else None
