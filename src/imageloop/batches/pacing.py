"""Which rows may start now: within the window and the budget, and only while pictures can be used. Pure."""

from dataclasses import dataclass, field
from math import inf

from imageloop.batches.outcomes import Report
from imageloop.batches.plan import most_cost
from imageloop.batches.record import Batch, Row
from imageloop.domain import widths
from imageloop.domain.phrases import money
from imageloop.domain.run import Run
from imageloop.domain.setup import RoleName, Setup

PARALLEL = 16
PICTURES_AT_RISK = 32  # That may be drawn before anything is known to judge them
FAILED_ROWS = 10  # In succession
UNJUDGED_ROWS = 4


@dataclass
class Health:
    """What the latest rows say about the services."""

    good_rows: int = 0  # Since the last that a service failed
    troubles: list[tuple[RoleName, str]] = field(default_factory=list)  # Since the last good row
    wasted: int = 0  # Their pictures
    tried_kept_pictures: bool = False

    def hear(self, report: Report) -> None:
        if not report.starts or report.status.stop_reason == "cancelled":
            return
        run = Run(report.status.id, report.events)
        if trouble := _trouble(run):
            self.good_rows, self.wasted = 0, self.wasted + report.status.usage.images
            self.troubles.append(trouble)
            self.tried_kept_pictures |= trouble[0] == "critic" and not report.status.usage.images
        elif run.best and run.best.score is not None:
            self.good_rows += 1
            self.troubles, self.wasted, self.tried_kept_pictures = [], 0, False

    @property
    def pictures_to_risk(self) -> int:
        if len(self.troubles) >= FAILED_ROWS or self.critic_is_gone:
            return 0
        return PICTURES_AT_RISK * (1 + 2 * self.good_rows) - self.wasted

    @property
    def critic_is_gone(self) -> bool:
        return sum(role == "critic" for role, _ in self.troubles) >= UNJUDGED_ROWS


def _trouble(run: Run) -> tuple[RoleName, str] | None:
    """What would befall any row. A refusal is this row's own, and a fallback that took over is no loss."""
    own = run.events[run.events.index(run.started) :]
    unreadable = [
        e.message for e in own if e.type == "problem" and (e.role, e.kind) == ("critic", "unreadable")
    ]
    if "critic" in run.failures:
        return "critic", run.failures["critic"]
    if unreadable and not any(event.type == "judged" for event in own):
        return "critic", unreadable[-1]
    if run.ended and run.ended.stop_reason == "generator_failed":
        drawers = {role: why for role, why in run.failures.items() if role not in ("refiner", "locator")}
        if drawers:
            return next(iter(drawers)), "; then ".join(drawers.values())
    return ("refiner", run.failures["refiner"]) if "refiner" in run.failures else None


@dataclass(frozen=True)
class Turn:
    rows: list[tuple[Row, float | None]]  # Each with the `max_cost` of its run
    stop: str = ""  # Why none can start, now or later
    cause: str = ""


def next_turn(batch: Batch, waiting: list[Row], health: Health, setup: Setup | None) -> Turn:
    drawing = [row for row in batch.every_row if row.standing == "drawing"]
    at_risk, money_left = sum(_at_risk(row, setup) for row in drawing), _money_left(batch, setup)
    started: list[tuple[Row, float | None]] = []
    for row in sorted(waiting, key=_place_in_line):
        idle, share = not drawing, row.max_cost
        at_risk += _at_risk(row, setup)
        # Pictures that are paid for already show for nothing whether the critic is back.
        in_doubt = not health.good_rows and (health.tried_kept_pictures or any(map(_has_unjudged, drawing)))
        too_risky = at_risk > health.pictures_to_risk or (in_doubt and not _has_unjudged(row))
        if too_risky and idle and health.troubles:
            role, cause = health.troubles[-1]
            return Turn([], f"The {role} keeps failing, so no more is drawn.", cause)
        if (too_risky and not idle) or len(drawing) >= (batch.parallel or _usual_parallel(row)):
            break
        if setup and batch.max_cost is not None and (most := most_cost(row, setup)):
            least = setup.candidate_cost + 2 * (setup.refining_cost or 0)
            if money_left < (min(least, most) if idle else most):
                return Turn(started, _out_of_money(batch) if idle else "")
            share = round(min(most, money_left), 9)
            money_left = round(money_left - share, 9)
        drawing.append(row)
        started.append((row, share))
    return Turn(started)


def _place_in_line(row: Row) -> int:
    """A row that failed before comes last: its trouble may be its own."""
    return 0 if _has_unjudged(row) else 2 if row.order and row.order.seen else 1


def _has_unjudged(row: Row) -> bool:
    seen = row.order and row.order.seen
    return bool(seen and seen.image and seen.score is None)


def _at_risk(row: Row, setup: Setup | None) -> int:
    """A run gives up by itself after two rounds with no verdict."""
    short = row.request.model_copy(update={"max_rounds": min(row.request.max_rounds, 2)})
    return widths.most_pictures(short, setup or Setup(), in_batch=True)


def _usual_parallel(row: Row) -> int:
    return min(PARALLEL, PICTURES_AT_RISK // (row.request.candidates or 1))


def _money_left(batch: Batch, setup: Setup | None) -> float:
    """An open run holds its whole share, until it ends and what it spent is known."""
    if batch.max_cost is None:
        return inf
    shares = [
        (row.order.request and row.order.request.max_cost) or most_cost(row, setup) or 0
        for row in batch.every_row
        if row.order and row.order.is_open
    ]
    return round(batch.max_cost - batch.spent - sum(shares), 9)


def _out_of_money(batch: Batch) -> str:
    reviews = ", and rows that wait for review hold their shares" * ("review" in batch.counts)
    return (
        f"The batch may cost {money(batch.max_cost or 0)}, and another row could pass that: "
        f"{money(batch.spent)} is spent{reviews}. Raise max_cost to go on."
    )
