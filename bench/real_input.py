"""The whole loop on real pictures, with a real critic: `python -m bench.real_input --pictures DIR`.

DIR holds four recorded pictures for each prompt, and a labels.csv, as docs/judging.md describes. A stand-in
generator hands them out in order, whatever it is told, so only the judging can earn anything.
"""

import argparse
import csv
import hashlib
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import httpx

from bench.rig import machine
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


def with_article(noun):
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def recorded(folder, drawn_by, ask):
    """Each prompt with its pictures, in the order of their samples."""
    with (folder / "labels.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["file"].startswith(f"{drawn_by}/")]
    cases = defaultdict(list)
    for row in sorted(rows, key=lambda row: (int(row["prompt_id"]), int(row["sample"]))):
        prompt, correct = row["prompt"], row["relation_ok"] == "1"
        if ask == "both":
            prompt = f"{with_article(row['object_1'])} and {with_article(row['object_2'])}"
            correct = row["has_1"] == row["has_2"] == "1"
        cases[row["prompt_id"], prompt].append(Picture((folder / row["file"]).read_bytes(), correct))
    return [(prompt, pictures) for (_, prompt), pictures in cases.items()]


def loop_over(cases, variables):
    """One run for each prompt, through `imageloop serve`: a picture a round, until none is left."""
    stock = []
    with (
        Wire(lambda _: stock.pop(0).data) as generator,
        machine(IMAGELOOP_GENERATOR__KIND="ovh", IMAGELOOP_GENERATOR__URL=generator.url, **variables) as host,
        httpx.Client(base_url=host.serve().url, timeout=None) as web,
    ):
        for prompt, pictures in cases:
            stock[:] = pictures
            bounds = {"candidates": 1, "max_rounds": len(pictures), "max_images": len(pictures)}
            request = {"prompt": prompt, "refine": "never"} | bounds
            result = web.post("/v1/runs?wait=600", json=request).raise_for_status().json()
            # A broken service must not pass for a poor critic.
            if result["stop_reason"] not in ("accepted", "max_rounds", "budget"):
                sys.exit(f"{prompt}: {result['state']}, {result['error'] or result['warnings']}")
            labels = {hashlib.sha256(each.data).hexdigest(): each.correct for each in pictures}
            correct = labels[result["best"]["image"]["sha256"]]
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
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct", help="The critic.")
    parser.add_argument("--refiner", help="The model that lists the checks. By default, the critic.")
    parser.add_argument("--first", type=int, metavar="N", help="Only the first N prompts.")
    options = parser.parse_args()
    if not (cases := recorded(options.pictures, options.drawn_by, options.ask)[: options.first]):
        parser.error(f"labels.csv has no file under {options.drawn_by}/")

    variables = {"IMAGELOOP_GENERATOR__RATE_PER_MINUTE": "0"}
    for role, model in (("REFINER", options.refiner or options.model), ("CRITIC", options.model)):
        settings = {"KIND": "transformers", "MODEL": model, "TIMEOUT": "600"}
        variables |= {f"IMAGELOOP_{role}__{name}": value for name, value in settings.items()}
    looped = list(loop_over(cases, variables))

    print(f"Pictures by {options.drawn_by}; {MEANINGS[options.ask]}.\n")
    print("| | end correct | accepted | accepted but wrong | pictures drawn |\n|---|---|---|---|---|")
    print(row("no loop: the first picture", [no_loop(pictures) for _, pictures in cases]))
    print(row(f"the loop, with {options.model}", looped))
    print(row("the loop, with a perfect critic", [perfect_critic(pictures) for _, pictures in cases]))


if __name__ == "__main__":
    main()
