"""How well a critic tells right pictures from wrong ones: `python -m bench.critic --pictures DIR`.

DIR holds the pictures and a labels.csv, as docs/judging.md describes. Each picture is asked for both of its
objects ("a cat and a kite"), and is right if it has both.
"""

import math
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from imageloop.cli.common import async_command
from imageloop.domain.request import Brief
from imageloop.prompting import wording
from imageloop.prompting.checklist import write_checks
from imageloop.prompting.critic import critique, default_threshold
from imageloop.providers import chat_for
from imageloop.providers.base import Chat
from imageloop.providers.service import Service
from imageloop.roles import Role, RoleName
from imageloop.tables import read_table

COLUMNS = {"file", "prompt_id", "object_1", "object_2", "has_1", "has_2", "unsure"}


@dataclass(frozen=True)
class Labelled:
    path: Path
    things: tuple[str, str]
    present: tuple[bool, bool]
    held_out: bool  # Every second prompt had no say in the wordings or the threshold.

    @property
    def brief(self) -> Brief:
        return Brief(prompt=" and ".join(self.things))


@dataclass(frozen=True)
class Mark:
    """The number that a gate compares with its threshold, and whether the picture deserved to pass."""

    value: float
    right: bool
    held_out: bool = False


def labelled(folder: Path) -> list[Labelled]:
    rows = [row.cells for row in read_table(folder / "labels.csv", COLUMNS).rows]
    held_out = sorted({int(row["prompt_id"]) for row in rows})[1::2]
    return [
        Labelled(
            folder / row["file"],
            (_with_article(row["object_1"]), _with_article(row["object_2"])),
            (row["has_1"] == "1", row["has_2"] == "1"),
            int(row["prompt_id"]) in held_out,
        )
        for row in rows
        if row["unsure"] == "0"
    ]


def _with_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def auroc(marks: Sequence[Mark]) -> float:
    """The chance that a right picture outranks a wrong one."""
    right, wrong = ([mark.value for mark in marks if mark.right == side] for side in (True, False))
    return _share(sum((a > b) + (a == b) / 2 for a in right for b in wrong), len(right) * len(wrong))


def precision_and_recall(marks: Sequence[Mark], threshold: float) -> tuple[float, float]:
    passed = [mark.right for mark in marks if mark.value >= threshold]
    return _share(sum(passed), len(passed)), _share(sum(passed), sum(mark.right for mark in marks))


def let_through(marks: Sequence[Mark], right_passed: int) -> int:
    """The wrong pictures that pass at the highest threshold that passes this many right ones."""
    bars = [math.inf, *sorted((mark.value for mark in marks if mark.right), reverse=True)]
    return sum(not mark.right and mark.value >= bars[right_passed] for mark in marks)


def _share(part: float, whole: int) -> float:
    return part / whole if whole else math.nan


async def checklist_marks(
    critic: Service[Chat], refiner: Service[Chat] | None, pictures: list[Labelled]
) -> dict[str, list[Mark]]:
    """One call a picture gives all three gates, as no answer depends on another."""
    marks: dict[str, list[Mark]] = {"whole request": [], "checklist": [], "avoid": []}
    checks: dict[str, list[str]] = {}
    with click.progressbar(pictures, label="checklist", file=sys.stderr) as bar:
        for picture in bar:
            if (prompt := picture.brief.prompt) not in checks:
                checks[prompt] = (await write_checks(refiner, picture.brief)).questions
            questions = checks[prompt] + [wording.free_of(thing) for thing in picture.things]
            judged = await critique(critic, picture.path.read_bytes(), questions=questions)
            *wanted, first, second = (-1 if yes is None else yes for yes in judged.probabilities)
            marks["whole request"].append(Mark(wanted[0], all(picture.present), picture.held_out))
            marks["checklist"].append(Mark(min(wanted), all(picture.present), picture.held_out))
            for free, present in zip((first, second), picture.present, strict=True):
                marks["avoid"].append(Mark(free, not present, picture.held_out))
    return marks


async def classic_marks(critic: Service[Chat], pictures: list[Labelled]) -> list[Mark]:
    marks = []
    with click.progressbar(pictures, label="classic", file=sys.stderr) as bar:
        for picture in bar:
            score = (await critique(critic, picture.path.read_bytes(), brief=picture.brief)).score
            marks.append(Mark(-1 if score is None else score, all(picture.present), picture.held_out))
    return marks


def table(gates: dict[str, list[Mark]], thresholds: dict[str, float]) -> list[str]:
    lines = ["| gate | prompts | cases | threshold | precision | recall | AUROC |", "|---" * 7 + "|"]
    for name, marks in gates.items():
        for part, chosen in _parts(marks).items():
            figures = (thresholds[name], *precision_and_recall(chosen, thresholds[name]), auroc(chosen))
            shown = " | ".join("-" if math.isnan(figure) else f"{figure:.3f}" for figure in figures)
            lines.append(f"| {name} | {part} | {len(chosen)} | {shown} |")
    return lines


def comparison(checklist: list[Mark], whole: list[Mark], threshold: float) -> list[str]:
    lines = []
    for (part, marks), alone in zip(_parts(checklist).items(), _parts(whole).values(), strict=True):
        passed = [mark.right for mark in marks if mark.value >= threshold]
        lines.append(
            f"{part}: with {sum(passed)} right pictures passed, the checklist lets through "
            f"{passed.count(False)} wrong ones and the whole request {let_through(alone, sum(passed))}"
        )
    return lines


def _parts(marks: list[Mark]) -> dict[str, list[Mark]]:
    return {
        "all": marks,
        "tuning half": [mark for mark in marks if not mark.held_out],
        "held-out half": [mark for mark in marks if mark.held_out],
    }


def _in_process(name: RoleName, model: str) -> Service[Chat]:
    return Service(chat_for(Role(name=name, kind="transformers", model=model, timeout=600)))


@click.command(help=__doc__)
@click.option("--pictures", "folder", required=True, type=click.Path(file_okay=False, path_type=Path))
@click.option("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct", show_default=True, help="The critic.")
@click.option("--refiner", help="A model that writes checks too. By default there is none.")
@click.option("--every", default=1, type=click.IntRange(1), help="Judge only every Nth picture.")
@click.option(
    "--classic-every",
    default=7,
    type=click.IntRange(0),
    show_default=True,
    help="Of those, the slow classic critic gets every Nth. 0 leaves it out.",
)
@async_command
async def bench(folder: Path, model: str, refiner: str | None, every: int, classic_every: int) -> None:
    pictures, critic = labelled(folder)[::every], _in_process("critic", model)
    await critic.provider.load()
    began = time.monotonic()
    gates = await checklist_marks(critic, _in_process("refiner", refiner) if refiner else None, pictures)
    seconds = (time.monotonic() - began) / len(pictures)
    thresholds = dict.fromkeys(gates, default_threshold(critic.provider, "checklist"))
    if classic_every:
        gates["classic"] = await classic_marks(critic, pictures[::classic_every])
        thresholds["classic"] = default_threshold(critic.provider, "classic")
    click.echo(f"{await critic.provider.diagnose()}: {seconds:.1f} s a picture\n")
    click.echo("\n".join(table(gates, thresholds)) + "\n")
    click.echo("\n".join(comparison(gates["checklist"], gates["whole request"], thresholds["checklist"])))


if __name__ == "__main__":
    bench()
