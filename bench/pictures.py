"""Seconds, tokens and pictures for each correct picture. Simulated: see bench/simulated.py."""

import asyncio
import sys
from pathlib import Path

from bench.rig import Figure, machine, ratio, raw_client, start_peers, timed
from bench.simulated import Simulated, always_right, read_outcomes

CAP = 4  # Pictures a prompt, on every side
STAGGER_SECONDS = 0.6  # Runs overlap, but not so much that two cores are what is measured.


async def staggered(prompts, run):
    async def one(number, prompt):
        await asyncio.sleep(number * STAGGER_SECONDS)
        return await timed(run(prompt))

    return await asyncio.gather(*(one(number, prompt) for number, prompt in enumerate(prompts)))


def per_correct(models, runs):
    """`runs` has each run's seconds and picture. Misses count in the costs."""
    correct = sum(models.verdict_on(picture.read_bytes())["correct"] for _, picture in runs)
    seconds = sum(seconds for seconds, _ in runs)
    totals = {"seconds": seconds, "pictures": models.drawn.total(), "tokens": models.tokens}
    models.start_afresh()
    return {name: total / correct for name, total in totals.items()} | {"correct": correct}


def ours(host, execute):
    async def run(prompt):
        result = await execute("ImageLoop", {"prompt": prompt, "max_rounds": CAP, "max_images": CAP})
        if result["warnings"] and result["stop_reason"] != "budget":
            print(f"{prompt}: {result['warnings']}", file=sys.stderr)
        return host.home / result["best"]["image"]["uri"]

    return run


def peer(name, execute):
    async def run(prompt):
        return Path((await execute(name, prompt, CAP))["picture"])

    return run


async def measure(options):
    outcomes, source = read_outcomes(options.outcomes)
    with Simulated(outcomes) as models, machine(**models.unlimited) as host:
        host.serve()
        start_peers(host, models.url)
        execute = await raw_client(host)
        loop, best_of, classic = [
            per_correct(models, await staggered(outcomes, run))
            for run in (ours(host, execute), peer("BestOf", execute), peer("Classic", execute))
        ]
    for name, theirs, targets in (
        ("best-of-4", best_of, {"seconds": 1.1, "pictures": 0.7}),
        ("the classic loop", classic, {"seconds": 0.55}),
    ):
        for unit in ("seconds", "pictures", "tokens"):
            label = f"{unit} a correct picture, against {name} ({source})"
            yield ratio(label, loop[unit], theirs[unit], unit, at_most=targets.get(unit))
        yield Figure(f"prompts that end correct, against {name}", loop["correct"], at_least=theirs["correct"])

    for at_once in (1, 16):
        pictures = await pictures_a_run(always_right(outcomes), at_once)
        label = f"pictures a run from a generator that is always right, {at_once} at once ({source})"
        yield Figure(label, pictures, at_most=1.2)


async def pictures_a_run(outcomes, at_once):
    """From a new home, which knows nothing of the generator yet."""
    with Simulated(outcomes, pace=0.03 * at_once) as models, machine(**models.unlimited) as host:
        host.serve()
        run, prompts = ours(host, await raw_client(host)), iter(outcomes)

        async def one_after_another():
            for prompt in prompts:
                await run(prompt)

        await asyncio.gather(*(one_after_another() for _ in range(at_once)))
        return models.drawn.total() / len(outcomes)
