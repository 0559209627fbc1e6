"""How soon work goes on after a crash, and a seeded soak."""

import asyncio
import hashlib
import random
import statistics
import time
from collections import Counter

from bench.rig import Figure, machine
from imageloop.cli.replaying import replay_history
from imageloop.client import Client
from imageloop.settings import load_settings
from tests.support.models import Models, answered, hung_up, until
from tests.support.wire import Answer

RUNS = 200


def seconds_to_recover(step):
    """From a new worker's launch, just after the old one's death, to the interrupted call's repeat."""
    with Models() as models, machine(**models.environment) as host:
        models.script(step, lambda call: hung_up(call, 60) and None, models.usual)
        host.temporal()
        worker = host.worker()
        host.run("run", "a cat", "--candidates", 1, "--detach")
        until(lambda: models.count(step))
        time.sleep(1.1)  # Just after a heartbeat, when a death takes longest to notice.
        worker.kill()
        began = time.monotonic()
        host.worker()
        return until(lambda: models.made[step][1:])[0].at - began


async def soak():
    chance, kills = random.Random(5), Counter()
    with Models() as models, machine(**models.environment) as host:

        def unreliable(call):
            time.sleep(chance.uniform(0, 0.6))
            if chance.random() < 0.2:
                return chance.choice(
                    [Answer("oops", 500), Answer("", 429, {"Retry-After": 1}), Answer("<html>"), None]
                )
            missed = models.step_of(call) == "critique" and chance.random() < 0.5
            return answered("red")(call) if missed else models.usual(call)

        for step in ("refine", "checks", "generate", "critique"):
            models.script(step, unreliable)
        host.temporal()
        worker, mayhem = host.worker(), random.Random(6)
        async with Client(load_settings(home=host.home)) as client:

            async def run(number):
                await asyncio.sleep(number * 0.4)
                return await client.ending(await client.start(f"a red cat, number {number}", seed=number))

            client.queue = "imageloop"
            runs = asyncio.gather(*map(run, range(RUNS)))
            while not (await asyncio.wait([runs], timeout=mayhem.uniform(4, 14)))[0]:
                kills[victim := mayhem.choice(["worker", "server", "both"])] += 1
                if victim != "worker":
                    host.kill_server()
                if victim != "server":
                    worker.kill()
                    worker = await asyncio.to_thread(host.worker)
            results, temporal = await runs, (await client.cluster()).client
            histories = [await temporal.get_workflow_handle(result.id).fetch_history() for result in results]
            replayed = sum([not (await replay_history(history))[1] for history in histories])

        files = [path for path in (host.home / "pictures").rglob("*") if path.is_file()]
        named = {
            host.home / each.image.uri for result in results for r in result.rounds for each in r.candidates
        }
        damaged = sum(hashlib.sha256(path.read_bytes()).hexdigest() != path.stem for path in {*files, *named})
    endings = dict(Counter(result.stop_reason for result in results))
    yield Figure("soak: runs that ended", len(results), f"{endings}; kills {dict(kills)}", at_least=RUNS)
    yield Figure("soak: histories that replay", replayed, at_least=RUNS)
    yield Figure("soak: damaged pictures", damaged, f"of {len(files)}", at_most=0)


async def measure(_options):
    seconds = [seconds_to_recover(step) for step in ("refine", "checks", "generate", "critique")]
    detail = f"the worst of four steps; median {statistics.median(seconds):.1f}"
    yield Figure("seconds from a new worker's start until work goes on", max(seconds), detail, at_most=7)
    async for figure in soak():
        yield figure
