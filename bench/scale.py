"""That a batch and the list of runs cost no more a row when there are many."""

import asyncio
import json
import time
from datetime import timedelta

import httpx

from bench.rig import Figure, command, machine, medians, peak_megabytes, ratio
from imageloop.storage.folder import FolderStore
from imageloop.storage.runs import Archive


async def batch(rows):
    """Killed half-way and run again. Returns its seconds, its peak MB and how many rows were done once."""
    with machine(IMAGELOOP_PROFILE="sandbox") as host:
        (host.folder / "rows.txt").write_text(
            "".join(f"two red circles, number {row}\n" for row in range(rows))
        )
        arguments, began = ("batch", "rows.txt", "--out", "out", "--json"), time.perf_counter()
        first = host.spawn(*arguments)
        megabytes = await peak_megabytes(first, lambda: first.err.count("\n") >= rows // 2)
        first.kill()
        second = host.spawn(*arguments)
        megabytes = max(megabytes, await peak_megabytes(second, lambda: second.poll() is not None))
        seconds = time.perf_counter() - began
        ids = {
            result["id"]
            for result in map(json.loads, second.out.splitlines())
            if result["state"] == "completed"
        }
        executions = len(list(host.home.glob("work/*/*")))  # A row that was run twice would have two.
        return seconds, megabytes, len(ids) - (executions - len(ids))


def fill(host, runs):
    """Copies of one real run, ten minutes apart."""
    archive = Archive(FolderStore(host.home))
    real = archive.manifest("real")
    for number in range(1, runs):
        ended = real.events[-1].model_copy(update={"at": real.events[-1].at - timedelta(minutes=10 * number)})
        result = real.result.model_copy(update={"id": f"copy-{number}"})
        archive.save(real.model_copy(update={"result": result, "events": [*real.events[:-1], ended]}))


async def measure(_options):
    small, large = await batch(100), await batch(1000)
    yield Figure("batch of 1,000, killed half-way: rows done once", large[2], at_least=1000)
    yield ratio("batch: time a row, 1,000 against 100", large[0], small[0] * 10, "ms", at_most=1.5)
    yield ratio("batch: peak memory in all, 1,000 against 100", large[1], small[1], "MB", at_most=1.5)

    with machine(IMAGELOOP_PROFILE="sandbox") as few, machine(IMAGELOOP_PROFILE="sandbox") as many:
        for host, runs in ((few, 100), (many, 10_000)):
            await command(host, "run", "a red circle", "--id", "real")
            await asyncio.to_thread(fill, host, runs)
        seconds = await medians([lambda: command(many, "list"), lambda: command(few, "list")], 5)
        yield ratio("list: 10,000 runs against 100", *(each * 1000 for each in seconds), "ms", at_most=2)
        urls = [host.serve().url for host in (many, few)]
        async with httpx.AsyncClient() as web:
            seconds = await medians([lambda url=url: web.get(url) for url in urls], 50)
        yield ratio(
            "first page: 10,000 runs against 100", *(each * 1000 for each in seconds), "ms", at_most=2
        )
