"""A person's answer: whether an open run can take it, and what it does to one that has ended."""

from imageloop.domain.events import Ended, Reviewed
from imageloop.domain.messages import Manifest
from imageloop.domain.request import MAX_ROUNDS, Review
from imageloop.domain.run import Run
from imageloop.domain.setup import blamed_for_edits
from imageloop.errors import BadInput, Conflict


def check_review(run: Run, review: Review) -> None:
    if run.review != "waiting":
        raise Conflict(f"run {run.id} is not waiting for a review")
    if review.round and (review.round, review.slot) not in run.candidates:
        raise BadInput(f"round and slot: there is no candidate {review.round}.{review.slot}")
    if review.action == "change" and (run.played >= MAX_ROUNDS or run.exhausted):
        raise Conflict(
            f"run {run.id} has used up its budget or all {MAX_ROUNDS} rounds; approve or cancel it"
        )


def check_box(run: Run, review: Review) -> None:
    """Not for the workflow itself: old histories have answers that this refuses."""
    if review.box and not would_edit(run):
        raise BadInput("box: this run's models can't edit; leave it out to have the picture drawn anew")


def would_edit(run: Run) -> bool:
    """Whether a change would be an edit, or be drawn anew. That goes by the next round's model."""
    setup = run.setup_for(run.played + 1)
    return setup.editing.possible and blamed_for_edits(setup.editor) not in run.failures


def with_pick(manifest: Manifest, pick: Reviewed | None) -> Manifest:
    """An ended run with this picture approved in place of any other; or with its approval withdrawn."""
    *events, ending = manifest.events
    assert isinstance(ending, Ended)
    was_approved = manifest.result.review == "approved"
    # A run that only its approval ended has no other ending to go back to.
    unanswered = ending.updated(state="cancelled", stop_reason="cancelled")
    own = manifest.own_ending or (unanswered if was_approved else ending)
    events = [each for each in events if not (each.type == "reviewed" and each.review.action == "approve")]
    if pick:
        events += [pick, own.updated(state="completed", stop_reason="accepted")]
    else:
        events.append(own)
    result = Run(manifest.result.id, events).status()
    return manifest.updated(events=events, result=result, own_ending=own)
