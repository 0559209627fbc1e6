"""A batch's two activities. What they use loads late, as most workers never see a batch."""

from temporalio import activity

from imageloop.activities.paid.failures import retried_while_the_store_is_down
from imageloop.activities.paid.in_flight import heartbeating
from imageloop.activities.resources import Resources
from imageloop.domain.batch.messages import Next, Opening, Turn
from imageloop.providers.base import Progress


async def open_batch(resources: Resources, opening: Opening) -> str:
    """Store the rows that the workflow was started with, if any. It returns the batch's id."""
    from imageloop.batches.actions import open_for_workflow

    with heartbeating(Progress()), retried_while_the_store_is_down():
        return await open_for_workflow(resources.client, opening.argument, str(activity.info().workflow_id))


async def batch_turn(resources: Resources, turn: Turn) -> Next:
    from imageloop.batches.turns import take_turn

    with heartbeating(Progress()), retried_while_the_store_is_down():
        return await take_turn(resources.client, turn, str(activity.info().workflow_id))
