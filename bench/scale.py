"""That a batch and the list of runs cost no more a row when there are many."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta

import httpx
import psutil

from bench.rig import command, machine, medians, ratio
from imageloop.storage.runs import Archive
from imageloop.storage.store import FolderStore
from tests.support.models import Models


async def batch(rows):
    """The command, to its end, on instant services. For each row: milliseconds, and KB written."""
    with Models() as models, machine(**models.environment) as host:
        host.temporal()
        (host.folder / "rows.txt").write_text("".join(f"thing {row}\n" for row in range(rows)))
        options = "--refine", "never", "--strategy", "classic"
        began, process = time.perf_counter(), host.spawn("batch", "rows.txt", "--out", "out", *options)
        writers = psutil.Process(process.pid), host.server()
        before = writers[1].io_counters().write_chars
        while process.poll() is None:
            with suppress(psutil.Error):
                ours, temporals = (each.io_counters().write_chars for each in writers)
            await asyncio.sleep(0.05)
        seconds = time.perf_counter() - began
        assert process.returncode == 0 and models.count("generate") == rows, process.err
        return seconds * 1000 / rows, ours / 1024 / rows, (temporals - before) / 1024 / rows


def fill(host, runs):
    """Copies of one real run, ten minutes apart."""
    archive = Archive(FolderStore(host.home))
    real = archive.manifest("real")
    for number in range(1, runs):
        ended = real.events[-1].model_copy(update={"at": real.events[-1].at - timedelta(minutes=10 * number)})
        result = real.result.model_copy(update={"id": f"copy-{number}"})
        archive.save(real.model_copy(update={"result": result, "events": [*real.events[:-1], ended]}))


async def measure(_options):
    small, large = await batch(500), await batch(5000)
    measures = ("time", "ms"), ("bytes that imageloop writes", "KB"), ("bytes that Temporal writes", "KB")
    for (name, unit), many, few in zip(measures, large, small, strict=True):
        yield ratio(f"batch of 5,000 against 500: {name}, for each row", many, few, unit, at_most=1.3)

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
