"""A new picture each morning, and one now. `imageloop worker` or `serve` draws them."""

import asyncio
import os

from temporalio.client import Client, Schedule, ScheduleActionStartWorkflow, ScheduleSpec


async def main() -> None:
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "localhost:7233"))
    # Temporal adds the time to the id, so each morning's run is a new one.
    run = ScheduleActionStartWorkflow(
        "ImageLoop", {"prompt": "a yellow circle"}, id="banner", task_queue="imageloop"
    )
    mornings = ScheduleSpec(cron_expressions=["0 6 * * *"], time_zone_name="Europe/Paris")
    await client.create_schedule("daily-banner", Schedule(run, mornings), trigger_immediately=True)


asyncio.run(main())
