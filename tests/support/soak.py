"""Many runs on unreliable stand-ins and two workers, beside `prune`, reruns and kills. It is seeded."""

import asyncio
import itertools
import random
import re
import time
from collections import Counter
from contextlib import suppress

from imageloop import Client, NotFound, Unavailable
from imageloop.client.deployment import connect
from imageloop.client.pruning import prune
from imageloop.config.settings import load_settings
from imageloop.embedded.binary import temporal_binary
from imageloop.embedded.server import FLAGS
from imageloop.storage.manifests import read_manifest
from imageloop.worker.replaying import replay_history
from tests.support.machine import free_port
from tests.support.models import answered, hung_up, text_of
from tests.support.wire import Answer, completion, png

AWAY_SECONDS = (
    8  # Longer than a heartbeat's timeout, so Temporal gives each call in flight to a worker again.
)
PRUNE_AGE = 6
SLOW_DRAW_SECONDS = 14
CHAT_STEPS = "refine", "checks", "critique"


class Soak:
    def __init__(self, host, models):
        self.host, self.models, self.chance = host, models, random.Random(5)
        self.port = free_port()
        self.ended, self.pruned, self.missing, self.unreplayable = {}, set(), [], []
        self.kills, self.reruns, self.draws, self.chat_calls = Counter(), 0, [], []
        self.draws_through_a_kill = 0
        for step in (*CHAT_STEPS, "generate"):
            models.script(step, self._unreliable)

    @property
    def billable(self):
        return len(self.draws), len(self.chat_calls)

    @property
    def counted(self):
        usages = [each.result.usage for each in self.ended.values()]
        return sum(usage.images for usage in usages), sum(usage.calls for usage in usages)

    def over_budget(self):
        """By what the stand-in was asked: each run's prompts hold its id."""
        drawn = Counter(self.draws)
        return [run_id for run_id, each in self.ended.items() if drawn[run_id] > each.request.max_images]

    async def run(self, count, victims):
        address = f"127.0.0.1:{self.port}"
        self.host.env["TEMPORAL_ADDRESS"] = address
        await self._start_server()
        temporal = await self._patiently(lambda: connect({"target_host": address}, None))
        self.client = Client(load_settings(home=self.host.home), temporal=temporal)
        async with self.client, asyncio.TaskGroup() as tasks:
            self.workers = [await asyncio.to_thread(self.host.worker) for _ in range(2)]
            beside = [tasks.create_task(self._prune()), tasks.create_task(self._kill(victims))]
            await asyncio.gather(*map(self._run_and_rerun, range(count)))
            for task in beside:
                task.cancel()
        self._look_at_the_store()

    def _unreliable(self, call):
        step, fate = self.models.step_of(call), self.chance.random()
        if fate < 0.05:
            return Answer("", 429, {"Retry-After": 1})  # The one answer here that nobody bills.
        if step == "generate":
            self.draws.append(_run_in(call.json["prompt"]))
            kills = self.kills.total()
            if not hung_up(call, SLOW_DRAW_SECONDS if fate > 0.75 else fate):
                self.draws_through_a_kill += self.kills.total() > kills
        else:
            self.chat_calls.append(step)
            time.sleep(fate / 2)
        if fate < 0.2:
            return self.chance.choice([Answer("oops", 500), Answer("<html>"), None])
        if step == "refine":
            return completion({"prompt": f"a red cat, {_run_in(text_of(call))}", "negative_prompt": "blur"})
        return answered("red")(call) if step == "critique" and fate < 0.55 else self.models.usual(call)

    async def _run_and_rerun(self, number):
        await asyncio.sleep(number * 0.8)
        # Every third run edits the same upload, which `prune` deletes with the last run that had it.
        own = {"image": png("upload")} if number % 3 == 0 else {}
        run_id, options = f"run-{number}", {"candidates": 1, "max_images": 2 + number % 3, "seed": number}
        await self._patiently(lambda: self.client.start(f"a red cat, {run_id}", id=run_id, **options, **own))
        await self._ending(run_id)
        if number % 2:
            await asyncio.sleep(self.chance.uniform(PRUNE_AGE - 3, PRUNE_AGE + 1))  # As `prune` comes for it
            with suppress(NotFound):
                again = f"rerun-{number}"
                request = await self._patiently(
                    lambda: self.client.rerun_request(run_id, prompt=f"a red cat, {again}")
                )
                await self._patiently(lambda: self.client.submit(request, id=again))
                await self._ending(again)
                self.reruns += again in self.ended

    async def _ending(self, run_id):
        with suppress(NotFound):  # It was pruned already, and looked at before that.
            await self._patiently(lambda: self.client.ending(run_id))
            temporal = (await self.client.cluster()).client
            with suppress(Unavailable), (await self.client.cluster()).reported(run_id):
                history = await temporal.get_workflow_handle(run_id).fetch_history()
                self.unreplayable += [run_id] * bool((await replay_history(history))[1])
        self._look_at_the_store()

    async def _prune(self):
        while True:
            before = time.time() - PRUNE_AGE
            self._look_at_the_store()
            self.pruned |= {run.id for run in (await prune(self.client, before)).runs}
            await asyncio.sleep(1)

    def _look_at_the_store(self):
        archive = self.client.archive
        for key in archive.store.keys("runs"):
            if manifest := read_manifest(archive.store, key):
                self.ended[manifest.result.id] = manifest
                drawn = [each.image.uri for played in manifest.result.rounds for each in played.candidates]
                for uri in [*manifest.request.pictures, *drawn]:
                    try:
                        archive.picture(uri)
                    except NotFound:
                        self.missing += [uri] * bool(archive.store.get(key))  # Unless the run went first

    async def _kill(self, victims):
        for victim in itertools.cycle(victims):
            await asyncio.sleep(10 + 4 * self.kills.total())
            self.kills[victim] += 1
            if victim != "server":
                self.workers.pop(0).kill()
            if victim != "worker":
                self.server.kill()
                await asyncio.sleep(AWAY_SECONDS)
                await self._start_server()
            if victim != "server":
                await self._patiently((await self.client.cluster()).ping)
                self.workers.append(await asyncio.to_thread(self.host.worker))

    async def _start_server(self):
        database = self.host.folder / "temporal.db"
        flags = f"--port={self.port}", f"--db-filename={database}", "--headless", "--log-level=error", *FLAGS
        self.server = self.host.launch(
            await temporal_binary(), "server", "start-dev", *flags, TEMPORAL_ADDRESS=""
        )

    @staticmethod
    async def _patiently(action):
        while True:
            with suppress(Unavailable):
                return await action()
            await asyncio.sleep(0.5)


def _run_in(text):
    return re.search(r"(re)?run-\d+", text)[0]
