"""A run arranged for showing, on its page and in its report."""

import re
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import PurePath

from imageloop.domain import phrases
from imageloop.domain.events import Event
from imageloop.domain.names import file_stem
from imageloop.domain.request import MAX_ROUNDS, Prompt, Review
from imageloop.domain.result import Candidate, Check, Image, Status
from imageloop.domain.reviews import would_edit
from imageloop.domain.run import Run
from imageloop.domain.verdicts import why_unanswered
from imageloop.views.fields import texts_of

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


MADE_UP_ID = re.compile(r"\d{8}-\d{6}-([0-9a-f]+)")


def download_name(status: Status, candidate: Candidate) -> str:
    """The id, if the user chose it; else the prompt's first words. Only the best picture has no number."""
    stem = status.id
    if made_up := MADE_UP_ID.fullmatch(stem):
        stem = "-".join([*re.findall(r"\w+", status.prompt.lower()[:50]), made_up[1][-6:]])
    number = "" if status.best and status.best.place == candidate.place else f"-{candidate.place}"
    return file_stem(stem) + number + PurePath(candidate.image.uri).suffix


class RunView:
    def __init__(self, status: Status, events: list[Event], pick: str = "") -> None:
        """`pick`, such as "2.1", is the picture to show large. By default it is the best."""
        self.status, self.events = status, events
        self.run = Run(status.id, events) if events and events[0].type == "started" else None
        self.request = self.run.request if self.run else None
        self.asked = texts_of(self.request) if self.request else {}
        self.rounds = round_views(status, self.run) if self.run else []
        self.candidates = status.candidates
        self.shown = status.candidate(pick) or status.best

    @property
    def heading(self) -> str:
        shown, status = self.shown, self.status
        if not shown or not self.is_best(shown):
            return "Another candidate"
        if status.accepted or (status.answer and status.answer.action == "approve"):
            return "The picture"
        if shown.accepted:
            return "It passed its checks" if shown.checks else "It passed"
        if shown.score is None:
            return "Not judged"
        return "Best so far" if status.state == "running" else "The closest it came"

    @property
    def totals(self) -> str:
        """A rerun's usage is its own, so the rounds that it keeps are counted apart."""
        kept = [each for each in self.rounds if each.kept]
        own = phrases.totals(self.status.updated(rounds=self.status.rounds[len(kept) :]))
        if not kept:
            return own
        pictures = phrases.counted(sum(len(each.candidates) for each in kept), "picture")
        return f"{own}; and {phrases.counted(len(kept), 'kept round')} with {pictures}"

    @property
    def unseen(self) -> int:
        """Draws that the usage counts, and that the page has no picture for."""
        at_rest = self.status.state != "running" or self.status.awaits_review
        shown = sum(len(each.candidates) for each in self.rounds if not each.kept)
        return max(self.status.usage.images - shown, 0) if at_rest else 0

    @property
    def times_asked(self) -> int:
        return sum(event.type == "review" for event in self.events)

    @property
    def answers(self) -> dict[str, Review]:
        """By which call for a review each one answered, as its form counts them."""
        found, asked = {}, 0
        for event in self.events:
            asked += event.type == "review"
            if event.type == "reviewed":
                found[str(asked)] = event.review
        return found | ({str(asked): self.status.answer} if self.status.answer else {})

    @property
    def can_change(self) -> bool:
        return bool(self.run and self.run.played < MAX_ROUNDS and not self.run.exhausted)

    @property
    def can_edit(self) -> bool:
        return bool(self.run and would_edit(self.run))

    def why_unanswered(self, candidate: Candidate) -> str:
        return why_unanswered(candidate, self.events)

    def grid(self) -> dict[str, list[Check | None]]:
        """For each question, its answer from each candidate."""
        answers = [{check.question: check for check in each.checks} for each in self.candidates]
        questions = dict.fromkeys(question for checks in answers for question in checks)
        return {question: [checks.get(question) for checks in answers] for question in questions}

    def is_best(self, candidate: Candidate) -> bool:
        return bool(self.status.best and self.status.best.place == candidate.place)

    def change_behind(self, candidate: Candidate) -> Review | None:
        return next((each.change for each in self.rounds if each.number == candidate.round), None)

    def name_of(self, image: Image | str) -> str:
        uri = image if isinstance(image, str) else image.uri
        made = (f"picture {each.place}" for each in self.candidates if each.image.uri == uri)
        return next(made, "your picture")
