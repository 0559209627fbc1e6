"""A run arranged for showing: what changed, what each round cost, and the checks against the candidates."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise

from imageloop.domain.events import Event
from imageloop.domain.request import Request
from imageloop.domain.result import Candidate, Check, Round, Status

DiffPart = tuple[str, str]  # "same", "del" or "ins", and the words


@dataclass(frozen=True)
class RoundView:
    round: Round
    prompt: list[DiffPart]
    negative_prompt: list[DiffPart]
    why: str
    problems: list[str]
    seconds: float
    tokens: int

    @property
    def score(self) -> float | None:
        return max((each.score for each in self.round.candidates if each.score is not None), default=None)


class RunView:
    def __init__(self, status: Status, events: list[Event]) -> None:
        self.status, self.events = status, events
        starts = [event.request for event in events if event.type == "started"]
        self.request: Request | None = starts[-1] if starts else None
        self.candidates = [candidate for round in status.rounds for candidate in round.candidates]
        self.rounds = [
            self._round_view(round, before) for before, round in pairwise([None, *status.rounds]) if round
        ]

    def grid(self) -> dict[str, list[Check | None]]:
        """For each question, its answer from each candidate."""
        answers = [{check.question: check for check in each.checks} for each in self.candidates]
        questions = dict.fromkeys(question for checks in answers for question in checks)
        return {question: [checks.get(question) for checks in answers] for question in questions}

    def is_best(self, candidate: Candidate) -> bool:
        best = self.status.best
        return bool(best and (best.round, best.slot) == (candidate.round, candidate.slot))

    def _round_view(self, round: Round, before: Round | None) -> RoundView:
        now = round.candidates[0] if round.candidates else None
        then = before.candidates[0] if before and before.candidates else now
        events = [event for event in self.events if event.round == round.number]
        why = f"Rewritten, as {round.reason}" if round.reason else ""
        if not why and before and now and then and now.prompt == then.prompt:
            why = "The same prompt, with new seeds"
        return RoundView(
            round=round,
            prompt=word_diff(then.prompt, now.prompt) if now and then else [],
            negative_prompt=word_diff(then.negative_prompt, now.negative_prompt) if now and then else [],
            why=why,
            problems=list(dict.fromkeys(event.message for event in events if event.type == "problem")),
            seconds=sum(
                max((event.at - last.at).total_seconds(), 0)
                for last, event in pairwise(self.events)
                if event.round == round.number and event.type not in ("started", "reviewed")
            ),
            tokens=sum(event.input_tokens + event.output_tokens for event in events),
        )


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
