"""The gateway works through the batches that were started on it, and takes them up again after a restart."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Request

from imageloop.batches.record import Batch
from imageloop.batches.records import Records
from imageloop.batches.runner import Runner
from imageloop.client import Client
from imageloop.errors import ImageLoopError, NotFound, Unavailable
from imageloop.telemetry import log

SCAN_SECONDS = 60  # For the batches of a gateway that has died
RETRY_SECONDS = 3


class Runners:
    def __init__(self, client: Client) -> None:
        self.client, self.records = client, Records(client.archive.store)
        self._at_work: dict[str, tuple[Runner, asyncio.Task[None]]] = {}

    async def __aenter__(self) -> None:
        self._scanning = asyncio.create_task(self._scan())

    async def __aexit__(self, *_: object) -> None:
        tasks = [self._scanning, *(task for _, task in self._at_work.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def attend(self, batch: Batch) -> Batch:
        """See to its rows, if any are for the service to draw."""
        if batch.id in self._at_work:
            self._at_work[batch.id][0].woken.set()
        elif (runner := Runner(self.client, batch.id, served=True)).has_work(batch):
            self._at_work[batch.id] = runner, asyncio.create_task(self._work(runner))
        return batch

    async def _work(self, runner: Runner) -> None:
        try:
            while True:
                try:
                    await runner.run()
                    if not runner.woken.is_set():
                        return
                except Unavailable as error:
                    log.warning("batch %s waits: %s", runner.batch_id, error)
                    await asyncio.sleep(RETRY_SECONDS)
        except NotFound:
            pass  # It was pruned.
        except Exception:
            log.exception("batch %s stopped", runner.batch_id)
        finally:
            del self._at_work[runner.batch_id]

    async def _scan(self) -> None:
        idle: dict[str, float] = {}
        while True:
            with suppress(Unavailable):
                for batch_id, changed in (await self.records.changed_at()).items():
                    with suppress(ImageLoopError):
                        if idle.get(batch_id) != changed:
                            self.attend(await self.records.get(batch_id))
                            idle[batch_id] = 0 if batch_id in self._at_work else changed
            await asyncio.sleep(SCAN_SECONDS)


async def _runners(request: Request) -> Runners:
    runners: Runners = request.app.state.batches
    return runners


RunnersDep = Annotated[Runners, Depends(_runners)]
