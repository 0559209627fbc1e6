import asyncio
import signal
import stat
import uuid

import pytest
from temporalio.client import WorkflowFailureError

from imageloop import BadInput, Client, Conflict, ImageLoopError, Review
from imageloop.cli.output import deliver
from imageloop.config.settings import load_settings
from imageloop.storage.manifests import manifest_key
from tests.support.stored import store_run
from tests.support.wire import png


async def waiting_run(client):
    run_id = await client.start("a cat", candidates=1, review=True)
    async for event in client.events(run_id):
        if event.type == "review":
            return run_id


async def answers_at_once(run_id, *answers):
    """Each through a client of its own, as from several gateways."""

    async def answer(review):
        async with Client() as gateway:
            await gateway.cluster()
            await ready.wait()
            try:
                await gateway.review(run_id, review)
            except Conflict:
                return None
            return review

    ready = asyncio.Barrier(len(answers))
    return [taken for taken in await asyncio.gather(*map(answer, answers)) if taken]


async def test_of_answers_at_once_one_is_taken_and_the_others_are_told(client):
    run_id = await waiting_run(client)

    assert len(await answers_at_once(run_id, *[Review(action="approve")] * 4)) == 1
    assert (await client.result(run_id)).review == "approved"


@pytest.mark.slow
def test_with_no_worker_up_the_answer_that_was_taken_is_the_one_that_waits(machine, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", machine.temporal())
    run = machine.spawn("run", "a cat", "--review", "--id", "cat", TEMPORAL_ADDRESS="")
    run.says("imageloop review cat").kill()
    machine.processes[0].send_signal(signal.SIGSTOP)  # `ui` holds the server open, but is no worker now.

    async def answer():
        taken = await answers_at_once("cat", *(Review(action="change", changes=word) for word in "abc"))
        async with Client() as client:
            assert taken == [(await client.status("cat")).answer]

    asyncio.run(answer())


async def test_a_damaged_manifest_is_named_and_its_id_is_not_paid_for_again(client, models):
    run_id = str(uuid.uuid4())  # Temporal has forgotten it.
    store_run(client.archive, run_id)
    client.archive.store.put(manifest_key(run_id), b'{"version": 2, "exec')

    with pytest.raises(ImageLoopError, match=f"{manifest_key(run_id)}, is damaged"):
        await client.start("a cat", id=run_id)
    temporal = (await client.cluster()).client
    with pytest.raises(WorkflowFailureError) as failure:
        await temporal.execute_workflow("ImageLoop", {"prompt": "a cat"}, id=run_id, task_queue=client.queue)
    assert "is damaged" in str(failure.value.cause) and models.count() == 0
    assert (await client.run("a cat")).accepted


def test_an_empty_store_id_is_made_again():
    archive = Client().archive
    archive.store.put("store-id", b"")

    assert archive.identity() == archive.identity() != ""


async def test_a_requests_pictures_may_be_paths_or_bytes(client, tmp_path):
    (tmp_path / "mine.png").write_bytes(png("mine"))
    uploaded = await client.upload(png("mine"))

    for image in (tmp_path / "mine.png", "mine.png", png("mine"), uploaded.uri):
        fields = await client.with_uploads({"image": image, "mask": None, "references": [image]})
        assert fields == {"image": uploaded.uri, "mask": None, "references": [uploaded.uri]}
    assert (await client.run("a cat", image="mine.png", candidates=1)).best.parent == uploaded
    with pytest.raises(BadInput, match=r"^references: gone\.png can't be read"):
        await client.start("a cat", references=["gone.png"])


async def test_a_file_that_is_replaced_keeps_its_mode_and_is_named(tmp_path, capsys):
    client, out = Client(), tmp_path / "mine.png"
    result = store_run(client.archive, "near", ending="not-accepted").result
    out.write_bytes(b"mine")
    out.chmod(0o600)

    await deliver(client, result, out, as_json=False)

    assert stat.S_IMODE(out.stat().st_mode) == 0o600 and out.read_bytes() == png("near")
    assert f"Replaced {out}, with a picture that was not accepted." in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_result_waits_for_the_last_run_in_the_queue_of_a_worker_that_is_far_behind(machine):
    worker = machine.worker()

    async def queue():
        async with Client(load_settings(home=machine.home)) as client:
            await client.run("a cat", strategy="classic")
            worker.send_signal(signal.SIGSTOP)  # As with hundreds of runs in hand, it asks for no more.
            return [await client.start("a cat", strategy="classic") for _ in range(10)][-1]

    last = asyncio.run(queue())
    here, on_a_cluster = (machine.spawn("result", last, TEMPORAL_ADDRESS=at) for at in ("", machine.address))
    on_a_cluster.says("waits for a worker")
    worker.send_signal(signal.SIGCONT)

    assert (here.finished(200).returncode, on_a_cluster.finished().returncode) == (0, 0)
