"""What each step is told: pure functions of the run so far."""

from itertools import groupby

from imageloop.domain.messages import Attempt, Budget, Draw, Judge, ListChecks, Plan, Refine
from imageloop.domain.request import MAX_CANDIDATES, MAX_ROUNDS, SEEDS
from imageloop.domain.result import Candidate
from imageloop.domain.run import Run
from imageloop.domain.text import clip
from imageloop.workflows.decisions import FIRST_PROMPT
from imageloop.workflows.edits import edit_for, on_references, purpose, wanted_words

MOST_WORDS = 1500  # In characters. A history holds them once for each picture.


def budget(run: Run, *, in_batch: bool) -> Budget:
    request = run.request
    seconds = request.max_seconds - run.spending.own_seconds if request.max_seconds and in_batch else None
    tokens = request.max_tokens if run.started.format > 2 else None
    return Budget(
        max_images=request.max_images, max_cost=request.max_cost, max_tokens=tokens, seconds=seconds
    )


def refine(run: Run, plan: Plan, number: int, why: str) -> Refine:
    request, setup = run.request, run.setup_for(number)
    return Refine(
        round=number,
        brief=run.brief,
        style=request.style,
        negative_prompt=request.negative_prompt,
        earlier=attempts(run),
        changes=run.changes,
        reason="" if why == FIRST_PROMPT else why,
        seed=seed_for(plan.seed, number, 1),
        prompt_style=setup.prompt_style,
        prompt_length=setup.prompt_length,
    )


def list_checks(run: Run, number: int, *, ask_model: bool = True) -> ListChecks:
    return ListChecks(
        round=number,
        redraw=not ask_model,
        brief=run.brief,
        ask_model=ask_model and "refiner" not in run.failures,
    )


def draw(run: Run, plan: Plan, number: int, slot: int, redraw: int) -> Draw:
    request, edit = run.request, edit_for(run, number, slot)
    width, height = request.sides
    model, setup = run.model_for(number), run.setup_for(number)
    by = setup.editor if edit else model
    settable = ("seed", "size", "negative_prompt") if run.started.format == 1 else ("seed", "negative_prompt")
    has_stand_in = any(name != model and not failed for name, failed in run.standing_by(number).items())
    prompt = run.prompt
    roles = on_references(run, edited=bool(edit.image)) if edit else ""
    if roles:
        prompt = prompt.updated(prompt=f"{prompt.prompt}\n{roles}")
    in_words = run.brief.wants_transparency or any(check.kind == "transparent" for check in run.checks)
    return Draw(
        round=number,
        slot=slot,
        redraw=redraw,
        prompt=prompt,
        seed=seed_for(plan.seed, number, slot, redraw),
        width=width,
        height=height,
        size=request.size if run.started.format > 1 else None,
        transparent=request.background == "transparent" or (in_words and setup.abilities(by).transparency),
        mask_part=request.mask_part,
        mask_for=request.image if request.mask else None,
        asked_for=[name for name in settable if getattr(request, name) not in (None, "")],
        avoid=run.avoid,
        edit=edit,
        by=by if by in run.setup.models else "generator",
        replaceable=has_stand_in or bool(edit and edit.mending and by != model),
        ahead=slot > 1 and setup.one_at_a_time and not request.candidates,
    )


def judge(run: Run, picture: Candidate) -> Judge:
    """The critic gets the user's own words, never the refined prompt: a rewrite may drift."""
    is_new = run.started.format > 2
    source = picture.parent.uri if is_new and picture.parent else None
    if source and picture.round < run.counts_from:
        source = run.request.image  # It was made for another request, so only the user's picture counts.
    return Judge(
        round=picture.round,
        slot=picture.slot,
        image=picture.image,
        brief=None if run.checks else run.brief,
        questions=[check.question for check in run.checks] if run.started.format == 1 else [],
        checks=[check.updated(quote="") for check in run.checks],  # Histories have a limit.
        references=run.request.references,
        style_references=run.request.style_references,
        words=clip(wanted_words(run), MOST_WORDS) if is_new and run.request.references else "",
        source=source,
        purpose=clip(purpose(run, source), MOST_WORDS) if source else "",
    )


def attempts(run: Run) -> list[Attempt]:
    """For the refiner: its last two prompts, and what was wrong with the best picture of each."""
    found = []
    # Not those of a change that the reviewer has gone back on
    relevant = [
        each for each in run.since(run.counts_from) if each.changes == run.changes[: len(each.changes)]
    ]
    for prompt, pictures in groupby(relevant, lambda each: run.prompts[each.round]):
        found.append(Attempt(prompt=prompt, wrong=max(pictures, key=run.rank).feedback))
    if run.played in run.refusals:
        found.append(Attempt(prompt=run.refusals[run.played][0], wrong="Refused by a content policy."))
    return found[-2:]


def seed_for(root: int, round_number: int, slot: int, redraw: int = 0) -> int:
    """The first picture has the root seed itself, and no two pictures of a run share one."""
    return (root + (redraw * MAX_ROUNDS + round_number - 1) * MAX_CANDIDATES + slot - 1) % SEEDS
