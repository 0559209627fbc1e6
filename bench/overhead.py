"""What imageloop itself costs, against services that answer at once."""

import sys
from pathlib import Path

import httpx

from bench.rig import baseline, command, machine, medians, ratio
from bench.simulated import Simulated, always_wrong


async def measure(_options):
    with Simulated(always_wrong("a cat"), instant=True) as models, machine(**models.unlimited) as host:
        service = host.serve()
        async with (
            baseline(models.url) as classic,
            httpx.AsyncClient(base_url=service.url, timeout=60) as web,
        ):

            async def ours():
                reply = await web.post("/v1/runs?wait=60", json={"prompt": "a cat", "strategy": "classic"})
                assert len(reply.json()["rounds"]) == 3

            seconds = await medians([ours, lambda: classic("a cat")], 40)
        yield ratio(
            "three classic rounds through serve", seconds[0] * 1000, seconds[1] * 1000, "ms", at_most=0.4
        )
        service.terminate()
        service.wait()

        imageloop = [Path(sys.executable).with_name("imageloop")]
        pydantic, helped, ran = await medians(
            [
                lambda: command(host, "-c", "import pydantic", program=[sys.executable]),
                lambda: command(host, "--help", program=imageloop),
                lambda: command(host, "run", "a cat", program=imageloop),
            ],
            9,
        )
        yield ratio("--help, in imports of pydantic", helped * 1000, pydantic * 1000, "ms", at_most=4)
        yield ratio("a whole run, in imports of pydantic", ran * 1000, pydantic * 1000, "ms", at_most=40)
