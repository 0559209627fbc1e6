"""How many pictures a round draws. They go where they help: to hard requests, and after a miss."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from imageloop.domain.checks import Question
from imageloop.domain.model import Model
from imageloop.domain.request import Request
from imageloop.domain.run import Run
from imageloop.domain.setup import Setup

Difficulty = Literal["easy", "medium", "hard"]

# How often one picture is right, before anything is known of the generator. From GenEval's verdicts.
FIRST_GUESS: dict[Difficulty, float] = {"easy": 0.9, "medium": 0.55, "hard": 0.2}
GUESS_WEIGHT = 2  # In pictures
REMEMBERED = 40
LIKELY, UNLIKELY, ALL_BUT_SURE = 0.75, 0.4, 0.97
WORTH_TRYING = 4  # More pictures of one prompt seldom help.
LATER_ROUNDS = 2
# What counts as evidence against a paid model: its misses in this run, or its recent pictures of a kind
MISSES_TO_WIDEN, SEEN_TO_WIDEN = 2, 8


class Recent(Model):
    """Whether each of a set-up's latest first-round pictures passed."""

    passed: dict[Difficulty, list[bool]] = {}

    def chance(self, kind: Difficulty) -> float:
        seen = self.passed.get(kind, [])
        return (FIRST_GUESS[kind] * GUESS_WEIGHT + sum(seen)) / (GUESS_WEIGHT + len(seen))

    def after(self, run: Run) -> "Recent":
        if run.started.round > 1 or run.changes or not run.checks:
            return self
        firsts = [each for each in run.since(1) if each.round == 1 and each.score is not None]
        kind = difficulty(run.checks)
        latest = [*self.passed.get(kind, []), *(each.accepted for each in firsts)][-REMEMBERED:]
        return Recent(passed=self.passed | {kind: latest})


def difficulty(checks: Sequence[Question]) -> Difficulty:
    kinds = Counter(check.kind for check in checks)
    described = {check.subject or check.quote for check in checks if check.kind == "attribute"}
    if kinds["position"] or kinds["lettering"] or len(described) > 1:
        return "hard"
    several = kinds["count"] or kinds["relation"] or kinds["likeness"] or kinds["object"] + kinds["own"] > 1
    return "medium" if several or not (kinds["object"] or described) else "easy"


def fixed_width(request: Request, setup: Setup, *, in_batch: bool) -> int | None:
    """The width, where there is nothing to choose."""
    if request.strategy == "classic" or request.candidates:
        return request.candidates or 1
    # A batch keeps a GPU busy by itself, and in a seeded run timing must not decide what is drawn.
    ahead = setup.idle_is_waste and not in_batch and request.seed is None
    return 1 if setup.one_at_a_time and not ahead else None


def chosen_width(run: Run, number: int, recent: Recent) -> int:
    setup, kind = run.setup_for(number), difficulty(run.checks)
    chance = recent.chance(kind)
    earlier = [each for each in run.since(run.wanted_from) if each.round < number]
    if _is_paid(setup):  # Each picture that was not needed is money, so no guess widens it.
        model = run.model_for(number)
        # By who did draw them: a rerun's kept rounds, or a stand-in's, were not this model's.
        title = setup.models.get(setup.editor if run.request.only_edits else model)
        misses = sum(each.generator == title for each in earlier)
        known = model == run.request.models_from(1)[0] and len(recent.passed.get(kind, [])) >= SEEN_TO_WIDEN
        return LATER_ROUNDS if misses >= MISSES_TO_WIDEN or (known and chance < UNLIKELY) else 1
    if earlier:
        return max(WORTH_TRYING - len(earlier), LATER_ROUNDS)
    if chance < UNLIKELY:
        return WORTH_TRYING
    return 1 if chance >= (ALL_BUT_SURE if setup.one_at_a_time else LIKELY) else 2


def _is_paid(setup: Setup) -> bool:
    return bool(setup.picture_price and setup.generators)  # Formats 1 and 2 took no notice.


def _rounds_at_most(request: Request, setup: Setup, *, in_batch: bool) -> list[tuple[int, float]]:
    """Each round's pictures, and what each may cost, whichever model of its line-up draws or edits."""
    rounds, widest = [], WORTH_TRYING
    for number in range(1, request.max_rounds + 1):
        setups = [setup.using(name, request) for name in setup.line_up(request, number)]
        width = max(
            fixed_width(request, each, in_batch=in_batch) or (LATER_ROUNDS if _is_paid(each) else widest)
            for each in setups
        )
        editors = [setup.abilities(each.editor) for each in setups if each.editing.possible]
        price = max(each.picture_price or 0 for each in (*setups, *editors))
        rounds.append((width, price + (setups[0].judging_cost or 0)))
        if width == WORTH_TRYING:
            widest = LATER_ROUNDS
    return rounds


def most_pictures(request: Request, setup: Setup, *, in_batch: bool) -> int:
    """For a run in which no call fails and no reviewer asks for more."""
    most = sum(width for width, _ in _rounds_at_most(request, setup, in_batch=in_batch))
    return min(most, request.max_images or most)


def most_cost(request: Request, setup: Setup, *, in_batch: bool) -> float | None:
    if not setup.priced:
        return None
    rounds = _rounds_at_most(request, setup, in_batch=in_batch)
    pictures = sorted((cost for width, cost in rounds for _ in range(width)), reverse=True)
    most = sum(pictures[: request.max_images]) + (request.max_rounds + 1) * (setup.refining_cost or 0)
    return min(round(most, 9), request.max_cost or most)
