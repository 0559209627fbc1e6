"""A run's state, folded from its events. The workflow and every reader of a history share this one fold."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, assert_never

from imageloop.domain.checks import Question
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
from imageloop.domain.request import Brief, Prompt, Request, Review
from imageloop.domain.result import Candidate, Round, Status
from imageloop.domain.setup import RoleName, Setup, blamed_for_edits, draws
from imageloop.domain.spending import Spending
from imageloop.domain.text import clip
from imageloop.domain.verdicts import verdict

Place = tuple[int, int]  # Round and slot
BLANKS_IN_A_SLOT = 3
MAX_WARNINGS = 20
MAX_RESULT_BYTES = 500_000  # Temporal warns at 512 KB and refuses at 2 MB.
WHAT_IS_WANTED = {
    *("prompt", "must", "avoid", "checks", "style", "negative_prompt"),
    *("size", "strategy", "image", "mask", "mask_part", "references", "style_references", "background"),
}
# No check can tell whether a kept picture would do for these.
NEEDS_A_NEW_PICTURE = {"size", "negative_prompt", "image", "mask", "mask_part"}
NO_VERDICT: dict[str, object] = {"score": None, "accepted": False, "feedback": "", "checks": [], "boxes": []}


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
        self.asked: dict[Place, list[Question]] = {}  # A judged candidate's checks, as they were put
        self.played = 0
        self.picked: Place | None = None
        self.prompts: dict[int, Prompt] = {}
        self.changes_by_round: dict[int, list[str]] = {}
        self.reasons: dict[int, str] = {}
        self.refusals: dict[int, tuple[Prompt, str]] = {}
        self._items_at_change: list[str] = []  # The request's, when a reviewer last asked for a change
        self._want_another(from_round=1)
        for event in (first, *later):
            self.apply(event)

    def _want_another(self, from_round: int) -> None:
        """Another picture is wanted from here on, so earlier ones no longer count."""
        self.counts_from = self.wanted_from = from_round
        self.prompt, self.refined = own_words(self.request), False
        self.written_for: Setup | None = None  # That of the model which the refiner last wrote for
        self.avoid = self.request.avoid
        self.checks: list[Question] = []
        self.changes: list[str] = []
        self.checks_outdated = self._checks_are_plain = False
        self.change_round = 0  # The round that a reviewer last asked for
        self.to_change: tuple[Candidate, Review] | None = None
        self.to_extend: Candidate | None = None  # To another size
        self._judgements: list[tuple[Judged, list[Question]]] = []

    def _start(self, event: Started) -> None:
        before, self.request, self.started, self.picked = self.request, event.request, event, None
        self.kept_one_passed, self.mending_failed, self.reviews = False, False, 0
        differs = {name for name in WHAT_IS_WANTED if getattr(before, name) != getattr(self.request, name)}
        if differs or not self.only_judges:
            self._go_on(event, differs)
        if self.request.refine == "never" and before.refine != "never":
            self.prompt = own_words(self.request)
        for judgement in self._judgements:  # The threshold may be another.
            self._grade(*judgement)
        self.played = event.round - 1
        self.refined_for = 0
        self.spending = Spending(event)
        # Checks that had to do without the refiner get another chance.
        self.checks_outdated |= event.format > 1 and self._checks_are_plain
        self.warnings: list[str] = []
        self.refusal: str | None = None
        self.failures: dict[RoleName, str] = {}
        self.blanks: Counter[tuple[Place, RoleName]] = Counter()
        self.review: Literal["waiting", "approved", "timed_out"] | None = None
        self.ended: Ended | None = None

    def _go_on(self, start: Started, differs: set[str]) -> None:
        """What a rerun takes from its kept rounds: a picture to stay with, and the changes that led to it."""
        approved = self.candidates.get(start.approved or (0, 0))
        chosen = approved or (self.best if self.best and self.best.accepted else None)
        changes = self.changes_by_round[approved.round] if approved else self.changes
        kept_from = min(self.counts_from, self.wanted_from)
        if chosen and start.format > 1:  # Whoever reruns that wants another.
            self.wanted_from = start.round
        if not differs and changes == self.changes:
            return
        undrawn = self.to_change if self.change_round == start.round else None
        self._want_another(from_round=start.round)
        if start.format < 3:
            return
        if "prompt" not in differs and start.round > 1:
            self._ask_for(changes, self.prompt, ", ".join(changes))
        if undrawn and self.changes and not differs & NEEDS_A_NEW_PICTURE:
            self.to_change, self.change_round = undrawn, start.round
        elif differs == {"size"}:
            self.to_extend = chosen
        elif differs and not differs & NEEDS_A_NEW_PICTURE:
            self._judge_anew(kept_from)

    def _judge_anew(self, from_round: int) -> None:
        """Kept pictures compete again, once they have been judged against this request."""
        self.wanted_from = from_round
        for each in self.wanted:
            # What an edit has spoilt stays spoilt.
            if all(check.passed for check in each.checks if check.kind == "preserved"):
                self.candidates[each.round, each.slot] = each.updated(**NO_VERDICT)

    def apply(self, event: Event) -> None:
        match event:
            case Started():
                self._start(event)
            case Listed():
                self.checks, self.checks_outdated = event.typed, False
                self._checks_are_plain = event.plain or not event.checks
            case Prompted():
                self.prompt = Prompt(prompt=event.prompt, negative_prompt=event.negative_prompt)
                self.avoid = self.avoid if event.avoid is None else event.avoid
                self.refined, self.refined_for = True, event.round
                self.reasons[event.round], self.written_for = event.reason, self.setup_for(event.round)
            case Drawn():
                self._add(event)
            case Judged():
                self._judgements.append((event, self.checks))
                self._grade(event, self.checks)
                if event.round < self.started.round:
                    self.kept_one_passed |= self.candidates[event.round, event.slot].accepted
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
        self.spending.apply(event)
        for warning in event.warnings:
            self._warn(warning)

    def _add(self, drawn: Drawn) -> None:
        self.played = max(self.played, drawn.round)
        self.candidates[drawn.round, drawn.slot] = Candidate(
            round=drawn.round,
            slot=drawn.slot,
            prompt=drawn.prompt or self.prompt.prompt,
            negative_prompt=self.prompt.negative_prompt,
            seed=drawn.seed,
            image=drawn.image,
            parent=drawn.parent,
            changes=self.changes if self.started.format > 2 else [],
            generator=drawn.model,
        )
        self.changes_by_round[drawn.round] = [*self.changes]
        self.prompts[drawn.round] = self.prompt

    def _grade(self, judged: Judged, checks: list[Question]) -> None:
        place = judged.round, judged.slot
        self.asked[place] = [*checks, *judged.added]
        found = dict(verdict(judged, checks, self.request.threshold_for(judged.round)))
        self.candidates[place] = self.candidates[place].updated(
            **found, critic=judged.model, boxes=judged.boxes
        )

    def _on_problem(self, problem: Problem) -> None:
        self._warn(f"{problem.message}: {problem.reason}" if problem.reason else problem.message)
        if problem.mending:  # The picture is drawn anew instead, and nothing else follows from it.
            self.mending_failed = True
            return
        if problem.kind == "refused" and problem.role != "critic" and self.started.format > 2:
            self.refusal = self.refusal or problem.reason or problem.message
            return
        place = problem.round, problem.slot
        if problem.role == "refiner":
            self.refined_for = problem.round
        if draws(problem.role) and problem.kind in ("blank", "refused"):
            self.played = max(self.played, problem.round)
        if draws(problem.role) and problem.kind == "refused":
            self.refusals[problem.round] = self.prompt, problem.message
        if problem.kind == "blank":
            self.blanks[place, problem.role] += 1
        if problem.kind == "failed" or self.blanks[place, problem.role] >= BLANKS_IN_A_SLOT:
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
            self.prompt = self.prompts[self.best.round]
        chosen = self.candidates[review.round, review.slot] if review.round and review.slot else self.best
        self.to_change = (chosen, review) if chosen else None
        self.wanted_from = self.change_round = event.round + 1
        self.kept_one_passed, self.checks_outdated = False, self.started.format > 1
        self.reviews, self._items_at_change = self.reviews + 1, self.request.brief.items
        earlier, prompt = self.changes, self.prompt
        if chosen and self.started.format > 2:  # Changes that led to other pictures are no longer wanted.
            earlier, prompt = self.changes_by_round[chosen.round], self.prompts[chosen.round]
        self._ask_for([*earlier, review.changes], prompt, review.changes)

    def _ask_for(self, changes: list[str], prompt: Prompt, more: str) -> None:
        """`prompt` with `more` stands, unless the refiner writes a better one."""
        self.changes, negative = [*changes], prompt.negative_prompt
        if self.started.format > 1:
            self.avoid = self.brief.still_avoided
            wanted_now = set(self.request.avoid) - set(self.avoid)
            negative = ", ".join(part for part in negative.split(", ") if part not in wanted_now)
        self.prompt = Prompt(prompt=", ".join(filter(None, [prompt.prompt, more])), negative_prompt=negative)

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings and len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(warning)

    @property
    def only_judges(self) -> bool:
        """Until a reviewer asks for a change."""
        return bool(self.request.rerun and not self.request.rerun.draw and not self.reviews)

    @property
    def answers_a_reviewer(self) -> bool:
        """Then one round is played, and the reviewer is asked again."""
        is_own = self.started.format < 3 or self.change_round >= self.started.round
        return bool(self.request.review and self.changes and is_own)

    def since(self, round_number: int) -> list[Candidate]:
        return [candidate for place, candidate in sorted(self.candidates.items()) if place[0] >= round_number]

    @property
    def wanted(self) -> list[Candidate]:
        """The pictures that compete: none that has a change which is no longer wanted, or lacks one."""
        found = self.since(self.wanted_from)
        return [each for each in found if self.changes_by_round[each.round] == self.changes]

    @property
    def best(self) -> Candidate | None:
        if self.picked:
            return self.candidates[self.picked]
        return max(self.wanted or self.since(self.counts_from), key=self.rank, default=None)

    def rank(self, candidate: Candidate) -> tuple[float, ...]:
        """Accepted first, then by how many checks it passed, then by score. Unjudged last."""
        score = -1 if candidate.score is None else candidate.score
        # An edit earns nothing for leaving the rest alone, as a new picture has no such check.
        wanted = sum(check.kind != "preserved" for check in candidate.checks)
        missed = len(candidate.checks) - candidate.passed
        share = (wanted - missed) / (wanted or 1)
        merit = (score, candidate.passed) if self.started.format == 1 else (score >= 0, share, score)
        return candidate.accepted, *merit, -candidate.round, -candidate.slot

    @property
    def setup(self) -> Setup:
        return self.started.setup

    def standing_by(self, number: int) -> dict[RoleName, str | None]:
        """The round's line-up, each with why it is of no more use, if so."""

        def blamed(name: RoleName) -> RoleName:
            if self.request.only_edits:
                return blamed_for_edits(self.setup.using(name, self.request).editor)
            return name

        return {name: self.failures.get(blamed(name)) for name in self.setup.line_up(self.request, number)}

    def model_for(self, number: int) -> RoleName:
        line_up = self.standing_by(number)
        return next((name for name, failure in line_up.items() if not failure), next(iter(line_up)))

    def setup_for(self, number: int) -> Setup:
        return self.setup.using(self.model_for(number), self.request)

    def images_left(self, number: int) -> int:
        return self.spending.images_left(self.setup_for(number))

    @property
    def exhausted(self) -> bool:
        return self.spending.exhausted(self.setup_for(self.played + 1))

    @property
    def brief(self) -> Brief:
        own = self.request.brief
        newer = [each for each in own.items if self.changes and each not in self._items_at_change]
        return own.updated(changes=[*self.changes], newer=newer)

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
            refusal=self.refusal if ended and ended.stop_reason == "refused" else None,
            best=self.best,
            rounds=rounds,
            usage=self.spending.total.updated(seconds=round(max(seconds, 0), 3)),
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
        return candidate.updated(**texts, checks=[], boxes=[])

    rounds = [
        played.updated(candidates=[shortened(each) for each in played.candidates]) for played in result.rounds
    ]
    note = "The rounds are shortened here, to fit Temporal's limits. The run's manifest has them whole."
    return result.updated(rounds=rounds, warnings=[*result.warnings, note])
