"""Recorded pictures with their labels, and a stand-in refiner that writes checks from the labels' columns."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from tests.support.models import check, listed, text_of
from tests.support.wire import Wire

CRITIC, LOCATOR = "HuggingFaceTB/SmolVLM-256M-Instruct", "facebook/detr-resnet-50"


@dataclass(frozen=True)
class Wanted:
    """A request, the checks that a capable refiner would write for it, and whether one picture meets it."""

    prompt: str
    checks: list[dict]
    right: bool


@dataclass(frozen=True)
class Labelled:
    path: Path
    row: dict[str, str]
    held_out: bool  # Every second prompt had no say in any wording, threshold or margin.

    @property
    def things(self):
        return self.row["object_1"], self.row["object_2"]

    @property
    def both(self):
        named = {thing: with_article(thing) for thing in self.things}
        checks = [check("object", words, f"Is there {words}?", thing) for thing, words in named.items()]
        return Wanted(" and ".join(named.values()), checks, self.row["has_1"] == self.row["has_2"] == "1")

    @property
    def position(self):
        (one, other), side, prompt = self.things, self.row["relation"], self.row["prompt"]
        placed = check(
            "position", prompt, f"Is the {one} {side} the {other}?", one, side.removeprefix("to the "), other
        )
        objects = [each | {"quote": each["subject"]} for each in self.both.checks]
        return Wanted(prompt, [*objects, placed], self.row["relation_ok"] == "1")

    @property
    def absences(self):
        return [
            Wanted(f"no {thing}", [check("absent", thing, f"Is there no {thing}?", thing)], has == "0")
            for thing, has in zip(self.things, (self.row["has_1"], self.row["has_2"]), strict=True)
        ]


def labelled(folder):
    with (folder / "labels.csv").open(encoding="utf-8") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: (int(row["prompt_id"]), int(row["sample"])))
    held_out = sorted({int(row["prompt_id"]) for row in rows})[1::2]
    return [Labelled(folder / row["file"], row, int(row["prompt_id"]) in held_out) for row in rows]


def with_article(noun):
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def stand_in_refiner(wanted):
    """A chat server. It knows each request's checks, and nothing of any picture."""
    checks = {each.prompt: each.checks for each in wanted}
    return Wire(lambda call: listed(*checks[re.search(r"^Request: (.*)", text_of(call), re.MULTILINE)[1]]))
