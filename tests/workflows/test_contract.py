"""The contract, as a plain Temporal client with none of our code meets it."""

import asyncio
import json
import uuid

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RawValue

from imageloop import Conflict, NotFound, RunFailed
from tests.support.models import answered, text_of
from tests.support.wire import Answer, completion


@pytest.fixture
async def plain(client, temporal_address):
    """Runs a workflow to its end, with these arguments."""
    temporal = await Client.connect(temporal_address)

    async def execute(*arguments, id=None):
        return await temporal.execute_workflow(
            "ImageLoop", args=arguments, id=id or str(uuid.uuid4()), task_queue=client.queue
        )

    return execute


async def test_a_plain_client_starts_a_run_and_reads_its_result(plain):
    result = await plain({"prompt": "Ein roter Kater 🐈", "must": None, "metadata": {"a": "b"}}, id="plain")

    assert (result["id"], result["accepted"], result["stop_reason"]) == ("plain", True, "accepted")
    assert (result["prompt"], result["metadata"]) == ("Ein roter Kater 🐈", {"a": "b"})
    assert set(result["best"]["image"]) == {"uri", "sha256", "media_type", "width", "height"}
    assert set(result["best"]["checks"][0]) == {"question", "probability", "passed", "kind"}
    assert set(result["usage"]) == {"images", "calls", "input_tokens", "output_tokens", "seconds", "cost"}
    assert result["best"] in result["rounds"][0]["candidates"]


BAD = {
    "prompt": [[], [{}], ["a cat"], [[1]], [{"prompt": 7}], [{"prompt": " "}], [{"prompt": "x" * 1_000_000}]],
    "request": [
        [{"prompt": "a"}, {"prompt": "b"}],
        [RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"{not json"))],
        [RawValue(Payload(metadata={"encoding": b"unheard-of"}, data=b"\xff"))],
    ],
    "max_round": [[{"prompt": "a", "max_round": 2}]],
    "max_rounds": [[{"prompt": "a", "max_rounds": value}] for value in (0, 21, "3", True, 2.5)],
    "threshold": [[{"prompt": "a", "threshold": value}] for value in (1.1, [], [0.5, "x"], float("nan"))],
    "size": [[{"prompt": "a", "size": value}] for value in ("big", "9000x9000", "8x8", "0:1", "100:1")],
    "must": [[{"prompt": "a", "must": value}] for value in ("a cat", ["x"] * 21, ["x" * 201])],
    "metadata": [[{"prompt": "a", "metadata": value}] for value in ({"a": 1}, {"a": "x" * 5000})],
    "candidates": [[{"prompt": "a", "strategy": "classic", "candidates": 2}]],
    "callback_url": [[{"prompt": "a", "callback_url": url}] for url in ("file:///x", "http://127.0.0.1:9/")],
    "image": [[{"prompt": "a", "image": value}] for value in ("/etc/hosts", "http://127.0.0.1:9/a.png")],
    "api_key": [[{"prompt": "a", "api_key": "secret-value"}]],
    "rerun": [[{"prompt": "a", "rerun": {"id": "nothing", "from_round": 1}}]],
}


async def test_a_bad_request_fails_the_run_and_names_the_field_before_any_call(plain, models):
    for field, cases in BAD.items():
        for arguments in cases:
            with pytest.raises(WorkflowFailureError) as failure:
                await asyncio.wait_for(plain(*arguments), 20)
            message = failure.value.cause.message
            assert field in message and len(message) < 200 and "secret-value" not in message, arguments
    assert not models.calls


@pytest.mark.parametrize("run_id", ["../../escape", "a/b\\c:*?", "CON", "猫" * 300, "x\ny", ".."])
async def test_any_workflow_id_is_safe(plain, client, tmp_path, run_id):
    await plain({"prompt": "a cat"}, id=run_id)

    assert (await client.manifest(run_id)).result.id == run_id
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


async def test_the_same_id_attaches_during_the_run_after_it_and_after_temporal_forgets_it(
    plain, client, models
):
    run_id, cluster = f"once-{uuid.uuid4()}", await client.cluster()
    first, second = await asyncio.gather(*(client.run("a cat", id=run_id, candidates=1) for _ in range(2)))
    calls = models.count()
    assert first == second == await client.run("a cat", id=run_id, candidates=1)

    await cluster.forget(run_id)
    with pytest.raises(NotFound):
        while await cluster.read(run_id):
            await asyncio.sleep(0.1)
    assert first == await client.run("a cat", id=run_id, candidates=1)
    assert (await plain({"prompt": "a cat", "candidates": 1}, id=run_id))["best"] == first.best.model_dump()
    with pytest.raises(WorkflowFailureError) as failure:
        await plain({"prompt": "a dog"}, id=run_id)
    assert "another request" in failure.value.cause.message
    assert (calls, models.count(), await client.result(run_id)) == (4, 4, first)


async def test_the_same_id_with_another_request_is_a_conflict(client):
    run_id = await client.start("a cat", review=True)
    with pytest.raises(Conflict):
        await client.start("a dog", id=run_id, review=True)
    await client.cancel(run_id)
    await client.result(run_id)
    with pytest.raises(Conflict):
        await client.start("a dog", id=run_id, review=True)


async def test_a_failed_run_may_be_started_again_and_is_listed_once(client, models):
    models.script("generate", Answer("no", 401), models.usual)
    run_id = str(uuid.uuid4())
    with pytest.raises(RunFailed):
        await client.run("a cat", id=run_id, candidates=1)
    assert [run.state for run in (await client.runs(q=run_id)).runs] == ["failed"]

    assert (await client.run("a cat", id=run_id, candidates=1)).accepted
    assert [run.state for run in (await client.runs(q=run_id)).runs] == ["completed"]


@pytest.mark.timeout(280)
@pytest.mark.slow
async def test_the_largest_legal_run_fits_temporals_limits(client, models):
    def words(first, length):
        return "".join(chr(0x4E00 + (first * 211 + index) % 20000) for index in range(length))

    def checks(call):
        request = text_of(call).rpartition("Request: ")[2]
        return completion({"questions": [f"图中有{request[n * 80 : n * 80 + 75]}吗？" for n in range(8)]})

    models.script("checks", checks)
    models.script("critique", answered("Is the image free of"))
    result = await client.run(
        words(0, 4000),
        must=[words(n, 200) for n in range(20, 40)],
        avoid=[words(n, 200) for n in range(40, 60)],
        style=words(61, 500),
        negative_prompt=words(62, 500),
        metadata={"note": words(63, 1360)},
        max_rounds=20,
        candidates=8,
        refine="never",
    )

    assert [len(played.candidates) for played in result.rounds] == [8] * 20
    assert len(result.rounds[-1].candidates[-1].checks) >= 41  # The manifest has it all.
    handle = (await client.cluster()).client.get_workflow_handle(result.id)
    travelled, described = await handle.result(), (await handle.describe()).raw_info
    assert travelled["best"] == result.best.model_dump() and "shortened" in travelled["warnings"][-1]
    assert len(json.dumps(travelled, ensure_ascii=False).encode()) < 500_000
    assert described.history_size_bytes < 20_000_000 and described.history_length < 10_000
