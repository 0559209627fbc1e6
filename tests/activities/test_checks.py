"""A reviewer's changes, from the review to the verdict, in the sandbox."""

import asyncio

import pytest

from imageloop import Review
from imageloop.sandbox.canvas import look
from imageloop.sandbox.scene import wants


async def reviewed(client, run_id, rounds):
    while (status := await client.status(run_id)).review != "waiting" or len(status.rounds) < rounds:
        await asyncio.sleep(0.05)
    return status


@pytest.mark.parametrize(
    ("change", "outcome", "avoid"),
    [
        ("make it two red circles on the right", "two red circles on the right", []),
        ("add a blue square", "a red circle, a blue square", ["squares"]),
    ],
)
async def test_after_a_change_a_picture_passes_only_if_it_shows_the_change(
    start_worker, change, outcome, avoid
):
    client = await start_worker(stand_ins=False, IMAGELOOP_PROFILE="sandbox")
    run_id = await client.start("a red circle", avoid=avoid, review=True, seed=2, candidates=6, max_rounds=1)
    await reviewed(client, run_id, 1)
    await client.review(run_id, Review(action="change", changes=change))
    status = await reviewed(client, run_id, 2)
    await client.cancel(run_id)

    judged = [each for each in status.rounds[1].candidates if each.score is not None]
    assert {each.accepted for each in judged} == {True, False}
    for each in judged:
        shapes = look(await client.picture(each.image))
        assert each.accepted == all(want.met_by(shapes) for want in wants(outcome))
        assert "square" not in each.negative_prompt
