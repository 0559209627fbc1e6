"""Working under a provider's rate limits. Simulated: see bench/simulated.py."""

import asyncio

import httpx

from bench.rig import Figure, command, machine, peak_megabytes, timed
from bench.simulated import Simulated, always_wrong, made_up_outcomes

MODELS = ("generate", "gpt-oss-120b", "Qwen3.8-27B")


async def measure(_options):
    outcomes = made_up_outcomes(300)
    with Simulated(outcomes, limits={"generate": 400}) as models:
        with machine(**models.unlimited | {"IMAGELOOP_GENERATOR__RATE_PER_MINUTE": "400"}) as host:
            service = host.serve()
            everyone = httpx.Limits(max_connections=None)
            async with httpx.AsyncClient(base_url=service.url, timeout=600, limits=everyone) as web:
                runs = asyncio.gather(
                    *(web.post("/v1/runs?wait=600", json={"prompt": each}) for each in outcomes)
                )
                megabytes = await peak_megabytes(service, runs.done)
                assert {reply.json()["state"] for reply in await runs} == {"completed"}
        times = models.admitted["generate"]
        minutes = (times[-1] - times[0]) / 60
        detail = f"{len(times)} pictures in {minutes * 60:.0f} s, from the first to the last"
        yield Figure(
            "300 runs: share of 400 a minute in use (simulated)",
            len(times) / minutes / 400,
            detail,
            at_least=0.9,
        )
        yield Figure(
            "300 runs: share of calls refused (simulated)", models.refused / len(times), at_most=0.01
        )
        yield Figure("300 runs: MB of the worker, with its gateway", megabytes, at_most=400)

    with (
        Simulated(always_wrong("a cat"), limits=dict.fromkeys(MODELS, 2)) as models,
        machine(**models.environment) as host,
    ):
        seconds, run = await timed(command(host, "run", "a cat", "--json"))
        assert len(run.json["rounds"]) == 3
        yield Figure("three keyless rounds: seconds (simulated)", seconds, at_most=180)
        yield Figure("three keyless rounds: 429s (simulated)", models.refused, at_most=0)
