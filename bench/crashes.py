"""How soon work goes on after a crash, and a seeded soak."""

import statistics
import time
from collections import Counter

from bench.rig import Figure, machine
from tests.support.models import Models, hung_up, until
from tests.support.soak import Soak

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


async def soak_figures():
    """tests/e2e/test_soak.py is the same soak, shorter, and with no worker killed."""
    with Models() as models, machine(**models.environment) as host:
        soak = Soak(host, models)
        await soak.run(RUNS, victims=["worker", "server", "both"])
    endings = dict(Counter(each.result.stop_reason for each in soak.ended.values()))
    detail = f"{endings}; kills {dict(soak.kills)}; {soak.reruns} reruns; {len(soak.pruned)} pruned"
    yield Figure("soak: runs that ended", len(soak.ended) - soak.reruns, detail, at_least=RUNS)
    yield Figure("soak: histories that don't replay", len(soak.unreplayable), at_most=0)
    yield Figure("soak: pictures missing or damaged", len(soak.missing), at_most=0)
    yield Figure("soak: runs over their budget", len(soak.over_budget()), at_most=0)
    made, counted = sum(soak.billable), sum(soak.counted)
    yield Figure(
        "soak: calls that no account has",
        max(made - counted, 0),
        f"{made} made, {counted} counted",
        at_most=0,
    )


async def measure(_options):
    seconds = [seconds_to_recover(step) for step in ("refine", "checks", "generate", "critique")]
    detail = f"the worst of four steps; median {statistics.median(seconds):.1f}"
    yield Figure("seconds from a new worker's start until work goes on", max(seconds), detail, at_most=7)
    async for figure in soak_figures():
        yield figure
