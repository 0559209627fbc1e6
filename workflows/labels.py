"""What operators see of a run in Temporal's web UI."""

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from imageloop.domain.messages import Draw, Judge, Plan, Refine, Step
from imageloop.domain.names import BATCH_ATTRIBUTE, OUTCOME_ATTRIBUTE
from imageloop.domain.result import Candidate, Status
from imageloop.domain.run import Run
from imageloop.domain.text import markdown_text

PICTURES_SHOWN = 24


def step_summary(step: Step) -> str:
    match step:
        case Draw():
            what = f"draw · seed {step.seed}"
        case Judge():
            what = f"judge · picture {step.round}.{step.slot}"
        case Refine():
            what = "rewrite the prompt" if step.reason else "write the prompt"
        case _:
            what = "write the checks"
    return f"round {step.round} · {what}"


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
    lines += [_line(candidate, plan) for candidate in run.since(1)[-PICTURES_SHOWN:]]
    workflow.set_current_details("\n".join(lines))


def _line(candidate: Candidate, plan: Plan) -> str:
    name, uri = f"Picture {candidate.round}.{candidate.slot}", candidate.image.uri
    picture = f"[{name}]({plan.public_url}/v1/{uri})" if plan.public_url else f"{name} `{uri}`"
    if candidate.score is None:
        return f"- {picture} · not judged"
    words = "accepted" if candidate.accepted else markdown_text(candidate.feedback, 120)
    return f"- {picture} · {candidate.score:.2f} · {words}"
