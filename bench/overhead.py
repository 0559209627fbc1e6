"""What imageloop itself costs, against services that answer at once."""

import sys
from pathlib import Path

from bench.rig import command, machine, medians, ratio, raw_client, start_peers
from bench.simulated import Simulated, always_wrong


async def measure(_options):
    with Simulated(always_wrong("a cat"), pace=0) as models, machine(**models.unlimited) as host:
        service = host.serve()
        start_peers(host, models.url)
        execute = await raw_client(host)

        async def ours(**fields):
            assert len((await execute("ImageLoop", {"prompt": "a cat"} | fields))["rounds"]) == 3

        plain, classic, checklist = await medians(
            [
                lambda: execute("Classic", "a cat", 3),
                lambda: ours(strategy="classic"),
                lambda: ours(candidates=1),
            ],
            60,
        )
        yield ratio(
            "three classic rounds, against plain Temporal", classic * 1000, plain * 1000, "ms", at_most=1.3
        )
        yield ratio(
            "three checklist rounds, against the same", checklist * 1000, plain * 1000, "ms", at_most=1.3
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
