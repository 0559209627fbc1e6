"""`imageloop.Client` on a caller's own Temporal client."""

import base64
import dataclasses
import uuid

import pytest
import temporalio.client
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec

from imageloop import Client, Conflict, Review, Unavailable
from imageloop.client.deployment import Temporal, converter
from imageloop.config.settings import load_settings
from imageloop.worker.running import Duties, working


class Scrambled(PayloadCodec):
    async def encode(self, payloads):
        return [
            Payload(
                metadata={"encoding": b"binary/scrambled"}, data=base64.b85encode(each.SerializeToString())
            )
            for each in payloads
        ]

    async def decode(self, payloads):
        return [Payload.FromString(base64.b85decode(each.data)) for each in payloads]


@pytest.fixture
async def shop(temporal_address, models, monkeypatch, tmp_path):
    """A client with the SDK's plain converter, a codec and a store of its own, and a worker on its queue."""
    for name, value in models.environment.items():
        monkeypatch.setenv(name, value)
    theirs, workers = [
        await temporalio.client.Client.connect(
            temporal_address, data_converter=dataclasses.replace(plain, payload_codec=Scrambled())
        )
        for plain in (DataConverter.default, converter())
    ]
    queue = f"shop-{uuid.uuid4()}"
    async with (
        working(Temporal(workers, temporal_address, None, False), load_settings(), Duties([queue])),
        Client(load_settings(home=tmp_path / "elsewhere"), temporal=theirs, task_queue=queue) as client,
    ):
        yield client


async def until_review(client, run_id):
    async for event in client.events(run_id):
        if event.type == "review":
            return


async def test_a_run_is_started_reviewed_and_fetched_through_their_converter_and_codec(shop):
    run_id = await shop.start("a quince", candidates=1, review=True)
    await until_review(shop, run_id)
    assert (await shop.status(run_id)).review == "waiting"
    await shop.review(run_id, Review(action="approve"))
    result = await shop.result(run_id)

    assert result.accepted and (await shop.picture(result.best.image)).startswith(b"\x89PNG")
    history = await (await shop.cluster()).client.get_workflow_handle(run_id).fetch_history()
    assert not any(b"quince" in event.SerializeToString() for event in history.events)
    assert not (shop.settings.home / "embedded").exists()


async def test_a_cancelled_run_has_a_result_and_its_id_attaches_again(shop, models):
    run_id = await shop.start("a quince", candidates=1, review=True)
    await until_review(shop, run_id)
    await shop.cancel(run_id)
    result, calls = await shop.result(run_id), models.count()
    handle = (await shop.cluster()).client.get_workflow_handle(run_id)
    execution = (await handle.describe()).run_id

    assert result.state == "cancelled" and result.best
    assert await shop.run("a quince", id=run_id, candidates=1, review=True) == result
    assert ((await handle.describe()).run_id, models.count()) == (execution, calls)
    with pytest.raises(Conflict):
        await shop.start("a pear", id=run_id)


async def test_ping_names_the_namespace(temporal_address):
    async def ping(namespace):
        temporal = await temporalio.client.Client.connect(temporal_address, namespace=namespace)
        await (await Client(temporal=temporal).cluster()).ping()

    await ping("default")
    with pytest.raises(Unavailable, match="nowhere"):
        await ping("nowhere")
