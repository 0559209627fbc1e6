"""The whole loop with a real chat server, and real pictures handed out in OVH's protocol.

python -m bench.real_input --pictures DIR --url http://127.0.0.1:8000/v1 --model NAME
"""

import argparse
import csv
from collections import defaultdict
from itertools import cycle
from pathlib import Path

from bench.rig import machine
from tests.support.wire import Wire

CAT = "A red cat sitting on a windowsill, watching the rain outside"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--pictures", type=Path, required=True, help="Its labels.csv has `file` and `prompt`."
    )
    parser.add_argument("--url", required=True)
    parser.add_argument("--model", required=True)
    options = parser.parse_args()
    files = defaultdict(list)
    for row in csv.DictReader((options.pictures / "labels.csv").open()):
        if row["file"].startswith("stable-diffusion/"):
            files[row["prompt"]].append(options.pictures / row["file"])
    prompts = list(files)[::10]
    files[CAT] = next(each for prompt, each in files.items() if " cat" in prompt)

    chat = {"URL": options.url, "MODEL": options.model, "TIMEOUT": "600", "CONCURRENCY": "1"}
    variables = {f"IMAGELOOP_{role}__{name}": chat[name] for role in ("REFINER", "CRITIC") for name in chat}
    for prompt in [CAT, *prompts]:
        with (
            Wire(lambda _, stock=cycle(files[prompt]): next(stock).read_bytes()) as generator,  # noqa: B008
            machine(IMAGELOOP_GENERATOR__URL=generator.url, **variables) as host,
        ):
            for strategy in ("classic", "checklist"):
                flags = "--strategy", strategy, "--max-rounds", 2, "--candidates", 1
                run = host.spawn("run", prompt, *flags).finished(None)
                print(f"== {strategy}: {prompt}: exit status {run.returncode}\n{run.err}", flush=True)


main()
