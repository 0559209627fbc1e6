"""The whole loop on real pictures, with a real critic: `python -m bench.real_input --pictures DIR`.

DIR holds four recorded pictures for each prompt, and a labels.csv, as docs/accuracy.md describes. A stand-in
generator hands them out in order, whatever it is told, so only the judging can earn anything. A stand-in
refiner writes the checks.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx

from bench.labelled import CRITIC, LOCATOR, labelled, stand_in_refiner
from bench.rig import machine
from imageloop.pictures import decode
from tests.support.wire import Wire

MEANINGS = {
    "both": "asked for the two objects, and correct if both are there",
    "position": "asked the recorded prompt, and correct if both objects are there and placed as it says",
}


@dataclass(frozen=True)
class Picture:
    data: bytes
    correct: bool


@dataclass(frozen=True)
class Outcome:
    correct: bool
    accepted: bool
    drawn: int


def recorded(folder, drawn_by, ask):
    """Each request with its pictures, in the order of their samples."""
    cases = {}
    for each in labelled(folder):
        if each.path.parent.name == drawn_by:
            wanted = getattr(each, ask)
            _, pictures = cases.setdefault(each.row["prompt_id"], (wanted, []))
            pictures.append(Picture(each.path.read_bytes(), wanted.right))
    return list(cases.values())


def loop_over(cases, variables):
    """One run for each prompt, through `imageloop serve`: a picture a round, until none is left."""
    stock = []
    with (
        Wire(lambda _: stock.pop(0).data) as generator,
        machine(IMAGELOOP_GENERATOR__KIND="ovh", IMAGELOOP_GENERATOR__URL=generator.url, **variables) as host,
        httpx.Client(base_url=host.serve().url, timeout=None) as web,
    ):
        for wanted, pictures in cases:
            prompt, stock[:] = wanted.prompt, pictures
            bounds = {"candidates": 1, "max_rounds": len(pictures), "max_images": len(pictures)}
            request = {"prompt": prompt, "refine": "never"} | bounds
            result = web.post("/v1/runs?wait=600", json=request).raise_for_status().json()
            # A broken service must not pass for a poor critic.
            if result["stop_reason"] not in ("accepted", "max_rounds", "budget"):
                sys.exit(f"{prompt}: {result['state']}, {result['error'] or result['warnings']}")
            best = decode(web.get(result["best"]["image"]["url"]).content).tobytes()  # Its file has a label.
            correct = next(each.correct for each in pictures if decode(each.data).tobytes() == best)
            outcome = Outcome(correct, result["accepted"], len(pictures) - len(stock))
            print(f"{prompt}: {outcome}", *result["warnings"], file=sys.stderr)
            yield outcome


def no_loop(pictures):
    return Outcome(pictures[0].correct, accepted=True, drawn=1)


def perfect_critic(pictures):
    first = next((number for number, each in enumerate(pictures, 1) if each.correct), None)
    return Outcome(correct=bool(first), accepted=bool(first), drawn=first or len(pictures))


def row(name, outcomes):
    figures = (
        f"{sum(each.correct for each in outcomes)} of {len(outcomes)}",
        sum(each.accepted for each in outcomes),
        sum(each.accepted and not each.correct for each in outcomes),
        sum(each.drawn for each in outcomes),
    )
    return f"| {name} | {' | '.join(map(str, figures))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, required=True, metavar="DIR")
    parser.add_argument("--drawn-by", default="stable-diffusion", help="A folder in DIR.")
    parser.add_argument("--ask", choices=MEANINGS, default="both", help=str(MEANINGS))
    parser.add_argument("--model", default=CRITIC, help="The critic.")
    parser.add_argument("--locator", default=LOCATOR, help="For --ask position.")
    parser.add_argument("--first", type=int, metavar="N", help="Only the first N prompts.")
    options = parser.parse_args()
    if not (cases := recorded(options.pictures, options.drawn_by, options.ask)[: options.first]):
        parser.error(f"labels.csv has no file under {options.drawn_by}/")

    models = {"CRITIC": options.model} | ({"LOCATOR": options.locator} if options.ask == "position" else {})
    variables = {"IMAGELOOP_GENERATOR__RATE_PER_MINUTE": "0", "IMAGELOOP_REFINER__MODEL": "stand-in"}
    for role, model in models.items():
        settings = {"KIND": "transformers", "MODEL": model, "TIMEOUT": "600"}
        variables |= {f"IMAGELOOP_{role}__{name}": value for name, value in settings.items()}
    with stand_in_refiner(wanted for wanted, _ in cases) as refiner:
        looped = list(loop_over(cases, variables | {"IMAGELOOP_REFINER__URL": refiner.url}))

    print(f"Pictures by {options.drawn_by}; {MEANINGS[options.ask]}.\n")
    print("| | end correct | accepted | accepted but wrong | pictures drawn |\n|---|---|---|---|---|")
    print(row("no loop: the first picture", [no_loop(pictures) for _, pictures in cases]))
    print(row(f"the loop, with {' and '.join(models.values())}", looped))
    print(row("the loop, with a perfect critic", [perfect_critic(pictures) for _, pictures in cases]))


if __name__ == "__main__":
    main()
