"""Test your own workflow on the sandbox's toy models: no key, no GPU. It needs pytest and pytest-asyncio."""

import os
import uuid

import pytest
from own_worker import ListProduct
from temporalio.client import Client
from temporalio.worker import Worker

import imageloop


@pytest.fixture(autouse=True)
def sandbox(monkeypatch, tmp_path):
    monkeypatch.setenv("IMAGELOOP_PROFILE", "sandbox")
    monkeypatch.setenv("IMAGELOOP_HOME", str(tmp_path))


async def list_product(critic) -> str:
    """The sandbox refines and draws. The test's critic decides which way the run goes."""
    plugin = imageloop.ImageLoopPlugin(critic=critic)
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "localhost:7233"), plugins=[plugin])
    name = str(uuid.uuid4())
    async with Worker(client, task_queue=name, workflows=[ListProduct]):
        return await client.execute_workflow(
            ListProduct.run, args=[name, "a red circle"], id=name, task_queue=name
        )


@pytest.mark.asyncio
@pytest.mark.parametrize(("passes", "outcome"), [(True, "listed"), (False, "needs a photographer")])
async def test_a_product_is_listed_only_with_an_accepted_picture(passes, outcome):
    async def critic(picture, questions):
        return [passes for _ in questions]

    assert await list_product(critic) == outcome
