"""A run's events and ending in plain words."""

from shlex import quote

from imageloop.domain.events import Event
from imageloop.domain.phrases import doing, standing, totals
from imageloop.domain.result import Candidate, Status
from imageloop.domain.run import Run, advanced

NO_WORKER = "It waits for a worker: start `imageloop worker` or `imageloop serve`, or run `imageloop resume`."


def lines_for(event: Event, run: Run | None) -> list[str]:
    place = f"{event.round}.{event.slot}"
    match event.type:
        case "started" if event.round > 1:
            return [f"The rounds above are kept from run {event.request.rerun and event.request.rerun.id}."]
        case "checks":
            return [f"checks: {'  '.join(event.questions)}"]
        case "prompt":
            why = [f"round {event.round}: rewritten, as {event.reason}"] if event.reason else []
            return [*why, f"round {event.round}: prompt: {event.prompt}"]
        case "drawn":
            return [f"round {event.round}: drew picture {place}, seed {event.seed}"]
        case "judged" if run:
            return [f"round {event.round}: {judgement(run.candidates[event.round, event.slot])}"]
        case "problem":
            return [f"round {event.round}: {event.message}"]
        case "review" if run:
            return [f"Your turn: imageloop review {quote(run.id)} --approve, --pick 1.1 or --change WORDS"]
        case "reviewed":
            return [f"The reviewer asks: {event.review.changes}" if event.review.changes else "Approved."]
    return []


def story(run_id: str, events: list[Event]) -> list[str]:
    lines, run = [], None
    for event in events:
        run = advanced(run, run_id, event)
        lines += lines_for(event, run)
    return lines


def judgement(candidate: Candidate) -> str:
    name = f"picture {candidate.round}.{candidate.slot}"
    if candidate.score is None:
        return f"{name} was not judged"
    verdict = "accepted" if candidate.accepted else "not accepted"
    return f"{name} scored {candidate.score:.2f}, {verdict}. {candidate.feedback}"


def status_lines(status: Status, *, rounds: bool) -> list[str]:
    lines = [
        f"Run {status.id}: {status.prompt}",
        f"{standing(status)} ({totals(status)}). {status.error or ''}",
    ]
    if rounds:
        lines += [f"round {each.number}: {judgement(it)}" for each in status.rounds for it in each.candidates]
        lines += [f"round {activity.round}: {doing(activity)}" for activity in status.activities]
        lines += [f"Note: {warning}" for warning in status.warnings]
    return lines + ([f"Best: {judgement(status.best)}"] if status.best else [])
