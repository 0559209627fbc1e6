"""A generator that takes one call at a time. Simulated: see bench/simulated.py."""

import asyncio
from contextlib import ExitStack

from bench.pictures import ours, peer, per_correct
from bench.rig import Figure, machine, ratio, raw_client, start_peers, timed
from bench.simulated import Simulated, read_outcomes

MACHINES = 8  # Each has a GPU of its own, and does its share of the prompts one after another.


async def shared_out(prompts, runs):
    waiting = iter(prompts)

    async def one_after_another(run):
        return [await timed(run(prompt)) for prompt in waiting]

    return [each for share in await asyncio.gather(*map(one_after_another, runs)) for each in share]


async def measure(options):
    outcomes, source = read_outcomes(options.outcomes)
    with Simulated(outcomes) as models, ExitStack() as stack:
        settings = models.unlimited | {"IMAGELOOP_GENERATOR__CONCURRENCY": "1"}
        hosts = [stack.enter_context(machine(**settings)) for _ in range(MACHINES)]
        for host in hosts:
            host.serve()
            start_peers(host, models.url)
        clients = [await raw_client(host) for host in hosts]
        loop = per_correct(models, await shared_out(outcomes, map(ours, hosts, clients)))
        classic = per_correct(models, await shared_out(outcomes, [peer("Classic", each) for each in clients]))

    for unit, target in (("seconds", 0.8), ("pictures", None)):
        label = f"one call at a time: {unit} a correct picture, against the classic loop ({source})"
        yield ratio(label, loop[unit], classic[unit], unit, at_most=target)
    yield Figure("one call at a time: prompts that end correct", loop["correct"], at_least=classic["correct"])
