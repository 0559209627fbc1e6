"""A run in plain words, and handing its result over: a file, standard output and an exit status."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from shlex import quote

import click

from imageloop.cli.common import ACCEPTED, FAILED, NOT_ACCEPTED, print_json, say, say_error
from imageloop.client import Client
from imageloop.domain.events import Drawn, Event
from imageloop.domain.names import file_name
from imageloop.domain.phrases import doing, money, nearness, standing, totals
from imageloop.domain.result import Candidate, Status
from imageloop.domain.run import Run, advanced
from imageloop.domain.text import one_line

NO_WORKER = "It waits for a worker: start `imageloop worker` or `imageloop serve`, or run `imageloop resume`."


def lines_for(event: Event, run: Run | None) -> list[str]:
    match event.type:
        case "started" if event.round > 1:
            return [f"The rounds above are kept from run {event.request.rerun and event.request.rerun.id}."]
        case "checks":
            return [f"checks: {'  '.join(event.questions)}"]
        case "prompt":
            why = [f"round {event.round}: rewritten, as {event.reason}"] if event.reason else []
            return [*why, f"round {event.round}: prompt: {event.prompt}"]
        case "drawn" if run:
            return [f"round {event.round}: {'edited' if event.parent else 'drew'} {making(event, run)}"]
        case "judged" if run:
            return [f"round {event.round}: {judgement(run.candidates[event.round, event.slot])}"]
        case "problem":
            return [f"round {event.round}: {event.message}"]
        case "review" if run:
            return [f"Your turn: {how_to_answer(run.id, run.best)}"]
        case "reviewed":
            return [f"The reviewer asks: {event.review.changes}" if event.review.changes else "Approved."]
    return []


def how_to_answer(run_id: str, best: Candidate | None) -> str:
    place = best.place if best else "ROUND.SLOT"
    return f"imageloop review {quote(run_id)} --approve, --pick {place} or --change WORDS"


def story(run_id: str, events: list[Event]) -> list[str]:
    lines, run = [], None
    for event in events:
        run = advanced(run, run_id, event)
        lines += lines_for(event, run)
    return lines


def making(drawn: Drawn, run: Run) -> str:
    """What follows "drew" or "edited": which picture, from which, by whom, and the run's cost by then."""
    picture = run.candidates[drawn.round, drawn.slot]
    what = _name(picture)
    if drawn.parent:
        what = f"{_parent(picture, run.candidates.values())} into {what}"
    by = f" with {drawn.model}" if drawn.model else ""
    cost = f"; cost so far {money(run.spending.total.cost)}" if run.spending.total.cost else ""
    return f"{what}{by}, seed {drawn.seed}{cost}"


def _name(picture: Candidate) -> str:
    return f"picture {picture.place}"


def _parent(picture: Candidate, all_pictures: Iterable[Candidate]) -> str:
    earlier = (each for each in all_pictures if each.round < picture.round and each.image == picture.parent)
    return next(map(_name, earlier), "your picture")


def judgement(candidate: Candidate) -> str:
    name = _name(candidate)
    if candidate.score is None:
        return f"{name} was not judged"
    verdict = "accepted" if candidate.accepted else "not accepted"
    verb = "passed" if candidate.checks else "scored"
    return f"{name} {verb} {nearness(candidate)}, {verdict}. {candidate.feedback}"


def status_lines(status: Status, *, rounds: bool) -> list[str]:
    lines = [
        f"Run {status.id}: {status.prompt}",
        f"{standing(status)} ({totals(status)}). {status.error or ''}",
    ]
    if rounds:
        pictures = status.candidates
        for picture in pictures:
            made = [f"an edit of {_parent(picture, pictures)}"] if picture.parent else []
            made += [f"by {picture.generator}"] if picture.generator else []
            origin = f" ({', '.join(made)})" if made else ""
            lines.append(f"round {picture.round}{origin}: {judgement(picture)}")
        lines += [f"round {activity.round}: {doing(activity)}" for activity in status.activities]
        lines += [f"Note: {warning}" for warning in status.warnings]
    return lines + ([f"Best: {judgement(status.best)}"] if status.best else [])


def show(status: Status, as_json: bool, *, rounds: bool = True) -> None:
    if as_json:
        print_json(status.model_dump(mode="json"))
    else:
        for line in status_lines(status, rounds=rounds):
            click.echo(one_line(line, 1000))
    if status.waiting_for_worker:
        say(NO_WORKER)


async def deliver(client: Client, result: Status, out: Path | None, as_json: bool) -> int:
    path = None
    if result.best and out and not out.is_dir():
        was = _digest(out)
        path = await client.save(result, out)
        if was and was != _digest(path):
            say(f"Replaced {path}" + ("." if result.accepted else ", with a picture that was not accepted."))
    elif result.best:  # A name that nobody chose must not replace somebody's file.
        name = file_name(result.id, result.best.image)
        path = await client.save(result, (out or Path()) / name, replace=False)
    if result.error:
        say_error(result.error)
    else:
        best = f" Best: {judgement(result.best)}" if result.best and not result.accepted else ""
        say(f"{standing(result)} ({totals(result)}).{best}")
    if as_json:
        print_json(result.model_dump(mode="json") | {"file": path and str(path.absolute())})
    elif path and path.is_file() and not path.is_relative_to("/dev"):
        click.echo(path.absolute())
    return exit_status(result)


def _digest(path: Path) -> str | None:
    """Of a file that has something in it. A shell's `>` leaves an empty one behind /dev/stdout."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def exit_status(result: Status) -> int:
    return ACCEPTED if result.accepted else NOT_ACCEPTED if result.best else FAILED
