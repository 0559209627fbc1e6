"""How a run stands, in the words that the terminal and the pages share."""

from imageloop.domain.listing import Summary
from imageloop.domain.result import Activity, Candidate, Status, StopReason
from imageloop.domain.verdicts import Verdict

STOPPED: dict[StopReason, str] = {
    "accepted": "Accepted",
    "max_rounds": "Not accepted: out of rounds",
    "budget": "Not accepted: out of budget",
    "no_progress": "Not accepted: no better picture came",
    "review_timeout": "Not approved: nobody reviewed it in time",
    "cancelled": "Cancelled",
    "generator_failed": "Not accepted: the generator failed",
    "critic_failed": "Not accepted: the critic failed",
    "refused": "Refused by a model’s content policy",
}
SANDBOX_NOTE = "This is the sandbox: a toy draws shapes and judges them. No real model was used for that."
DOING = {
    "refine": "refining the prompt",
    "checks": "writing the checks",
    "generate": "drawing",
    "critique": "judging",
}


def standing(run: Status | Summary) -> str:
    if run.state == "failed":
        return "Terminated" if run.error == "the run was terminated in Temporal" else "Failed"
    if run.stop_reason:
        words = "Approved" if run.review == "approved" else STOPPED[run.stop_reason]
        has_picture = run.best if isinstance(run, Status) else run.image
        return words if has_picture else words.replace("Not accepted", "No picture")
    if run.cancelling or (run.answer if isinstance(run, Status) else run.answered):
        sent = "Cancelling" if run.cancelling else "Answered"
        return f"{sent}: waiting for a worker" if run.waiting_for_worker else sent
    if run.review == "waiting":
        return "Waiting for review"
    return "Waiting for a worker" if run.waiting_for_worker else "Running"


def nearness(picture: Candidate | Verdict | Summary) -> str:
    """How near it came: "4 of 5" checks, or the one score of `classic`."""
    total = picture.checks if isinstance(picture, Summary) else len(picture.checks)
    if picture.score is None:
        return "not judged"
    return f"{picture.passed} of {total}" if total else f"{picture.score:.2f}"


def money(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 1 or round(amount, 2) == amount else f"{amount:.4f}"


def doing(activity: Activity) -> str:
    what = DOING.get(activity.step, activity.step)
    if activity.slot:
        what += f" {activity.round}.{activity.slot}"
    return f"{what}: {activity.note}" if activity.note else what


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def totals(status: Status) -> str:
    usage = status.usage
    counts = {
        "round": len(status.rounds),
        "picture": usage.images,
        "token": usage.tokens,
    }
    cost = [] if usage.cost is None else [f"cost {money(usage.cost)}"]
    return ", ".join(
        [*(counted(count, noun) for noun, count in counts.items()), *cost, f"{usage.seconds:.1f} s"]
    )
