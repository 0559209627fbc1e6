"""Histories and manifests that a release has written. They must work for ever: add more, and change none."""

import json
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from imageloop import Client, ImageLoopError, ImageLoopPlugin
from imageloop.domain.run import Run
from imageloop.storage.batches import Records
from imageloop.storage.manifests import manifest_key
from imageloop.storage.store import FolderStore
from imageloop.views.reports import run_report
from imageloop.worker.plugin import WORKFLOWS
from imageloop.worker.replaying import load_history, replay_history
from imageloop.workflows import decisions, inputs

RECORDED = Path(__file__).parents[1] / "recorded"


def each(pattern):
    paths = sorted(RECORDED.glob(pattern))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.name}")


def as_far_as(stored, read):
    """What was read, without the fields that later releases have added."""
    if isinstance(stored, dict):
        return {name: as_far_as(value, read[name]) for name, value in stored.items()}
    return [as_far_as(*pair) for pair in zip(stored, read, strict=True)] if isinstance(stored, list) else read


@each("*/*.history.json")
async def test_a_history_replays_to_the_same_decisions_and_within_temporals_sandbox(path):
    history = load_history(path)
    reader, differences = await replay_history(history)
    assert differences == [] and reader.status().id == path.name.split(".")[0]

    await Replayer(workflows=[], plugins=[ImageLoopPlugin()]).replay_workflow(history)
    # The plugin passes the workflows through, so only this holds them to the sandbox's rules.
    rules = SandboxRestrictions.default.with_passthrough_modules("imageloop.domain", "imageloop.errors")
    runner = SandboxedWorkflowRunner(restrictions=rules)
    await Replayer(workflows=WORKFLOWS, workflow_runner=runner).replay_workflow(history)


@each("*/*.manifest.json")
async def test_a_manifest_opens_whole(path):
    stored = json.loads(path.read_bytes())
    run_id, failed = stored["result"]["id"], stored["result"]["state"] == "failed"
    async with Client() as client:
        client.archive.store.put(manifest_key(run_id, failed=failed), path.read_bytes())
        manifest = client.archive.manifest(run_id, failed=failed)

        assert as_far_as(stored, manifest.model_dump(mode="json")) == stored
        assert Run(run_id, manifest.events).status() == manifest.result
        assert failed or stored["result"]["prompt"] in (await run_report(client, run_id)).page


@each("*/batches/*.history.json")
async def test_a_batchs_history_replays(path):
    replayer = Replayer(workflows=[], plugins=[ImageLoopPlugin()])
    history = WorkflowHistory.from_json(path.name.split(".")[0], path.read_text())

    assert not (await replayer.replay_workflow(history, raise_on_replay_failure=False)).replay_failure


def test_a_batchs_record_opens_whole():
    batch = Records(FolderStore(RECORDED / "format-3" / "batches" / "store")).get("catalogue")

    assert [(row.id, row.standing) for row in batch.rows] == [("circle", "accepted"), ("square", "review")]


def test_a_manifest_from_a_later_release_is_not_misread():
    stored = json.loads((RECORDED / "format-1" / "classic.manifest.json").read_bytes())
    archive = Client().archive
    archive.store.put(manifest_key("classic"), json.dumps(stored | {"version": 99}).encode())

    with pytest.raises(ImageLoopError, match="newer imageloop"):
        archive.manifest("classic")


async def test_replay_says_where_other_code_would_send_other_arguments(monkeypatch):
    monkeypatch.setattr(inputs, "attempts", lambda _: [])
    _, differences = await replay_history(load_history(RECORDED / "format-1" / "classic.history.json"))

    assert len(differences) == 1 and differences[0].startswith("Differs at round 2, refine: earlier was")


async def test_replay_says_where_other_code_would_take_other_steps(monkeypatch):
    monkeypatch.setattr(decisions, "stuck_checks", lambda _: [])
    _, differences = await replay_history(load_history(RECORDED / "format-1" / "checklist.history.json"))

    assert "other steps, from round 3, refine on" in differences[-1]
