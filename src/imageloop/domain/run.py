"""A run's state, folded from its events. The workflow and every reader of a history share this one fold."""

import sys
from collections import Counter
from collections.abc import Iterable
from math import inf
from typing import Literal, assert_never

from imageloop.domain.events import (
    AwaitingReview,
    Drawn,
    Ended,
    Event,
    Judged,
    Listed,
    Problem,
    Prompted,
    Reviewed,
    Started,
)
from imageloop.domain.request import Prompt, Request
from imageloop.domain.result import Candidate, Round, Status, Usage
from imageloop.domain.text import clip
from imageloop.domain.verdicts import verdict

Place = tuple[int, int]  # Round and slot
BLANKS_IN_A_SLOT = 3
MAX_WARNINGS = 20
MAX_RESULT_BYTES = 500_000  # Temporal warns at 512 KB and refuses at 2 MB.
WHAT_IS_WANTED = ("prompt", "must", "avoid", "style", "negative_prompt", "size", "strategy")


def rank(candidate: Candidate) -> tuple[bool, float, int, int, int]:
    """Accepted first, then by score, unjudged last. A plain "no" scores 0, so fewer misses break a tie."""
    score = -1 if candidate.score is None else candidate.score
    passed = sum(check.passed for check in candidate.checks)
    return candidate.accepted, score, passed, -candidate.round, -candidate.slot


def own_words(request: Request) -> Prompt:
    """The prompt when no model has refined it."""
    return Prompt(
        prompt=", ".join(filter(None, [request.prompt, *request.must, request.style])),
        negative_prompt=", ".join(filter(None, [request.negative_prompt, *request.avoid])),
    )


