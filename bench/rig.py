"""What the benchmarks share: real processes, and the shape of a figure."""

import asyncio
import statistics
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from temporalio.client import Client

from tests.support.machine import ROOT, Machine

CACHED_BYTECODE = {"PYTHONDONTWRITEBYTECODE": ""}  # As after an installation


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    detail: str = ""
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self):
        target = ""
        if self.at_most is not None:
            target = f"at most {self.at_most:g}: {'met' if self.value <= self.at_most else 'MISSED'}"
        if self.at_least is not None:
            target = f"at least {self.at_least:g}: {'met' if self.value >= self.at_least else 'MISSED'}"
        return f"| {self.name} | {self.value:.4g} | {target} | {self.detail} |"


def ratio(name, ours, theirs, unit, **target):
    return Figure(name, ours / theirs, f"{ours:,.4g} against {theirs:,.4g} {unit}", **target)


@contextmanager
def machine(**variables):
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        Machine(Path(folder), **CACHED_BYTECODE | variables) as fresh,
    ):
        yield fresh


def start_peers(host, models_url):
    """On the server that this host's `serve` uses, and so with the same flags."""
    arguments = host.address, models_url, host.folder
    host.launch(sys.executable, "-m", "bench.peers", *arguments, PYTHONPATH=str(ROOT)).says("worker ready")


async def raw_client(host):
    """A function that runs a workflow as any Temporal client would."""
    client = await Client.connect(host.address)

    def execute(workflow, *arguments):
        queue = "imageloop" if workflow == "ImageLoop" else "peers"
        return client.execute_workflow(workflow, args=arguments, id=str(uuid.uuid4()), task_queue=queue)

    return execute


async def timed(awaitable):
    began = time.perf_counter()
    result = await awaitable
    return time.perf_counter() - began, result


async def medians(actions, times):
    """Each action's median seconds. They take turns, so that the machine's moods touch all alike."""
    seconds = [[(await timed(action()))[0] for action in actions] for _ in range(times + 1)]
    return [statistics.median(column) for column in zip(*seconds[1:], strict=True)]


async def command(host, *arguments, program=None):
    def run():
        process = host.launch(*program, *arguments) if program else host.spawn(*arguments)
        process.wait()  # With a timeout, waiting would poll, and so round the time up.
        assert process.returncode in (0, 3), process.err
        return process

    return await asyncio.to_thread(run)


async def peak_megabytes(process, until):
    peak = 0
    while not until():
        with suppress(psutil.Error):
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
        await asyncio.sleep(0.2)
    return peak / 2**20
