"""How well a critic tells right pictures from wrong ones: `python -m bench.critic --pictures DIR`.

DIR holds the pictures and a labels.csv, as docs/accuracy.md describes. The judging and the arithmetic are
those of `imageloop judge --table`. The checks come from a stand-in refiner.
"""

import sys
from dataclasses import replace
from pathlib import Path

import click

from bench.labelled import CRITIC, LOCATOR, labelled, stand_in_refiner
from imageloop.cli.common import async_command
from imageloop.config.roles import Role
from imageloop.domain.request import Request
from imageloop.prompting.judge_files import Case, FileJudge, accuracy
from imageloop.providers.factory import chat_for, locator_for
from imageloop.providers.service import Service
from tests.support.models import check


def with_whole_request(wanted):
    whole = check("relation", wanted.prompt, f'Does this image show "{wanted.prompt}"?')
    return replace(wanted, checks=[whole, *wanted.checks])


def as_written(wanted):
    """With no relation, a position has neither boxes nor an opposite."""
    return replace(wanted, checks=[each | {"relation": None} for each in wanted.checks])


GATES = {
    "both": lambda picture: [picture.both],
    "both-and-whole": lambda picture: [with_whole_request(picture.both)],
    "whole-alone": lambda picture: [with_whole_request(replace(picture.both, checks=[]))],
    "absent": lambda picture: picture.absences,
    "position-boxes": lambda picture: [picture.position],
    "position-opposite": lambda picture: [picture.position],
    "position-as-written": lambda picture: [as_written(picture.position)],
}


async def marks_of(gate, pictures, critic, locator):
    """Each case's mark, and whether it is held out."""
    asked = [(picture, wanted) for picture in pictures for wanted in GATES[gate](picture)]
    cases = [Case(it.path.name, it.path, Request(prompt=wanted.prompt), wanted.right) for it, wanted in asked]
    marks = []
    with stand_in_refiner(wanted for _, wanted in asked) as wire:
        refiner = chat_for(Role(name="refiner", url=wire.url, model="stand-in"))
        judge = FileJudge(critic, Service(refiner), locator if gate.endswith("boxes") else None)
        with click.progressbar(length=len(cases), label=gate, file=sys.stderr) as bar:
            async for outcome in judge.each(cases):
                if not outcome.mark:
                    sys.exit(f"{outcome.case.path}: {outcome.error}")
                marks.append(outcome.mark)
                bar.update(1)
        await refiner.close()
    return [(mark, picture.held_out) for mark, (picture, _) in zip(marks, asked, strict=True)]


def rows(gate, marks):
    for name, halves in {"all": (False, True), "tuning": (False,), "held out": (True,)}.items():
        chosen = [mark for mark, held_out in marks if held_out in halves]
        found = accuracy(chosen)
        wrong = found.precision.whole - found.precision.part
        yield f"| {gate} | {name} | {len(chosen)} | {found.precision} | {found.recall} | {wrong} |"


@click.command(help=__doc__)
@click.option("--pictures", "folder", required=True, type=click.Path(file_okay=False, path_type=Path))
@click.option("--model", default=CRITIC, show_default=True, help="The critic.")
@click.option("--locator", default=LOCATOR, show_default=True)
@click.option("--gate", "gates", multiple=True, type=click.Choice(GATES), help="Repeatable. By default all.")
@click.option("--every", default=1, type=click.IntRange(1), help="Judge only every Nth picture.")
@async_command
async def bench(folder, model, locator, gates, every):
    pictures = [picture for picture in labelled(folder) if picture.row["unsure"] == "0"][::every]
    local = {"kind": "transformers", "timeout": 600, "concurrency": 1}
    critic = Service(chat_for(Role(name="critic", model=model, **local)))
    detector = Service(locator_for(Role(name="locator", model=locator, **local)))
    click.echo("| gate | prompts | cases | precision | recall | wrong, but accepted |\n" + "|---" * 6 + "|")
    for gate in gates or GATES:
        click.echo("\n".join(rows(gate, await marks_of(gate, pictures, critic, detector))))


if __name__ == "__main__":
    bench()
