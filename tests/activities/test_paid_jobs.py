"""A paid job is never thrown away: not by an outage, a fallback, a restart of its id, or a reset."""

import random
import time
import uuid
from contextlib import suppress

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from imageloop import RunFailed
from imageloop.providers.horde import Horde
from imageloop.providers.jobs import JobGenerator
from imageloop.worker import plugin
from tests.support.fake_queues import QUEUES, FakeFal
from tests.support.models import answered, eventually, picture
from tests.support.wire import Answer, png

ONE = {"strategy": "classic", "max_rounds": 1}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """Quick polls, and a lone command that gives up on any other outage at once."""
    monkeypatch.setattr(plugin, "LONE_OUTAGE_SECONDS", 0)
    for kind in (JobGenerator, Horde):
        monkeypatch.setattr(kind, "poll_seconds", 0.02)


def hosted(service, kind="fal"):
    settings = {"KIND": kind, "URL": service.url, "MODEL": QUEUES[kind][1], "PRICE": "1"}
    return {f"IMAGELOOP_GENERATOR__{name}": value for name, value in settings.items()}


@pytest.fixture
def fal():
    with FakeFal() as service:
        yield service


def fail_polls(service, status, times=10**9):
    left = iter(range(times))
    service.respond = lambda call: (
        Answer("", status) if "job-" in call.path and next(left, None) is not None else service.route(call)
    )


async def reset(client, run_id, to_task):
    """To the end of one of its workflow tasks, counted from 0."""
    temporal = (await client.cluster()).client
    history = await temporal.get_workflow_handle(run_id).fetch_history()
    tasks = [
        each.event_id for each in history.events if each.HasField("workflow_task_completed_event_attributes")
    ]
    await temporal.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=temporal.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run_id),
            workflow_task_finish_event_id=tasks[to_task],
            request_id=str(uuid.uuid4()),
        )
    )
    return temporal.get_workflow_handle(run_id)


@pytest.mark.parametrize(("status", "fallback"), [(503, False), (500, True)])
async def test_a_job_that_is_out_is_waited_for(start_worker, models, fal, status, fallback):
    other = {"IMAGELOOP_FALLBACK__KIND": "a1111", "IMAGELOOP_FALLBACK__URL": models.url} if fallback else {}
    client = await start_worker(**hosted(fal), **other, IMAGELOOP_GENERATOR__ATTEMPTS=1)
    fail_polls(fal, status, times=7)
    result = await client.run("a cat", **ONE)

    assert (result.accepted, result.usage.cost) == (True, 1)
    assert (len(fal.submissions), fal.cancelled, models.count("generate")) == (1, [], 0)


async def test_a_restarted_id_goes_on_with_its_job_and_its_account(start_worker, models, fal):
    client, run_id = await start_worker(**hosted(fal), IMAGELOOP_OUTAGE_SECONDS=0), str(uuid.uuid4())
    fail_polls(fal, 503)
    with pytest.raises(RunFailed, match="503"):
        await client.run("a cat", id=run_id, **ONE)
    fal.respond = fal.route
    result = await client.run("a cat", id=run_id, **ONE)

    assert (result.accepted, result.usage.cost, result.usage.calls) == (True, 1, models.count())
    assert (len(fal.submissions), fal.cancelled, models.count("refine")) == (1, [], 1)
    assert result.best.seed == fal.submissions[0]["seed"]


async def test_a_restarted_id_uses_no_reply_of_another_model(start_worker, models):
    run_id = str(uuid.uuid4())
    models.script("generate", Answer("no", 404))
    with pytest.raises(RunFailed, match="404"):
        await (await start_worker()).run("a cat", id=run_id, **ONE)
    models.script("generate", models.usual)
    result = await (await start_worker(IMAGELOOP_REFINER__MODEL="another")).run("a cat", id=run_id, **ONE)
    assert result.accepted and models.count("refine") == 2


