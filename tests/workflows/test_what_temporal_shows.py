"""Temporal is told the truth: about attempts, failures, pauses, cancels, and where a run stands."""

import asyncio

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.api.workflowservice.v1 import PauseActivityRequest, UnpauseActivityRequest
from temporalio.client import WorkflowExecutionStatus

from imageloop import Review, RunFailed
from imageloop.domain.text import markdown_text
from tests.support.models import answered, eventually, hung_up, scored
from tests.support.wire import Answer


async def handle_of(client, run_id):
    return (await client.cluster()).client.get_workflow_handle(run_id)


async def details_of(client, run_id):
    handle = await handle_of(client, run_id)
    return (await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)).current_details


async def recorded(client, run_id, kind):
    events = (await (await handle_of(client, run_id)).fetch_history()).events
    return [
        getattr(each, f"{kind}_event_attributes")
        for each in events
        if each.HasField(f"{kind}_event_attributes")
    ]


async def test_each_try_is_an_attempt_and_a_failed_step_is_failed(start_worker, models):
    client = await start_worker(IMAGELOOP_GENERATOR__ATTEMPTS=3, IMAGELOOP_GENERATOR__TIMEOUT=40)
    models.script("generate", Answer("out of memory", 500))
    with pytest.raises(RunFailed):
        await client.run("a cat", id=client.queue, strategy="classic", refine="never")

    (scheduled,) = await recorded(client, client.queue, "activity_task_scheduled")
    (started,) = await recorded(client, client.queue, "activity_task_started")
    (failed,) = await recorded(client, client.queue, "activity_task_failed")
    assert (scheduled.retry_policy.maximum_attempts, scheduled.start_to_close_timeout.seconds) == (3, 100)
    assert started.attempt == models.count("generate") == 3 and "out of memory" in failed.failure.message


async def test_no_call_is_made_while_an_activity_is_paused(start_worker, models):
    client = await start_worker(IMAGELOOP_GENERATOR__ATTEMPTS=20)
    models.script("generate", Answer("oops", 500))
    run_id = await client.start("a cat", strategy="classic", refine="never")
    await eventually(lambda: models.count("generate"))
    service = (await client.cluster()).client.workflow_service
    which = {
        "namespace": "default",
        "execution": WorkflowExecution(workflow_id=run_id),
        "id": "generate-1-1-0",
    }
    await service.pause_activity(PauseActivityRequest(**which))
    await asyncio.sleep(0.5)  # For an attempt that had begun
    calls = models.count("generate")
    await asyncio.sleep(2.5)
    assert models.count("generate") == calls
    assert [each.note for each in (await client.status(run_id)).activities] == ["paused in Temporal"]

    models.script("generate", models.usual)
    await service.unpause_activity(UnpauseActivityRequest(**which))
    assert (await client.result(run_id)).accepted


async def test_an_outage_is_named_in_the_details_and_its_retries_add_nothing_to_the_history(
    start_worker, models
):
    client = await start_worker(IMAGELOOP_GENERATOR__ATTEMPTS=1, IMAGELOOP_OUTAGE_SECONDS=600)
    models.script("generate", Answer("back soon", 503))
    run_id = await client.start("a cat", strategy="classic", refine="never")
    lengths = []
    for calls in (2, 4):
        await eventually(lambda calls=calls: models.count("generate") >= calls)
        lengths.append((await (await handle_of(client, run_id)).describe()).history_length)
    assert lengths[0] == lengths[1] < 36
    assert (
        "Waiting: the generator at" in (details := await details_of(client, run_id))
        and "back soon" in details
    )

    models.script("generate", models.usual)
    result = await client.result(run_id)
    assert (result.accepted, result.usage.images) == (True, 1)


async def test_a_cancelled_run_is_canceled_with_its_manifest_saved_and_is_not_drawn_again(client, models):
    models.script("critique", scored(0.3, "It is a dog."))
    models.script("generate", models.usual, lambda call: hung_up(call, 30) and None)
    run_id = await client.start("a cat", strategy="classic")
    await eventually(lambda: models.count("generate") == 2)
    details = await details_of(client, run_id)
    assert "Round 2 of 3. Now: draw picture 2.1." in details and "Prompt: refined prompt 2" in details
    assert "Picture 1.1: score 0.30, not accepted. It is a dog." in details

    await client.cancel(run_id)
    from_history = await (await client.cluster()).result(run_id)
    assert (await (await handle_of(client, run_id)).describe()).status == WorkflowExecutionStatus.CANCELED
    assert from_history == (await client.manifest(run_id)).result and from_history.usage.images == 2
    assert await client.run("a cat", strategy="classic", id=run_id) == from_history


async def test_the_details_mark_the_picked_picture_and_say_why_a_service_failed(client, models):
    models.script("refine", Answer({"error": "bad key"}, 401))
    models.script("critique", answered("cat"))
    run_id = await client.start("a cat, 3.5 m tall (really)!", max_rounds=1, candidates=2, review=True)
    async for event in client.events(run_id):
        if event.type == "review":
            await client.review(run_id, Review(action="approve", round=1, slot=2))

    details = await details_of(client, run_id)
    assert "Approved. Picture 1.2 was delivered." in details and "Picture 1.2 **(delivered)**" in details
    assert "Failed: the refiner at" in details and "IMAGELOOP_REFINER__API_KEY" in details
    assert "a cat, 3.5 m tall (really)!" in details and "\\" not in details


def test_words_stay_words_in_markdown():
    shown = markdown_text("![x](http://a.example) <b> *bold* __strong__ `code` a_b__c \\")

    assert not set(shown) & set("[]<>*`\\") and "://" not in shown and "__strong" not in shown
    assert "a_b__c" in shown
