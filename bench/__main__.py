"""`python -m bench [NAME...]` prints a table of figures. docs/speed.md says how each is measured."""

import argparse
import asyncio
from importlib import import_module
from pathlib import Path

NAMES = ["pictures", "overhead", "limits", "crashes", "search", "scale", "wide"]
PLOTTED = {
    "seconds a correct picture, default": "Seconds for a correct picture (simulated)",
    "tokens a correct picture, default": "Tokens for a correct picture (simulated)",
    "pictures a correct picture, default": "Pictures drawn for a correct one (simulated)",
    "three classic rounds": "Three rounds on instant services",
}


def plot(figures, path):
    from matplotlib.figure import Figure

    bars = {
        label: each.value
        for start, label in PLOTTED.items()
        for each in figures
        if each.name.startswith(start)
    }
    if len(bars) < len(PLOTTED):
        return
    chart = Figure(figsize=(8, 2.4), layout="tight")
    axes = chart.subplots()
    axes.bar_label(axes.barh(list(bars), bars.values(), height=0.6, color="#3b52d4"), fmt="%.2f", padding=4)
    axes.axvline(1, color="#686762", linestyle="--", linewidth=1, zorder=0)
    axes.invert_yaxis()
    axes.set(xlim=(0, 2), xlabel="imageloop ÷ the classic loop on plain Temporal (lower is better)")
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, dpi=110)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--outcomes", type=Path, help="Recorded verdicts, in place of made-up ones.")
    parser.add_argument("--plot", type=Path, default=Path("docs/speed.png"))
    options, figures = parser.parse_args(), []
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    print("| measure | value | target | detail |\n|---|---|---|---|")
    for name in options.names:
        async for figure in import_module(f"bench.{name}").measure(options):
            print(figure, flush=True)
            figures.append(figure)
    plot(figures, options.plot)


asyncio.run(main())
