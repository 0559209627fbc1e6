"""`python -m bench [NAME...]` prints a table of figures. docs/speed.md says how each is measured."""

import argparse
import asyncio
from importlib import import_module
from pathlib import Path

NAMES = [
    "pictures",
    "cheap_first",
    "one_gpu",
    "overhead",
    "s3",
    "limits",
    "crashes",
    "mending",
    "search",
    "grid",
    "scale",
    "wide",
    "features",
    "photos",
    "memory",
]


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--outcomes", type=Path, help="Recorded verdicts, in place of made-up ones.")
    parser.add_argument("--geneval", type=Path, help="A clone of djghosh13/geneval, for cheap_first.")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    print("| measure | value | target | detail |\n|---|---|---|---|")
    for name in options.names:
        async for figure in import_module(f"bench.{name}").measure(options):
            print(figure, flush=True)


asyncio.run(main())