class Run:
    def __init__(self, run_id: str, events: Iterable[Event]) -> None:
        """The first event is a start. A rerun has a later one too, after the rounds that it keeps."""
        first, *later = events
        assert isinstance(first, Started)
        self.id = run_id
        self.request = first.request
        self.events: list[Event] = []
        self.candidates: dict[Place, Candidate] = {}
        self.played = 0
        self.reasons: dict[int, str] = {}
        self.refusals: dict[int, tuple[Prompt, str]] = {}
        self._want_another(from_round=1)
        for event in (first, *later):
            self.apply(event)

    def _want_another(self, from_round: int) -> None:
        """Another picture is wanted from here on, so earlier ones no longer count."""
        self.counts_from = self.wanted_from = from_round
        self.prompt, self.refined = own_words(self.request), False
        self.questions: list[str] = []
        self.changes: list[str] = []
        self._judgements: list[Judged] = []

    def _start(self, event: Started) -> None:
        before, self.request = self.request, event.request
        if any(getattr(before, name) != getattr(self.request, name) for name in WHAT_IS_WANTED):
            self._want_another(from_round=event.round)
        if self.request.refine == "never" != before.refine:
            self.prompt = own_words(self.request)
        for judged in self._judgements:  # The threshold may be another.
            self._grade(judged)
        self.started = event
        self.played = event.round - 1
        self.refined_for = 0
        self._returned = self._account = Usage()
        self._call_refused = False
        self.warnings: list[str] = []
        self.failures: dict[str, str] = {}
        self.blanks: Counter[Place] = Counter()
        self.review: Literal["waiting", "approved", "timed_out"] | None = None
        self.picked: Place | None = None
        self.ended: Ended | None = None

    def apply(self, event: Event) -> None:
        match event:
            case Started():
                self._start(event)
            case Listed():
                self.questions = event.questions
            case Prompted():
                self.prompt = Prompt(prompt=event.prompt, negative_prompt=event.negative_prompt)
                self.refined, self.refined_for = True, event.round
                self.reasons[event.round] = event.reason
            case Drawn():
                self._add(event)
            case Judged():
                self._judgements.append(event)
                self._grade(event)
            case Problem():
                self._on_problem(event)
            case AwaitingReview():
                self.review = "waiting"
            case Reviewed():
                self._on_review(event)
            case Ended():
                self.ended = event
                if self.review == "waiting":
                    self.review = "timed_out" if event.stop_reason == "review_timeout" else None
            case _:
                assert_never(event)
        self.events.append(event)
        drew = isinstance(event, Drawn) or (isinstance(event, Problem) and event.kind == "blank")
        self._returned += Usage(
            images=drew, input_tokens=event.input_tokens, output_tokens=event.output_tokens
        )
        self._account = event.spent or self._account
        for warning in event.warnings:
            self._warn(warning)

    def _add(self, drawn: Drawn) -> None:
        self.played = max(self.played, drawn.round)
        self.candidates[drawn.round, drawn.slot] = Candidate(
            round=drawn.round,
            slot=drawn.slot,
            prompt=self.prompt.prompt,
            negative_prompt=self.prompt.negative_prompt,
            seed=drawn.seed,
            image=drawn.image,
        )

    def _grade(self, judged: Judged) -> None:
        place = judged.round, judged.slot
        found = verdict(judged, self.questions, self.request.threshold_for(judged.round))
        self.candidates[place] = self.candidates[place].model_copy(update=dict(found))

    def _on_problem(self, problem: Problem) -> None:
        self._warn(problem.message)
        place = problem.round, problem.slot
        if problem.role == "refiner":
            self.refined_for = problem.round
        self._call_refused |= problem.kind == "budget"
        if problem.role == "generator" and problem.kind in ("blank", "refused"):
            self.played = max(self.played, problem.round)
        if problem.role == "generator" and problem.kind == "refused":
            self.refusals[problem.round] = self.prompt, problem.message
        if problem.kind == "blank":
            self.blanks[place] += 1
        if problem.kind == "failed" or self.blanks[place] >= BLANKS_IN_A_SLOT:
            self.failures.setdefault(problem.role, problem.message)

    def _on_review(self, event: Reviewed) -> None:
        review = event.review
        if review.action == "approve":
            self.review = "approved"
            self.picked = (review.round, review.slot) if review.round and review.slot else None
            return
        self.review = None
        self.failures.clear()
        if self.changes and self.played in self.refusals and self.best:  # The last changes were refused.
            self.changes.pop()
            self.prompt = Prompt(prompt=self.best.prompt, negative_prompt=self.best.negative_prompt)
        self.changes.append(review.changes)
        self.wanted_from = event.round + 1
        # Stands unless the refiner writes a better one.
        self.prompt = self.prompt.model_copy(update={"prompt": f"{self.prompt.prompt}, {review.changes}"})

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings and len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(warning)

    def since(self, round_number: int) -> list[Candidate]:
        return [candidate for place, candidate in sorted(self.candidates.items()) if place[0] >= round_number]

    @property
    def best(self) -> Candidate | None:
        if self.picked:
            return self.candidates[self.picked]
        return max(self.since(self.wanted_from) or self.since(self.counts_from), key=rank, default=None)

    @property
    def spent(self) -> Usage:
        """The run's account. What came back is a floor, for a run whose account is damaged or began late."""
        return self._account.combined(self._returned, max)

    @property
    def images_left(self) -> int:
        return (self.request.max_images or sys.maxsize) - self.spent.images

    @property
    def out_of_budget(self) -> bool:
        tokens = self.spent.input_tokens + self.spent.output_tokens
        return self._call_refused or self.images_left <= 0 or tokens >= (self.request.max_tokens or inf)

    def status(self) -> Status:
        rounds = [
            Round(number=number, candidates=[], reason=self.reasons.get(number, ""))
            for number in range(1, self.played + 1)
        ]
        for candidate in self.since(1):
            rounds[candidate.round - 1].candidates.append(candidate)
        seconds = (self.events[-1].at - self.started.at).total_seconds()
        ended = self.ended
        return Status(
            id=self.id,
            prompt=self.request.prompt,
            accepted=bool(ended and ended.stop_reason == "accepted"),
            stop_reason=ended.stop_reason if ended else None,
            best=self.best,
            rounds=rounds,
            usage=self.spent.model_copy(update={"seconds": round(max(seconds, 0), 3)}),
            warnings=self.warnings,
            metadata=self.request.metadata,
            review=self.review,
            state=ended.state if ended else "running",
            error=ended.error if ended else None,
            started_at=self.started.at,
        )


def advanced(run: Run | None, run_id: str, event: Event) -> Run | None:
    """The run after this event. A request that was refused ends with no run."""
    if run:
        run.apply(event)
    return run or (Run(run_id, [event]) if event.type == "started" else None)


def portable(result: Status) -> Status:
    """The result as it travels through Temporal. In a huge run, only the best picture keeps all its words."""
    if len(result.model_dump_json().encode()) <= MAX_RESULT_BYTES:
        return result

    def shortened(candidate: Candidate) -> Candidate:
        texts = {
            name: clip(getattr(candidate, name), 100) for name in ("prompt", "negative_prompt", "feedback")
        }
        return candidate.model_copy(update=texts | {"checks": []})

    rounds = [
        played.model_copy(update={"candidates": [shortened(each) for each in played.candidates]})
        for played in result.rounds
    ]
    note = "The rounds are shortened here, to fit Temporal's limits. The run's manifest has them whole."
    return result.model_copy(update={"rounds": rounds, "warnings": [*result.warnings, note]})
