"""What a run means for its row. Pure."""

from dataclasses import dataclass

from imageloop import sandbox
from imageloop.batches.plan import most_cost
from imageloop.batches.record import Batch, Order, Outcome, Row
from imageloop.domain.events import Event, Problem, Started
from imageloop.domain.request import MAX_ROUNDS, Request
from imageloop.domain.result import Candidate, Status
from imageloop.domain.text import one_line

SERVICE_FAILED = ("generator_failed", "critic_failed")


@dataclass(frozen=True)
class Report:
    """A run that has ended, or waits for its review."""

    status: Status
    events: list[Event]

    @property
    def starts(self) -> list[Started]:
        """A rerun's own is the last."""
        return [event for event in self.events if event.type == "started"]

    @property
    def request(self) -> Request | None:
        return self.starts[-1].request if self.starts else None

    def candidate(self, place: str) -> Candidate | None:
        found = (each for played in self.status.rounds for each in played.candidates)
        return next((each for each in found if place_of(each) == place), None)

    def outcome(self, picked: Candidate | None = None) -> Outcome:
        status, setup = self.status, self.starts[-1].setup if self.starts else None
        best, accepted = picked or status.best, bool(picked) or status.accepted
        outcome = Outcome(
            run=status.id,
            state="completed" if picked else status.state,
            stop_reason="accepted" if picked else status.stop_reason,
            accepted=accepted,
            picked=bool(picked) or status.review == "approved",
            rounds=len(status.rounds),
            started_at=status.started_at,
            problem="" if accepted else one_line(self._problem, 800),
            warnings=one_line(" ".join(status.warnings), 2000),
            fingerprint=setup.fingerprint if setup else "",
            sandbox=sandbox.NOTE in status.warnings,
            refiner=setup.models.get("refiner", "") if setup else "",
        )
        if not best:
            return outcome
        return outcome.but(
            image=best.image,
            place=place_of(best),
            seed=best.seed,
            prompt=best.prompt,
            score=best.score,
            passed=best.passed,
            checks=len(best.checks),
            generator=best.generator or "",
            critic=best.critic or "",
        )

    def is_unfinished(self, row: Row) -> bool:
        """A service failed it, or the batch did. A picture that merely misses is finished."""
        status = self.status
        if status.accepted:
            return False
        if not status.best or status.stop_reason in SERVICE_FAILED:
            return True
        if status.stop_reason == "cancelled":
            return bool(row.order and row.order.abandoned)
        if status.stop_reason == "budget":  # Was that only its share of the batch's money?
            share, most = self.starts[-1].request.max_cost, most_cost(row, self.starts[-1].setup)
            return bool(share and most and share < round(most, 9))
        return status.best.score is None and status.stop_reason == "max_rounds"

    @property
    def _problem(self) -> str:
        status = self.status
        best = status.best
        if best and best.score is not None and status.stop_reason not in SERVICE_FAILED:
            return best.feedback
        problems = [event for event in self.events if event.type == "problem" and event.role != "refiner"]
        failed = [each for each in problems if each.kind == "failed"]
        worst = failed or list(filter(None, [no_verdict(self.events)])) or problems
        return status.error or (worst[-1].message if worst else "" if best else "no picture was drawn")


def no_verdict(events: list[Event]) -> Problem | None:
    """Why the critic last gave none."""
    for event in reversed(events):
        if event.type == "problem" and event.role == "critic" and event.kind != "budget":
            return event
        if event.type == "judged" and event.score is None and None in (event.probabilities or [None]):
            return Problem(role="critic", kind="unreadable", message=" ".join(event.warnings) or "no verdict")
    return None


def place_of(candidate: Candidate) -> str:
    return f"{candidate.round}.{candidate.slot}"


def settled(batch: Batch, reports: dict[str, Report]) -> Batch:
    """With what these runs have come to. Saying it twice changes nothing."""
    heard = (reports[row.open_run].status for row in batch.every_row if row.open_run in reports)
    ended = {status.id: status.usage for status in heard if status.state != "running"}

    def told(row: Row) -> Row:
        for run_id in ended.keys() & row.runs:  # A run that it left, for a pick or a redo
            row = row.but(usage=row.usage + ended[run_id])
        return after(row, reports[row.open_run]) if row.open_run in reports else row

    paid = sum(usage.cost or 0 for usage in ended.values())
    return batch.with_rows(told).but(spent=round(batch.spent + paid, 9)) if reports else batch


def after(row: Row, report: Report) -> Row:
    """The row, once the run that it was owed has ended or has come to its review."""
    order, outcome = row.order or Order(), report.outcome()
    if outcome.state == "running":
        return row if order.abandoned else row.ordered(stage="review", run=outcome.run, seen=outcome)
    unfinished, row = report.is_unfinished(row), counted_in(row, report)
    if outcome.image and not (unfinished and row.outcome and row.outcome.accepted):
        row = row.but(outcome=outcome)
    if not unfinished:
        return row.but(order=None)
    stage = "waiting" if order.abandoned and outcome.state == "cancelled" else "failed"
    spent = order.spent + (report.status.usage.cost or 0)
    row = row.ordered(stage=stage, run="", request=None, abandoned=False, seen=outcome, spent=spent)
    # The next try keeps this one's pictures.
    return (
        row.ordered(after=outcome.run, change=None) if outcome.image and outcome.rounds < MAX_ROUNDS else row
    )


def counted_in(row: Row, report: Report) -> Row:
    status = report.status
    return row.but(runs=row.runs | {status.id: status.started_at}, usage=row.usage + status.usage)


def with_rerun(row: Row, report: Report) -> Row:
    """A person reran one of the row's runs. It is delivered, unless it missed where the row has a hit."""
    if report.status.id in row.runs:
        return row
    row, outcome = counted_in(row, report), report.outcome()
    finished = report.status.stop_reason not in (*SERVICE_FAILED, "cancelled")
    if not (outcome.image and finished) or (row.outcome and row.outcome.accepted > outcome.accepted):
        return row
    return row.but(outcome=outcome, order=None if row.standing == "failed" else row.order)