async def test_a_restart_after_blank_pictures_draws_again(client, models):
    run_id = str(uuid.uuid4())
    models.script("generate", picture(png(side=1)))
    with pytest.raises(RunFailed, match="blank"):
        await client.run("a cat", id=run_id, **ONE)
    models.script("generate", models.usual)
    result = await client.run("a cat", id=run_id, **ONE)
    assert result.accepted and result.usage.images == models.count("generate") == 4


@pytest.mark.parametrize("to_task", [0, 1])
async def test_a_run_that_is_reset_has_one_account_and_one_ending(start_worker, models, fal, to_task):
    def hold_the_third(call):
        fal.held = "job-3" in call.path and not was_reset
        fal.picture = png(len(fal.submissions))
        return fal.route(call)

    client, was_reset, fal.respond = await start_worker(**hosted(fal)), False, hold_the_third
    models.script("critique", answered("cat"))
    run_id = await client.start("a cat", max_cost=3, max_rounds=9, candidates=1, mend=False)
    await eventually(lambda: fal.held)
    handle, was_reset = await reset(client, run_id, to_task), True
    ending = await handle.result()

    assert (ending["stop_reason"], ending["usage"]["cost"], len(ending["rounds"])) == ("budget", 3, 3)
    assert (len(fal.submissions), fal.cancelled) == (3, [])

    models.script("critique", models.usual)
    assert await (await reset(client, run_id, to_task)).result() == ending
    result = await client.result(run_id)
    assert (result.stop_reason, result.usage.cost, len(fal.submissions)) == ("budget", 3, 3)


@pytest.mark.slow
async def test_a_cancel_during_a_slow_submission_cancels_the_job_when_its_id_comes(start_worker, fal):
    def slowly(call):
        time.sleep(9 if call.method == "POST" else 0)
        return fal.route(call)

    client, fal.respond, fal.held = await start_worker(**hosted(fal)), slowly, True
    run_id = await client.start("a cat", **ONE)
    await eventually(lambda: any(call.method == "POST" for call in fal.calls))
    await client.cancel(run_id)
    assert await eventually(lambda: fal.cancelled, 20) == ["job-1"]


STAGES = ["submit", "poll", "download"]
FAULTS = [
    None,
    Answer("", 500),
    Answer("", 503),
    Answer("", 429, {"Retry-After": 1}),
    "<html>",
    Answer("", 404),
]


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("kind", QUEUES)
async def test_with_any_fault_at_any_stage_the_jobs_are_those_reported_and_within_budget(
    start_worker, models, kind
):
    """The service may do the work and lose its reply. A submission that it turns away is no job."""
    chance = random.Random(kind)
    models.script("critique", answered("cat"))
    with QUEUES[kind][0]() as service:
        client = await start_worker(**hosted(service, kind))

        def faulty(call, usual):
            at = "download" if call.path == "/picture" else "poll" if "job-" in call.path else "submit"
            if at != stage or (at == "submit" and call.method != "POST") or next(left, None) is None:
                return usual(call)
            if at == "submit" and getattr(fault, "status", 500) == 500:
                usual(call)
            return fault

        service.respond = lambda call: faulty(call, service.route)
        service.files.respond = lambda call: faulty(call, lambda _: png(len(service.submissions)))
        for stage, fault in [(stage, fault) for stage in STAGES for fault in FAULTS]:
            times = chance.randint(1, 3) if stage == "submit" or fault == FAULTS[3] else chance.randint(5, 9)
            before, left, run_id = len(service.submissions), iter(range(times)), str(uuid.uuid4())
            with suppress(RunFailed):
                await client.run("a cat", id=run_id, max_cost=2, candidates=1, refine="never", mend=False)
            result, jobs = await client.status(run_id), len(service.submissions) - before

            assert jobs == result.usage.images == result.usage.cost <= 2, (stage, fault)
            if stage != "submit" and fault != FAULTS[-1] and (stage, fault) != ("download", "<html>"):
                assert len(result.rounds) == 2 and not service.cancelled, (stage, fault)  # No job was lost.
