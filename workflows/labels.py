"""What operators see of a run in Temporal's web UI."""

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from imageloop.contract import BATCH_ATTRIBUTE, OUTCOME_ATTRIBUTE, Candidate, Status
from imageloop.run import Run
from imageloop.steps import Plan
from imageloop.text import markdown_text

ROWS = 24


def batch() -> str | None:
    name = workflow.memo_value("batch", None)
    return name[:200] if isinstance(name, str) else None


def opened(run: Run, plan: Plan) -> None:
    progressed(run, plan)
    if name := batch():
        _file_under(BATCH_ATTRIBUTE, name, plan)


def closed(status: Status, plan: Plan) -> None:
    _file_under(OUTCOME_ATTRIBUTE, "failed" if status.error else str(status.stop_reason), plan)


def _file_under(attribute: str, value: str, plan: Plan) -> None:
    if plan.search_attributes:  # Setting one that the namespace lacks would hang the run.
        workflow.upsert_search_attributes([SearchAttributeKey.for_keyword(attribute).value_set(value)])


def progressed(run: Run, plan: Plan) -> None:
    if run.ended:
        headline = f"Ended: {run.ended.stop_reason}"
    elif run.review == "waiting":
        headline = 'Waiting for review. Send the signal `review` with `{"action": "approve"}`'
    else:
        headline = f"Round {max(run.played, 1)} of {run.request.max_rounds}"
    lines = [f"**{markdown_text(run.request.prompt)}**", "", f"{headline}.", ""]
    if candidates := run.since(1)[-ROWS:]:
        lines += [
            "| picture | score | verdict |",
            "|---|---|---|",
            *(_row(each, plan) for each in candidates),
        ]
    workflow.set_current_details("\n".join(lines))


def _row(candidate: Candidate, plan: Plan) -> str:
    name, uri = f"{candidate.round}.{candidate.slot}", candidate.image.uri
    picture = f"[{name}]({plan.public_url}/v1/{uri})" if plan.public_url else f"{name} `{uri}`"
    if candidate.score is None:
        return f"| {picture} | | not judged |"
    words = "accepted" if candidate.accepted else markdown_text(candidate.feedback, 120)
    return f"| {picture} | {candidate.score:.2f} | {words} |"
