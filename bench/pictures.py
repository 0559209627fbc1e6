"""Seconds, tokens and pictures for each correct picture. Simulated: see bench/simulated.py."""

import asyncio
import json
import sys
from pathlib import Path

import httpx

from bench.rig import Figure, baseline, machine, ratio, timed
from bench.simulated import Simulated, made_up_outcomes

STAGGER_SECONDS = 0.6  # Runs overlap, but not so much that two cores are what is measured.


async def staggered(prompts, run):
    async def one(number, prompt):
        await asyncio.sleep(number * STAGGER_SECONDS)
        return await timed(run(prompt))

    return await asyncio.gather(*(one(number, prompt) for number, prompt in enumerate(prompts)))


def per_correct(models, runs):
    correct = sum(right for _, right in runs)
    totals = {
        "seconds": sum(seconds for seconds, _ in runs),
        "tokens": models.tokens,
        "pictures": models.drawn.total(),
    }
    return {name: total / correct for name, total in totals.items()} | {"correct": correct}


async def of_baseline(outcomes):
    with Simulated(outcomes) as models:
        async with baseline(models.url) as classic:

            async def run(prompt):
                return models.is_correct(prompt, Path((await classic(prompt))["picture"]).read_bytes())

            return per_correct(models, await staggered(outcomes, run))


async def of_imageloop(outcomes, **fields):
    with (
        Simulated(outcomes) as models,
        machine(**models.environment, OVH_AI_ENDPOINTS_ACCESS_TOKEN="simulated") as host,
    ):
        async with httpx.AsyncClient(base_url=host.serve().url, timeout=600) as web:

            async def run(prompt):
                result = (await web.post("/v1/runs?wait=600", json={"prompt": prompt} | fields)).json()
                if result["warnings"]:
                    print(f"{prompt}: {result['warnings']}", file=sys.stderr)
                return models.is_correct(prompt, (host.home / result["best"]["image"]["uri"]).read_bytes())

            return per_correct(models, await staggered(outcomes, run))


async def measure(options):
    outcomes, source = made_up_outcomes(), "simulated, made-up verdicts"
    if options.outcomes:
        lines = map(json.loads, options.outcomes.read_text().splitlines())
        outcomes, source = {line["prompt"]: line["pictures"] for line in lines}, "simulated"
    classic = await of_baseline(outcomes)
    for label, fields, targets in (
        ("default", {}, {"seconds": 0.5, "tokens": 0.4, "pictures": 1.75}),
        ("1 candidate", {"candidates": 1}, {"seconds": 0.625, "tokens": 0.4, "pictures": 1}),
    ):
        ours = await of_imageloop(outcomes, **fields)
        for name, target in targets.items():
            yield ratio(
                f"{name} a correct picture, {label} ({source})",
                ours[name],
                classic[name],
                name,
                at_most=target,
            )
        name = f"prompts that end correct, {label} ({source})"
        yield Figure(name, ours["correct"], f"of {len(outcomes)}", at_least=classic["correct"])
