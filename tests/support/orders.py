"""Orders, notes and waiting, for the generators' tests."""

import asyncio
import uuid

from imageloop.errors import Unavailable
from imageloop.providers.base import Order


class MemoryNotes(dict):
    read = dict.get
    write = dict.__setitem__

    def delete(self, name):
        self.pop(name, None)


class DownNotes:
    def read(self, *_):
        raise Unavailable("the store is down")

    write = delete = read


class UnwritableNotes(DownNotes):
    def read(self, _):
        return None


def order(**fields):
    usual = {"prompt": "a red cat", "negative_prompt": "blurry", "seed": 7, "width": 1152, "height": 896}
    return Order(**usual | {"job_id": str(uuid.uuid4()), "notes": MemoryNotes()} | fields)


async def until(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.01)


async def cancel(task):
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


async def start_and_drop(generator, wanted, started):
    """What a crash or a cancel leaves behind: a draw that got as far as `started()`."""
    drawing = asyncio.create_task(generator.draw(wanted))
    await until(lambda: started() or drawing.done())
    await cancel(drawing)
