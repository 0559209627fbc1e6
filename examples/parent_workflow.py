"""Your own workflow calls ImageLoop as a child. It needs none of imageloop's code."""

import asyncio
import json
import os

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker


@workflow.defn
class ListProduct:
    @workflow.run
    async def run(self, sku: str) -> dict:
        result = await workflow.execute_child_workflow(
            "ImageLoop",
            {"prompt": "a red circle", "metadata": {"sku": sku}},
            id=f"picture-{sku}",
            task_queue="imageloop",
        )
        return {"sku": sku, "accepted": result["accepted"], "picture": result["best"]["image"]["uri"]}


async def main() -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "localhost:7233"))
    async with Worker(client, task_queue="shop", workflows=[ListProduct]):
        print(
            json.dumps(
                await client.execute_workflow(ListProduct.run, "1045", id="list-1045", task_queue="shop")
            )
        )


if __name__ == "__main__":
    asyncio.run(main())
