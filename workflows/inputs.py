"""What each step is told: pure functions of the run so far."""

from itertools import groupby

from imageloop.domain.events import Drawn
from imageloop.domain.messages import Attempt, Budget, Draw, Judge, ListChecks, Plan, Refine
from imageloop.domain.request import MAX_CANDIDATES, MAX_ROUNDS, SEEDS
from imageloop.domain.run import Run, rank
from imageloop.workflows.decisions import FIRST_PROMPT, prompt_of


def budget(run: Run) -> Budget:
    return Budget(max_images=run.request.max_images)


def refine(run: Run, plan: Plan, number: int, why: str) -> Refine:
    request = run.request
    return Refine(
        round=number,
        brief=request.brief,
        style=request.style,
        negative_prompt=request.negative_prompt,
        earlier=attempts(run),
        changes=run.changes,
        reason="" if why == FIRST_PROMPT else why,
        seed=seed_for(plan.seed, number, 1),
    )


def list_checks(run: Run, number: int, *, ask_model: bool = True) -> ListChecks:
    return ListChecks(
        round=number,
        redraw=not ask_model,
        brief=run.request.brief,
        ask_model=ask_model and "refiner" not in run.failures,
    )


def draw(run: Run, plan: Plan, number: int, slot: int, redraw: int) -> Draw:
    request = run.request
    width, height = request.sides
    return Draw(
        round=number,
        slot=slot,
        prompt=run.prompt,
        redraw=redraw,
        seed=seed_for(plan.seed, number, slot, redraw),
        width=width,
        height=height,
        asked_for=[
            name for name in ("seed", "size", "negative_prompt") if getattr(request, name) not in (None, "")
        ],
    )


def judge(run: Run, drawn: Drawn) -> Judge:
    """The critic gets the user's own words, never the refined prompt: a rewrite may drift."""
    brief = None if run.questions else run.request.brief
    return Judge(round=drawn.round, slot=drawn.slot, image=drawn.image, brief=brief, questions=run.questions)


def attempts(run: Run) -> list[Attempt]:
    """For the refiner: its last two prompts, and what was wrong with the best picture of each."""
    found = []
    for prompt, pictures in groupby(run.since(run.counts_from), prompt_of):
        found.append(Attempt(prompt=prompt, wrong=max(pictures, key=rank).feedback))
    if run.played in run.refusals:
        found.append(Attempt(prompt=run.refusals[run.played][0], wrong="Refused by a content policy."))
    return found[-2:]


def seed_for(root: int, round_number: int, slot: int, redraw: int = 0) -> int:
    """The first picture has the root seed itself, and no two pictures of a run share one."""
    return (root + (redraw * MAX_ROUNDS + round_number - 1) * MAX_CANDIDATES + slot - 1) % SEEDS
