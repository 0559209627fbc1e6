"""SIGKILL for whoever, in whichever step. The stand-in models count the calls."""

import threading
import time

import httpx
import pytest
from standardwebhooks import Webhook

from tests.support.machine import Machine, free_port
from tests.support.models import answered, until
from tests.support.wire import Wire
from tests.workflows.test_review import HOOKS, SECRET

RUN = ("run", "a red cat", "--candidates", 1, "--refine", "on_miss", "--id", "crash", "--json")
WITHOUT_A_CRASH = {"checks": 1, "generate": 2, "critique": 2, "refine": 1}
# In which call of each step the crash comes: round 2, except that the checks are written only once.
FATAL_CALL = {"checks": 1, "refine": 1, "generate": 2, "critique": 2}


def hold(models, step):
    """Round 1 misses and round 2 passes. Returns two events: the fatal call has come, and it may finish."""
    arrived, release = threading.Event(), threading.Event()
    answers = dict.fromkeys(FATAL_CALL, models.usual) | {
        "critique": lambda call: answered(*["red"] * (models.count("critique") == 1))(call)
    }

    def respond(call):
        if models.step_of(call) == step and models.count(step) == FATAL_CALL[step]:
            time.sleep(1)  # So that a step beside this one has finished.
            arrived.set()
            release.wait(120)
        return answers[models.step_of(call)](call)

    for each in FATAL_CALL:
        models.script(each, respond)
    return arrived, release


def assert_whole(result, models, repeated=None):
    assert (result["accepted"], len(result["rounds"])) == (True, 2)
    assert result["usage"]["images"] == models.count("generate")
    assert result["usage"]["calls"] == models.count("refine", "checks", "critique")
    calls = {step: models.count(step) for step in WITHOUT_A_CRASH}
    assert calls == {step: count + (step == repeated) for step, count in WITHOUT_A_CRASH.items()}


def steps(*quick):
    return pytest.mark.parametrize(
        "step", [step if step in quick else pytest.param(step, marks=pytest.mark.slow) for step in FATAL_CALL]
    )


@steps("generate")
def test_the_worker_dies(machine, models, tmp_path, step):
    arrived, _ = hold(models, step)
    with Machine(tmp_path / "laptop", TEMPORAL_ADDRESS=machine.temporal()) as laptop:
        worker, run = machine.worker(), laptop.spawn(*RUN)
        assert arrived.wait(60)
        worker.kill()
        machine.worker()

        assert_whole(run.finished().json, models, repeated=step)  # Only the call that was in flight
        assert laptop.run("replay", "crash", "--json").json["same"]


@steps()
@pytest.mark.parametrize("finishes", ["while it is down", "after it is back"])
def test_the_server_dies(machine, models, tmp_path, step, finishes):
    arrived, release = hold(models, step)
    with Machine(tmp_path / "cluster") as cluster:
        keeper = cluster.spawn("ui").says("Open until")
        machine.env["TEMPORAL_ADDRESS"] = cluster.address
        machine.worker()
        run = machine.spawn(*RUN)
        assert arrived.wait(60)
        keeper.kill()
        cluster.kill_server()
        if finishes == "while it is down":
            release.set()
        time.sleep(8)  # Longer than the heartbeat's timeout
        cluster.temporal()
        time.sleep(5)
        release.set()

        assert_whole(run.finished().json, models)


@steps()
def test_the_server_dies_then_the_call_finishes_then_the_worker_dies(machine, models, tmp_path, step):
    arrived, release = hold(models, step)
    with Machine(tmp_path / "cluster") as cluster:
        keeper = cluster.spawn("ui").says("Open until")
        machine.env["TEMPORAL_ADDRESS"] = cluster.address
        worker, run = machine.worker(), machine.spawn(*RUN)
        assert arrived.wait(60)
        for process in (run, keeper, cluster.server()):
            process.kill()
        release.set()
        until(lambda: worker.err.count(f'"step": "{step}"') == FATAL_CALL[step])
        worker.kill()
        cluster.temporal()
        machine.worker()

        assert_whole(machine.run(*RUN).json, models)


@steps("critique")
def test_the_embedded_server_dies_under_its_command(machine, models, step):
    arrived, release = hold(models, step)
    run = machine.spawn(*RUN)
    assert arrived.wait(60)
    machine.kill_server()
    release.set()

    assert_whole(run.finished().json, models)


@steps()
@pytest.mark.parametrize("server", ["is orphaned", "dies too"])
def test_the_command_dies_with_its_worker(machine, models, step, server):
    arrived, _ = hold(models, step)
    run = machine.spawn(*RUN)
    assert arrived.wait(60)
    run.kill()
    if server == "dies too":
        machine.kill_server()

    assert_whole(machine.run("resume", "--json").json, models, repeated=step)
    assert not machine.server()


@pytest.mark.slow
def test_a_cancel_that_came_while_no_worker_was_up_starts_no_further_call(machine, models):
    arrived, _ = hold(models, "generate")
    machine.env["TEMPORAL_ADDRESS"] = machine.temporal()
    worker, run = machine.worker(), machine.spawn(*RUN)
    assert arrived.wait(60)
    worker.kill()
    calls = models.count()
    time.sleep(8)  # Now the step waits in the queue, ahead of the cancel.
    machine.run("cancel", "crash")
    machine.worker()

    assert run.finished().json["state"] == "cancelled" and models.count() == calls


@pytest.mark.slow
def test_a_first_start_that_was_cut_short_leaves_nothing_in_the_way(machine):
    run = machine.spawn(*RUN)
    until((machine.home / "embedded" / "temporal.db").exists)
    run.kill()
    until(machine.server).kill()

    assert machine.run(*RUN).returncode == 0


@pytest.mark.slow
def test_a_review_and_an_undelivered_webhook_outlive_the_service(machine):
    service, port = machine.serve(**HOOKS), free_port()
    hooked = {"prompt": "a cat", "id": "hooked", "callback_url": f"http://127.0.0.1:{port}"}
    assert httpx.post(f"{service.url}/v1/runs?wait=50", json=hooked, timeout=60).json()["accepted"]
    httpx.post(f"{service.url}/v1/runs", json={"prompt": "a dog", "id": "waits", "review": True})
    until(lambda: httpx.get(f"{service.url}/v1/runs/waits").json()["review"] == "waiting")
    service.kill()
    machine.kill_server()

    with Wire(lambda _: "", port) as receiver:
        url = machine.serve(port=service.port, **HOOKS).url
        assert httpx.post(f"{url}/v1/runs/waits/review", json={"action": "approve"}).status_code == 202
        until(lambda: httpx.get(f"{url}/v1/runs/waits").json()["accepted"])
        call = until(lambda: receiver.calls, 60)[0]
    picture_url = Webhook(SECRET).verify(call.body, call.headers)["best"]["image"]["url"]
    assert httpx.get(picture_url).status_code == 200
