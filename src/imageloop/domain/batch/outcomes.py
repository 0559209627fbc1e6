"""What a run means for its row. Pure."""

from dataclasses import dataclass

from imageloop.domain.batch.plan import most_cost
from imageloop.domain.batch.record import Batch, Outcome, OwedRun, Row
from imageloop.domain.events import Event, Started
from imageloop.domain.phrases import SANDBOX_NOTE
from imageloop.domain.request import MAX_ROUNDS, Request
from imageloop.domain.result import Candidate, Status, Usage
from imageloop.domain.run import WHAT_IS_WANTED, Run
from imageloop.domain.text import one_line
from imageloop.domain.verdicts import no_verdict

SERVICE_FAILED = ("generator_failed", "critic_failed")


@dataclass(frozen=True)
class RunReport:
    """A run, as far as it has come."""

    status: Status
    events: list[Event]
    queue: str = ""  # Known only while Temporal has it

    @property
    def starts(self) -> list[Started]:
        """A rerun's own is the last."""
        return [event for event in self.events if event.type == "started"]

    @property
    def request(self) -> Request | None:
        return self.starts[-1].request if self.starts else None

    @property
    def used(self) -> Usage:
        """As its budgets count it: without the time that it waited for its turn."""
        seconds = Run(self.status.id, self.events).spending.own_seconds if self.starts else 0
        return self.status.usage.updated(seconds=seconds)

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
            usage=status.usage,
            started_at=status.started_at,
            problem="" if accepted else one_line(self._problem, 800),
            warnings=one_line(" ".join(status.warnings), 2000),
            fingerprint=setup.fingerprint if setup else "",
            sandbox=SANDBOX_NOTE in status.warnings,
            refiner=setup.models.get("refiner", "") if setup else "",
        )
        if not best:
            return outcome
        return outcome.updated(
            image=best.image,
            place=best.place,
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
        if status.accepted or status.refusal:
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
        if status.refusal:
            return status.refusal
        best = status.best
        if best and best.score is not None and status.stop_reason not in SERVICE_FAILED:
            return best.feedback
        problems = [event for event in self.events if event.type == "problem" and event.role != "refiner"]
        failed = [each for each in problems if each.kind == "failed"]
        worst = failed or list(filter(None, [no_verdict(self.events)])) or problems
        return status.error or (worst[-1].message if worst else "" if best else "no picture was drawn")


def settled(batch: Batch, reports: dict[str, RunReport]) -> Batch:
    """With what these runs have come to. Saying it twice changes nothing."""
    heard = (reports[row.open_run].status for row in batch.open_rows if row.open_run in reports)
    ended = {status.id: status.usage for status in heard if status.state != "running"}
    left = {row.open_run for row in batch.retired} & ended.keys()  # For a pick or a redo

    def told(row: Row) -> Row:
        for run_id in left and left & row.runs.keys():
            row = row.updated(usage=row.usage + ended[run_id])
        return after(row, reports[row.order.run]) if row.order and row.order.run in reports else row

    paid = sum(usage.cost or 0 for usage in ended.values())
    if not reports:
        return batch
    batch = batch.with_rows(told)
    in_review = sum(row.usage_in_review.cost or 0 for row in batch.open_rows)
    return batch.updated(spent=round(batch.spent + paid, 9), spent_in_review=round(in_review, 9))


def after(row: Row, report: RunReport) -> Row:
    """The row, given how far the run that it is owed has come."""
    order, outcome = row.order or OwedRun(), report.outcome()
    if outcome.state == "running":
        if report.status.awaits_review and not order.abandoned:
            return row.ordered(stage="review", run=outcome.run, seen=outcome)
        return row.ordered(stage="drawing", run=outcome.run)
    unfinished, row = report.is_unfinished(row), counted_in(row, report)
    at_review = unfinished and [event.type for event in report.events[-2:]] == ["review", "ended"]
    row = row if at_review else _with_outcome(row, outcome)
    if not unfinished:
        return row.updated(order=None)
    stage = "waiting" if order.abandoned and outcome.state == "cancelled" else "failed"
    if outcome.stop_reason == "budget" and outcome.image:
        stage, outcome = (
            "held",
            outcome.updated(problem="The batch's budget cut it short. Raise it to go on."),
        )
    used = order.used + report.used
    row = row.ordered(stage=stage, run="", request=None, abandoned=False, seen=outcome, used=used)
    if outcome.image and outcome.rounds < MAX_ROUNDS:  # The next try keeps this one's pictures.
        row = row.ordered(
            after=outcome.run, change=order.then, then=None, draw=bool(order.then) or not at_review
        )
    return row if row.ordered(stage="failed").can_start else row.ordered(stage="failed")


def _with_outcome(row: Row, outcome: Outcome) -> Row:
    """A miss never takes the place of an accepted picture. It can still be picked."""
    if not outcome.image:
        return row.updated(outcome=outcome) if outcome.stop_reason == "refused" and not row.file else row
    if row.outcome and row.outcome.accepted and not outcome.accepted:
        note = f"A later try, {one_line(outcome.run, 100)}, was not accepted, so this picture stays in use."
        return row.updated(outcome=row.outcome.updated(problem=note))
    return row.updated(outcome=outcome)


def counted_in(row: Row, report: RunReport) -> Row:
    status = report.status
    return row.updated(runs=row.runs | {status.id: status.started_at}, usage=row.usage + status.usage)


def with_rerun(row: Row, report: RunReport) -> Row:
    """A person reran one of the row's runs. It counts only if it asked what the row asks."""
    request = report.request
    if not (request and request.rerun and request.rerun.id in row.runs) or report.status.id in row.runs:
        return row
    if any(getattr(request, name) != getattr(row.request, name) for name in (*WHAT_IS_WANTED, "threshold")):
        return row
    row = counted_in(row, report)
    if not report.status.best or report.status.stop_reason in (*SERVICE_FAILED, "cancelled"):
        return row
    return _with_outcome(row, report.outcome()).updated(order=None if row.standing == "failed" else row.order)
