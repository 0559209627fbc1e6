"""`prune` beside real runs."""

import asyncio
import sys
import time
import uuid

import pytest

from imageloop import Client, RunFailed
from imageloop.client.pruning import prune
from imageloop.storage.pruning import find_old
from tests.support.machine import ROOT
from tests.support.models import scored
from tests.support.wire import Answer, png


@pytest.fixture
async def source(client, models):
    models.script("critique", scored(0.5), scored(0.7), scored(0.3))
    return await client.run("a cat", strategy="classic", id=str(uuid.uuid4()))


def pictures_of(result):
    return {candidate.image.uri for played in result.rounds for candidate in played.candidates}


async def until_review(client, run_id):
    async for event in client.events(run_id):
        if event.type == "review":
            return await client.status(run_id)


async def test_a_rerun_that_starts_during_a_prune_is_whole(client, source):
    pruning = find_old(client.archive, time.time(), [])
    run_id = await client.submit(await client.rerun_request(source.id, 3, review=True))
    pruning.carry_out()

    rerun = await until_review(client, run_id)
    assert rerun.rounds[:2] == source.rounds[:2] and all(map(client.archive.picture, pictures_of(rerun)))

    find_old(client.archive, time.time(), None).carry_out()
    assert await client.manifest(source.id) is None
    assert set(client.archive.store.keys("pictures")) == pictures_of(rerun)
    await client.cancel(run_id)


async def test_a_request_that_waits_for_a_worker_keeps_its_upload_and_its_source(
    start_worker, client, source
):
    async with Client(task_queue=f"test-{uuid.uuid4()}") as early:
        request = await early.rerun_request(source.id, 1, image=source.best.image, max_rounds=1)
        run_id = await early.submit(request)
        find_old(client.archive, time.time(), []).carry_out()

        assert (await (await start_worker(early.queue)).result(run_id)).best.parent == source.best.image


async def test_a_failed_id_that_is_started_again_during_a_prune_goes_on(client, models, monkeypatch):
    models.script("generate", Answer("no", 401), models.usual)
    run_id, loop = str(uuid.uuid4()), asyncio.get_running_loop()
    with pytest.raises(RunFailed):
        await client.run("a cat", id=run_id, candidates=1, review=True)

    def find_and_restart(archive, before, unstored, **options):
        pruning = find_old(archive, before, [], **options)
        start = client.start("a cat", id=run_id, candidates=1, review=True)
        asyncio.run_coroutine_threadsafe(start, loop).result()
        return pruning

    monkeypatch.setattr("imageloop.client.pruning.find_old", find_and_restart)
    assert [run.id for run in (await prune(client, time.time())).runs] == [run_id]

    assert await client.picture((await until_review(client, run_id)).best.image)
    await client.cancel(run_id)
    assert (await client.ending(run_id)).state == "cancelled"


async def test_a_terminated_run_is_pruned_with_its_pictures(client, models):
    run_id = await client.start("a cat", candidates=1, review=True, image=png("upload"))
    await until_review(client, run_id)
    temporal = await client.cluster()
    await temporal.client.get_workflow_handle(run_id).terminate()
    while not (
        tries := [
            one
            for one in await (await client.visible_runs()).unstored()
            if one.run_id == run_id and one.ended_at
        ]
    ):
        await asyncio.sleep(0.1)

    find_old(client.archive, time.time(), tries).carry_out()

    assert not [key for folder in ("pictures", "work") for key in client.archive.store.keys(folder)]


@pytest.mark.skipif(sys.platform == "win32", reason="it limits the size of files")
def test_prune_frees_space_when_nothing_can_be_written(machine):
    run_id = machine.run("run", "a cat", "--json").json["id"]
    # No file can grow, as on a full disk, so Temporal can't start. Output goes through a pipe.
    script = 'set -o pipefail; (ulimit -f 0; exec "$@") 2>&1 | cat'
    full = machine.launch(
        "bash", "-c", script, "-", sys.executable, ROOT / "starter.py", "prune", "--older-than", "0s"
    )

    assert full.finished().returncode == 0 and "Deleted 1 run and" in full.out, full.out
    assert not [path for name in ("pictures", "runs", "work") for path in (machine.home / name).rglob("*.*")]
    assert "No runs." in machine.run("list").err and run_id in full.out
