import asyncio
import sys

from workflows.listing import Listing

from worker import connect


async def main():
    client = await connect()
    print(await client.execute_workflow(Listing.run, sys.argv[1], id="listing", task_queue="shop"))


if __name__ == "__main__":
    asyncio.run(main())
