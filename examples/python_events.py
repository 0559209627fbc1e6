"""Start a run, follow it, and read its result."""

import asyncio

from imageloop import Client


async def main() -> None:
    async with Client() as client:
        run_id = await client.start("two blue squares", max_rounds=5, metadata={"sku": "1044"})
        async for event in client.events(run_id):
            print(event.type, event.round)
        result = await client.result(run_id)
        print(await client.save(result, "squares.png"))


asyncio.run(main())
