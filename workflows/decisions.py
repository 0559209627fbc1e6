"""Accept, draw again, rewrite or stop: pure functions of the run so far."""

from datetime import datetime
from math import inf

from imageloop.domain.checks import TRANSPARENT
from imageloop.domain.events import Ended, Problem
from imageloop.domain.result import Candidate, StopReason
from imageloop.domain.run import BLANKS_IN_A_SLOT, Run
from imageloop.domain.text import clip
from imageloop.domain.verdicts import missed_checks, misses

FIRST_PROMPT = "the first prompt"


def stop_reason(run: Run) -> StopReason | None:
    if run.refusal:
        return "refused"
    owes = owes_a_round(run)
    # An old picture doesn't stand in for a new one that was wanted, even if none came.
    is_wanted = run.best and (run.best.round >= run.wanted_from or run.started.format == 1)
    if not owes and is_wanted and run.best and run.best.accepted:
        return "accepted"
    if generator_failure(run):
        return "generator_failed"
    if "critic" in run.failures or gives_no_verdicts(run):
        return "critic_failed"
    if not owes and (run.played >= run.request.max_rounds or run.answers_a_reviewer or run.only_judges):
        return "max_rounds"
    if run.exhausted or run.spending.own_seconds >= (run.request.max_seconds or inf):
        return "budget"
    if not owes and run.request.patience and rounds_without_progress(run) >= run.request.patience:
        return "no_progress"
    if not owes and only_lacks_transparency(run):
        return "no_progress"
    return None


def owes_a_round(run: Run) -> bool:
    """A rerun, or a reviewer's changes, ask for a new picture however good the old ones are."""
    if run.kept_one_passed or run.only_judges:
        return False
    return run.played < max(run.started.round, run.wanted_from)


def gives_no_verdicts(run: Run) -> bool:
    """Two rounds without one. Pictures that nothing can judge are not worth buying."""
    latest = [each for each in run.wanted if each.round >= run.played - 1]
    silent = len({each.round for each in latest}) == 2 and all(each.score is None for each in latest)
    return silent and run.started.format > 1


def only_lacks_transparency(run: Run) -> bool:
    """It was asked for in words, of models that can't draw it. Another round would miss it too."""
    if not run.best or run.started.format < 3 or run.request.image:
        return False
    if run.request.strategy == "classic":
        lacks = TRANSPARENT.question in run.best.feedback
    else:
        lacks = {check.kind for check in misses(run.best.checks)} == {"transparent"}
    rounds = range(run.played, max(run.played, run.request.max_rounds) + 1)
    return lacks and not any(run.setup_for(number).transparency for number in rounds)


def left_unjudged(run: Run) -> list[Candidate]:
    """What a rerun's source paid for, but got no verdict on."""
    kept = run.wanted if run.started.format > 1 else []
    return [each for each in kept if each.score is None]


def ending(run: Run, reason: StopReason, at: datetime) -> Ended:
    """The best picture is delivered whatever went wrong. With none, a run fails unless its user ended it."""
    if reason == "cancelled":
        return Ended(at=at, state="cancelled", stop_reason=reason)
    if not run.best and reason not in ("budget", "refused"):
        error = generator_failure(run) or "nothing was drawn"
        return Ended(at=at, state="failed", stop_reason=reason, error=error)
    warnings = []
    if reason == "critic_failed" and "critic" not in run.failures:
        warnings.append("The critic gave no verdict in two rounds, so no more was drawn.")
    if reason != "accepted" and only_lacks_transparency(run):
        warnings.append("The model can't draw a transparent background; use one that can.")
    if reason == "budget" and run.started.format > 2:
        warnings.append(_out_of_budget(run))
    return Ended(at=at, state="completed", stop_reason=reason, warnings=warnings)


def _out_of_budget(run: Run) -> str:
    name = run.spending.budget_reached(run.setup_for(run.played + 1))
    ended = f"The budget {name} ({getattr(run.request, name):g}) ended the run"
    if run.best:
        return f"{ended}."
    if run.spending.total.images:
        return f"{ended}, and no billed picture could be used."
    return f"{ended}, before any picture was drawn."


def generator_failure(run: Run, number: int | None = None) -> str | None:
    """Why this round, or else the next, can have no pictures. Before format 3, a refusal got one rewrite."""
    if run.played in run.refusals and not owes_a_round(run) and not run.since(run.played):
        prompt, message = run.refusals[run.played]
        rewrite_to_come = can_refine(run) and run.refined_for <= run.played
        unchanged = run.prompt == prompt and not rewrite_to_come
        if unchanged or run.played - 1 in run.refusals or run.played >= run.request.max_rounds:
            return message
    failures = run.standing_by(number or run.played + 1).values()
    return "; then ".join(dict.fromkeys(map(str, failures))) if all(failures) else None


def draws_again(run: Run, problem: Problem) -> bool:
    """After a blank picture, with another seed; after a failure, with another role, if there is one."""
    if problem.mending:
        return True
    if problem.kind == "blank" and run.blanks[(problem.round, problem.slot), problem.role] < BLANKS_IN_A_SLOT:
        return True
    return problem.kind in ("blank", "failed") and not generator_failure(run, problem.round)


def needs_checks(run: Run) -> bool:
    return run.request.strategy == "checklist" and (not run.checks or run.checks_outdated)


def rounds_without_progress(run: Run) -> int:
    return run.played - (run.best.round if run.best else run.counts_from - 1)


def can_refine(run: Run) -> bool:
    return run.request.refine != "never" and "refiner" not in run.failures


def rewrite_reason(run: Run) -> str | None:
    """Why the next round needs a new prompt; None to draw the same one with new seeds."""
    number = run.played + 1
    if not can_refine(run):
        return None
    if number == run.counts_from:
        return FIRST_PROMPT if run.request.refine == "always" else None
    if number == run.change_round:
        return "a reviewer asked for changes"
    if run.played in run.refusals:
        return "the generator's content policy refused the prompt"
    if not prompt_fits(run, number):
        return "another model draws, which reads prompts in another way"

    latest = run.since(run.played)
    tries = [each for each in run.since(run.counts_from) if run.prompts[each.round] == run.prompt]
    if latest and len({each.image.sha256 for each in tries}) < len(tries):
        return "the same picture came back"
    if not any(each.score is not None and not each.accepted for each in latest):
        return None
    if run.request.strategy == "classic" or not run.refined:
        return "the last picture missed"
    if stuck := stuck_checks([each for each in tries if each.round >= run.played - 1]):
        return clip("this keeps failing: " + " ".join(stuck), 300)
    return None


def prompt_fits(run: Run, number: int) -> bool:
    """Whether the refined prompt suits the model that draws this round."""
    before, now = run.written_for, run.setup_for(number)
    if not (before and now.generators):
        return True
    too_long = now.prompt_length < min(before.prompt_length, len(run.prompt.prompt))
    return before.prompt_style == now.prompt_style and not too_long


def stuck_checks(tries: list[Candidate]) -> list[str]:
    """The checks that every judged picture of two rounds failed. One bad round is only bad luck."""
    missed = [missed_checks(each.checks) for each in tries if each.score is not None]
    if len({each.round for each in tries if each.score is not None}) < 2:
        return []
    return [question for question in missed[0] if all(question in others for others in missed)]
