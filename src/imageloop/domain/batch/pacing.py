"""Which rows may start now: within the window and the budget, and only while the services are healthy."""

import heapq
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from imageloop.domain import widths
from imageloop.domain.batch.outcomes import RunReport
from imageloop.domain.batch.plan import most_cost
from imageloop.domain.batch.record import Batch, Row
from imageloop.domain.phrases import money
from imageloop.domain.run import Run
from imageloop.domain.setup import RoleName, Setup, draws
from imageloop.domain.verdicts import no_verdict

PICTURES_AT_RISK = 32  # That may be drawn before anything is known to judge them
FAILED_ROWS = 10  # In succession
UNJUDGED_ROWS = 4


class Trouble(NamedTuple):
    role: RoleName
    cause: str
    refused: bool = False  # The critic works, but won't look at these pictures.


@dataclass
class Health:
    has_seen_a_verdict: bool = False
    good_rows: int = 0  # Since the last trouble
    troubles: list[Trouble] = field(default_factory=list)  # Since the last good row
    wasted: int = 0  # Their pictures

    def hear(self, report: RunReport, *, critic_failed: bool) -> None:
        """`critic_failed` says that the batch last stopped for its critic."""
        if not report.starts or report.status.stop_reason in ("cancelled", "refused"):
            return
        run, drawn = Run(report.status.id, report.events), report.status.usage.images
        if trouble := _trouble(run):
            # A few odd pictures fail each time that they are judged again. That says nothing of the critic.
            if drawn or trouble.role != "critic" or (critic_failed and not self.has_seen_a_verdict):
                self.good_rows, self.wasted = 0, self.wasted + drawn
                self.troubles.append(trouble)
        elif run.best and run.best.score is not None:
            self.has_seen_a_verdict, self.good_rows = True, self.good_rows + 1
            self.troubles, self.wasted = [], 0

    @property
    def pictures_to_risk(self) -> int:
        if len(self.troubles) >= FAILED_ROWS or self.critic_failures >= UNJUDGED_ROWS:
            return 0
        return PICTURES_AT_RISK * (1 + 2 * self.good_rows) - self.wasted

    @property
    def critic_failures(self) -> int:
        return sum(trouble.role == "critic" and not trouble.refused for trouble in self.troubles)


def _trouble(run: Run) -> Trouble | None:
    """What may befall any row. A refused prompt is this row's own, and a fallback's picture is no loss."""
    if "critic" in run.failures:
        return Trouble("critic", run.failures["critic"])
    if run.best and run.best.score is None and (why := no_verdict(run.events)):
        return Trouble("critic", why.message, why.kind == "refused")
    failed = list(filter(draws, run.failures))
    if failed and run.ended and run.ended.stop_reason == "generator_failed":
        return Trouble(failed[0], "; then ".join(run.failures[role] for role in failed))
    return Trouble("refiner", run.failures["refiner"]) if "refiner" in run.failures else None


PARALLEL = 16
AT_A_TIME = 16  # Their requests must fit one payload.


@dataclass(frozen=True)
class Starts:
    rows: list[tuple[Row, float | None]]  # Each with the `max_cost` of its run
    stop: str = ""  # Why none can start, now or later
    cause: str = ""


def next_starts(batch: Batch, health: Health, setup: Setup | None) -> Starts:
    open_rows = batch.open_rows
    drawing = [row for row in open_rows if row.standing == "drawing"]
    waiting = [row for row in batch.rows if row.order and row.order.stage == "waiting"]
    if waiting and batch.max_cost is not None and not (setup and setup.priced):
        return Starts([], "The batch has a budget, but no price is known. Set PRICE, or lift the budget.")
    if setup and batch.max_cost is not None:
        for row in waiting:
            if lack := setup.missing_price(row.request):
                return Starts([], f"The batch has a budget, but {lack}.")
    at_risk, money_left = sum(_at_risk(row, setup) for row in drawing), _money_left(batch, open_rows, setup)
    # Pictures that are paid for already show for nothing whether the critic is back.
    in_doubt = batch.critic_failed and not health.has_seen_a_verdict

    def place_in_line(row: Row) -> int:
        """Otherwise a row that failed before comes last: its trouble may be its own."""
        if in_doubt and row.has_unjudged:
            return -1
        return len(row.runs) if row.order and row.order.seen else 0

    started: list[tuple[Row, float | None]] = []
    for row in heapq.nsmallest(AT_A_TIME, waiting, key=place_in_line):
        share, at_risk = row.budgets.get("max_cost"), at_risk + _at_risk(row, setup)
        unproven = (
            in_doubt
            and not row.has_unjudged
            and (health.troubles or any(each.has_unjudged for each in drawing))
        )
        if unproven or at_risk > health.pictures_to_risk:
            if drawing:
                break
            if health.troubles:
                role, cause, _ = health.troubles[-1]
                return Starts([], f"The {role} keeps failing, so no more is drawn.", cause)
        if len(drawing) >= (batch.parallel or _usual_parallel(row)):
            break
        if setup and batch.max_cost is not None and (most := most_cost(row, setup)):
            # What is left is too little only once no run can give any back.
            last_chance = not drawing
            first_model = setup.using(row.request.models_from(1)[0], row.request)
            least = first_model.candidate_cost + 2 * (setup.refining_cost or 0)
            if money_left < (min(least, most) if last_chance else most):
                return Starts(started, _out_of_money(batch) if last_chance else "")
            share = round(min(most, money_left), 9)
            money_left = round(money_left - share, 9)
        drawing = [*drawing, row]
        started.append((row, share))
    return Starts(started)


def _at_risk(row: Row, setup: Setup | None) -> int:
    """A run gives up by itself after two rounds with no verdict."""
    short = row.request.updated(max_rounds=min(row.request.max_rounds, 2))
    return widths.most_pictures(short, setup or Setup(), in_batch=True)


def _usual_parallel(row: Row) -> int:
    return min(PARALLEL, PICTURES_AT_RISK // (row.request.candidates or 1))


def _money_left(batch: Batch, open_rows: list[Row], setup: Setup | None) -> float:
    """An open run holds its whole share, until it ends and what it spent is known."""
    if batch.max_cost is None:
        return inf
    shares = [
        (row.order.request and row.order.request.max_cost) or most_cost(row, setup) or 0
        for row in open_rows
        if row.order
    ]
    return round(batch.max_cost - batch.spent - sum(shares), 9)


def _out_of_money(batch: Batch) -> str:
    reviews = ", and rows that wait for review hold their shares" if "review" in batch.counts else ""
    return (
        f"The batch may cost {money(batch.max_cost or 0)}, and another row could pass that: "
        f"{money(batch.spent)} is spent{reviews}. Raise max_cost to go on."
    )
