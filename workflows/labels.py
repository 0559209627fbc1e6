"""What operators read of a run in Temporal's web UI."""

from collections.abc import Iterator, Mapping

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from imageloop.domain.messages import Draw, Judge, Plan, Refine, Step
from imageloop.domain.names import BATCH_ATTRIBUTE, OUTCOME_ATTRIBUTE
from imageloop.domain.phrases import nearness, standing
from imageloop.domain.result import Candidate, Status
from imageloop.domain.run import Run
from imageloop.domain.setup import is_named
from imageloop.domain.text import markdown_text
from imageloop.domain.verdicts import why_unanswered

ROUNDS_SHOWN = 6
WHERE_TRIES_ARE = "A try that fails shows under Pending Activities."


def step_summary(step: Step) -> str:
    return f"round {step.round} · {_doing(step)}"


def _doing(step: Step) -> str:
    match step:
        case Draw():
            verb = "edit into" if step.edit and step.edit.image else "draw"
            where = " on the fallback" if step.by == "fallback" else ""
            if is_named(step.by):
                where = f" with {step.by}"
            return f"{verb} picture {step.round}.{step.slot}{where}"
        case Judge():
            return f"judge picture {step.round}.{step.slot}"
        case Refine():
            return "rewrite the prompt" if step.reason else "write the prompt"
    return "write the checks"


def details(
    run: Run, plan: Plan, under_way: Mapping[str, Step], waiting: Mapping[str, tuple[str, float]]
) -> str:
    current = max([run.played, 1, *(step.round for step in under_way.values())])
    parts = [f"**{markdown_text(run.request.prompt, 300)}**", _headline(run, current, under_way)]
    parts += [
        f"Waiting: {markdown_text(why, 400)}" for why in dict.fromkeys(why for why, _ in waiting.values())
    ]
    parts += [f"Failed: {markdown_text(why, 400)}" for why in run.failures.values()]
    for number in range(current, max(current - ROUNDS_SHOWN, 0), -1):
        parts += _round(run, plan, number, under_way)
    return "\n\n".join(parts)


def ignored(why: str) -> str:
    return f"**The last signal `review` was ignored:** {markdown_text(why, 300)}\n\n" if why else ""


def _headline(run: Run, current: int, under_way: Mapping[str, Step]) -> str:
    if run.ended and run.ended.stop_reason:
        status = run.status()
        if best := status.best:
            return f"{standing(status)}. Picture {best.place} was delivered."
        return f"{standing(status)}. Nothing was delivered."
    if run.review == "waiting":
        return _how_to_answer(run)
    doing = ", ".join(map(_doing, under_way.values()))
    headline = f"Round {current} of {max(run.request.max_rounds, current)}."
    return f"{headline} Now: {doing}. {WHERE_TRIES_ARE}" if doing else headline


def _how_to_answer(run: Run) -> str:
    last = run.since(1)[-1]
    return (
        "Waiting for review. Send the signal `review` with one of these:\n\n"
        '- `{"action": "approve"}` for the best picture\n'
        f'- `{{"action": "approve", "round": {last.round}, "slot": {last.slot}}}` to pick one\n'
        '- `{"action": "change", "changes": "make it blue"}`'
    )


def _round(run: Run, plan: Plan, number: int, under_way: Mapping[str, Step]) -> Iterator[str]:
    candidates = [candidate for candidate in run.since(number) if candidate.round == number]
    prompt = run.prompts[number].prompt if candidates else ""
    for step in under_way.values():
        if isinstance(step, Draw) and step.round == number:
            prompt = step.prompt.prompt
    if prompt:
        reason = run.reasons.get(number)
        why = f" Rewritten, as {markdown_text(reason)}." if reason else ""
        yield f"**Round {number}.**{why} Prompt: {markdown_text(prompt, 400)}"
    lines = [f"- {_verdict(run, plan, candidate)}" for candidate in candidates]
    problems = (event for event in run.events if event.type == "problem" and event.round == number)
    lines += dict.fromkeys(f"- {markdown_text(it.message, 300)}" for it in problems if it.kind != "failed")
    if lines:
        yield "\n".join(lines)


def _verdict(run: Run, plan: Plan, candidate: Candidate) -> str:
    name = f"Picture {candidate.place}"
    picture = f"[{name}]({plan.public_url}/v1/{candidate.image.uri})" if plan.public_url else name
    mark = ""
    if candidate == run.best and (run.ended or run.review == "waiting"):
        mark = " **(delivered)**" if run.ended else " **(best)**"
    if candidate.parent:
        made = (each for each in run.since(1) if each.image == candidate.parent)
        parent = next((f"picture {each.place}" for each in made), "the user's picture")
        mark += f", edited from {parent} (“{markdown_text(candidate.prompt, 200)}”)"
    if candidate.score is None:
        return f"{picture}{mark}: not judged. {markdown_text(why_unanswered(candidate, run.events), 300)}"
    words = "accepted." if candidate.accepted else f"not accepted. {markdown_text(candidate.feedback, 200)}"
    by = f" By {markdown_text(candidate.generator, 80)}." if candidate.generator else ""
    return f"{picture}{mark}: {'checks' if candidate.checks else 'score'} {nearness(candidate)}, {words}{by}"


def batch() -> str | None:
    name = workflow.memo_value("batch", None)
    return name[:200] if isinstance(name, str) else None


def file_under_batch(plan: Plan) -> None:
    if name := batch():
        _file_under(BATCH_ATTRIBUTE, name, plan)


def file_under_outcome(status: Status, plan: Plan) -> None:
    _file_under(OUTCOME_ATTRIBUTE, "failed" if status.error else str(status.stop_reason), plan)


def _file_under(attribute: str, value: str, plan: Plan) -> None:
    if plan.search_attributes:  # Setting one that the namespace lacks would hang the run.
        workflow.upsert_search_attributes([SearchAttributeKey.for_keyword(attribute).value_set(value)])
