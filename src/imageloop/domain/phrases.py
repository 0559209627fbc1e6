"""How a run stands, in the words that the terminal and the pages share."""

from imageloop.domain.result import Activity, Status, StopReason, Summary

STOPPED: dict[StopReason, str] = {
    "accepted": "Accepted",
    "max_rounds": "Not accepted: out of rounds",
    "budget": "Not accepted: out of budget",
    "no_progress": "Not accepted: no better picture came",
    "review_timeout": "Not approved: nobody reviewed it in time",
    "cancelled": "Cancelled",
    "generator_failed": "Not accepted: the generator failed",
    "critic_failed": "Not accepted: the critic failed",
}
DOING = {
    "refine": "refining the prompt",
    "checks": "writing the checks",
    "generate": "drawing",
    "critique": "judging",
}


def standing(run: Status | Summary) -> str:
    if run.state == "failed":
        return "Failed"
    if run.stop_reason:
        return "Approved" if run.review == "approved" else STOPPED[run.stop_reason]
    if run.review == "waiting":
        return "Waiting for review"
    return "Waiting for a worker" if run.waiting_for_worker else "Running"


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
        "token": usage.input_tokens + usage.output_tokens,
    }
    return ", ".join([*(counted(count, noun) for noun, count in counts.items()), f"{usage.seconds:.1f} s"])
