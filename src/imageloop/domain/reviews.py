"""Whether a run can take a person's answer: the client and the workflow ask the same question."""

from imageloop.domain.request import MAX_ROUNDS, Review
from imageloop.domain.run import Run
from imageloop.errors import BadInput, Conflict


def check_review(run: Run, review: Review) -> None:
    if run.review != "waiting":
        raise Conflict(f"run {run.id} is not waiting for a review")
    if review.round and (review.round, review.slot) not in run.candidates:
        raise BadInput(f"round and slot: there is no candidate {review.round}.{review.slot}")
    if review.action == "change" and (run.played >= MAX_ROUNDS or run.spending.exhausted):
        raise Conflict(
            f"run {run.id} has used up its budget or all {MAX_ROUNDS} rounds; approve or cancel it"
        )
