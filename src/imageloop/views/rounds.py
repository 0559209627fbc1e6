"""A run's rounds, arranged for showing: why each was played, what changed, and what it cost."""

from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import pairwise

from imageloop.domain.events import Event
from imageloop.domain.request import Prompt, Review
from imageloop.domain.result import Candidate, Status
from imageloop.domain.run import Run

DiffPart = tuple[str, str]  # "same", "del" or "ins", and the words


@dataclass
class RoundView:
    number: int
    kept: bool  # From the run that this one is a rerun of
    candidates: list[Candidate] = field(default_factory=list)
    told: Prompt | None = None
    prompt: list[DiffPart] = field(default_factory=list)
    negative_prompt: list[DiffPart] = field(default_factory=list)
    why: str = ""
    change: Review | None = None  # What a reviewer asked this round for
    problems: list[str] = field(default_factory=list)
    seconds: float = 0
    tokens: int = 0

    @property
    def nearest(self) -> Candidate | None:
        return max(self.candidates, key=share, default=None)


def share(candidate: Candidate) -> float:
    """How near it came, from 0 to 1."""
    return candidate.passed / len(candidate.checks) if candidate.checks else candidate.score or 0


def round_views(status: Status, run: Run) -> list[RoundView]:
    """From the events, since a result has no word of a round that drew nothing."""
    rounds: dict[int, RoundView] = {}

    def numbered(number: int) -> RoundView:
        return rounds.setdefault(number, RoundView(number, kept=number < run.started.round))

    for played in status.rounds:
        numbered(played.number).candidates = played.candidates
    so_far = Run(run.id, run.events[:1])
    for last, event in pairwise(run.events):
        so_far.apply(event)
        if event.type == "reviewed" and event.review.action == "change":
            numbered(event.round + 1).change = event.review
        elif event.type in ("prompt", "checks", "drawn", "judged", "problem") and event.round:
            _add(numbered(event.round), event, last, so_far.prompt)

    ordered = [rounds[number] for number in sorted(rounds)]
    before = None
    for each in ordered:
        if now := each.told:
            each.prompt = word_diff((before or now).prompt, now.prompt)
            each.negative_prompt = word_diff((before or now).negative_prompt, now.negative_prompt)
            if now == before and not each.why and not all(made.parent for made in each.candidates):
                each.why = "The same prompt, with new seeds"
            before = now
    return ordered


def _add(view: RoundView, event: Event, last: Event, prompt: Prompt) -> None:
    view.seconds += max((event.at - last.at).total_seconds(), 0)
    view.tokens += event.tokens
    if event.type in ("prompt", "drawn", "problem"):
        view.told = prompt
    if event.type == "prompt" and event.reason and not view.change:
        view.why = f"Rewritten, as {event.reason}"
    if event.type == "problem" and event.message not in view.problems:
        view.problems.append(event.message)


def word_diff(old: str, new: str) -> list[DiffPart]:
    if old == new:
        return [("same", new)] if new else []
    before, after = old.split(), new.split()
    parts = []
    for kind, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        if kind != "equal":
            parts.append(("del", " ".join(before[start:end])))
        parts.append(("same" if kind == "equal" else "ins", " ".join(after[new_start:new_end])))
    return [part for part in parts if part[1]]
