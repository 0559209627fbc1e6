"""A workflow in another namespace asks for a picture through Nexus. It needs none of imageloop's code.

An operator sets this up once, with `imageloop worker` or `serve` in the namespace `default`:

    temporal operator namespace create --namespace shop
    temporal operator nexus endpoint create --name pictures \
        --target-namespace default --target-task-queue imageloop
"""

import asyncio
import json
import os
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker


@workflow.defn
class Illustrate:
    @workflow.run
    async def run(self, words: str) -> dict:
        pictures = workflow.create_nexus_client(service="ImageLoop", endpoint="pictures")
        result = await pictures.execute_operation(
            "run", {"prompt": words}, schedule_to_close_timeout=timedelta(hours=1)
        )
        return {
            "run": result["id"],
            "accepted": result["accepted"],
            "picture": result["best"]["image"]["uri"],
        }


async def main() -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "localhost:7233"), namespace="shop")
    async with Worker(client, task_queue="shop", workflows=[Illustrate]):
        result = await client.execute_workflow(Illustrate.run, "a red circle", id="page-7", task_queue="shop")
        print(json.dumps(result))


if __name__ == "__main__":
    asyncio.run(main())
