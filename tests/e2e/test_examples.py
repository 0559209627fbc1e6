"""The examples for a Temporal project, run as their reader would, on one server with the sandbox."""

import asyncio
import json
import os
import sys

import pytest
from PIL import Image
from temporalio.client import Client, ScheduleOverlapPolicy

from imageloop.embedded.binary import temporal_binary
from tests.support.machine import ROOT

EXAMPLES = ROOT / "examples"


def run(service, *command):
    process = service.machine.launch(*command, TEMPORAL_ADDRESS=service.machine.address).finished()
    assert process.returncode == 0, process.out + process.err
    return process


def example(service, name):
    return run(service, sys.executable, EXAMPLES / name)


def test_a_users_worker_runs_the_loop_as_a_child_with_their_own_models(service):
    assert "listed" in example(service, "own_worker.py").out.splitlines()
    assert Image.open(service.machine.folder / "1046.png").getpixel((512, 512)) == (255, 0, 0)


def test_one_trace_holds_the_workflow_and_its_activities(service):
    lines = example(service, "tracing.py").out.splitlines()
    spans = [json.loads(line) for line in lines if line.startswith("{")]  # Temporal's SDK logs there too.
    traces = {span["name"]: span["context"]["trace_id"] for span in spans}

    activities = [f"RunActivity:imageloop.{step}" for step in ("refine", "checks", "generate", "critique")]
    names = ["StartWorkflow:ImageLoop", "RunWorkflow:ImageLoop", *activities]
    assert len({traces[name] for name in names}) == 1


async def test_a_schedule_starts_a_run_of_its_own_each_time(service):
    example(service, "schedule.py")
    temporal = await Client.connect(service.machine.address)
    schedule = temporal.get_schedule_handle("daily-banner")

    async def result(number):
        while len(actions := (await schedule.describe()).info.recent_actions) <= number:
            await asyncio.sleep(0.1)
        return await temporal.get_workflow_handle(actions[number].action.workflow_id).result()

    first = await result(0)
    await asyncio.sleep(1)  # The time in an id is in whole seconds.
    await schedule.trigger(overlap=ScheduleOverlapPolicy.ALLOW_ALL)
    second = await result(1)
    assert first["id"] != second["id"] and first["best"]["seed"] != second["best"]["seed"]


def test_another_namespace_gets_a_picture_through_nexus(service):
    operator = asyncio.run(temporal_binary()), "operator"
    run(service, *operator, "namespace", "create", "--namespace", "shop")
    target = "--target-namespace", "default", "--target-task-queue", "imageloop"
    run(service, *operator, "nexus", "endpoint", "create", "--name", "pictures", *target)

    answer = example(service, "nexus_caller.py").json
    assert service.machine.run("status", answer["run"], "--json").json["accepted"] == answer["accepted"]
    assert (service.machine.home / answer["picture"]).exists()


@pytest.mark.slow
def test_a_users_own_tests_pass_on_the_sandbox(service):
    pytest_alone = sys.executable, "-m", "pytest", "--config-file", os.devnull, "-p", "no:cacheprovider"
    assert "2 passed" in run(service, *pytest_alone, EXAMPLES / "test_own_workflow.py").out
