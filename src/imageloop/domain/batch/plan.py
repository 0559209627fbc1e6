"""What a sheet means for a batch: which rows are kept, drawn or removed. Pure."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal

from imageloop.domain import widths
from imageloop.domain.batch.record import OF_THE_SEARCH, UNACCEPTED, Batch, OwedRun, Row, asked
from imageloop.domain.model import parse
from imageloop.domain.names import file_key, plain_stem
from imageloop.domain.phrases import counted, money
from imageloop.domain.request import SEEDS, Request
from imageloop.domain.setup import NO_PRICES, Setup
from imageloop.domain.text import one_line
from imageloop.errors import BadInput

MaxCost = float | Literal["none"] | None
SEED_STEP = 1009  # More than the seeds of one run span


@dataclass(frozen=True)
class SheetRow:
    row: int
    id: str
    request: Request
    named: bool = True  # By the user


def with_sheet(batch: Batch, jobs: Sequence[SheetRow]) -> Batch:
    """Each row keeps all that an earlier one got for the same words. The rest are owed a run."""
    earlier = [*batch.rows, *reversed(batch.retired)]
    matches = _matches(jobs, earlier)
    taken, rows = {file_key(job.id) for job in jobs}, []
    for index, job in enumerate(jobs):
        if index not in matches:
            rows.append(Row(number=job.row, id=job.id, request=job.request, order=OwedRun()))
            continue
        row = earlier[matches[index]]
        keeps_its_name = not job.named and file_key(row.id) not in taken
        taken.add(file_key(row.id) if keeps_its_name else "")
        rows.append(row.updated(number=job.row, id=row.id if keeps_its_name else job.id, request=job.request))
    matched = set(matches.values())
    left = [row for index, row in enumerate(earlier) if index not in matched and (row.runs or row.open_run)]
    return batch.updated(rows=_with_stems(rows, earlier), retired=[_retired(row) for row in reversed(left)])


def _with_stems(rows: list[Row], earlier: list[Row]) -> list[Row]:
    """An id keeps the file name that it has had. A new one gets its plain name, if no other row has that."""
    had = {row.id: row.stem for row in reversed(earlier)}
    taken, stems = {file_key(row.id) for row in rows}, {}
    for row in sorted(rows, key=lambda row: row.id not in had):
        stem = had[row.id] if row.id in had else plain_stem(row.id)
        stems[row.id] = "" if stem.casefold() in taken else stem
        taken.add(stem.casefold())
    return [row if row.stem == stems[row.id] else row.updated(stem=stems[row.id]) for row in rows]


def _matches(jobs: Sequence[SheetRow], earlier: list[Row]) -> dict[int, int]:
    """For a job, the earlier row that asked the same: best under its id, or else with its metadata."""
    likenesses: list[Callable[[SheetRow | Row], Hashable]] = [
        lambda each: each.id,
        lambda each: frozenset(each.request.metadata.items()),
        lambda each: None,
    ]
    had = [_kept_for(row.request, search_is_over=row.search_is_over) for row in earlier]
    wanted = [[_kept_for(job.request, search_is_over=over) for over in (True, False)] for job in jobs]
    matches: dict[int, int] = {}
    for likeness in likenesses:
        free, used = defaultdict[Hashable, deque[int]](deque), set(matches.values())
        for index, row in enumerate(earlier):
            if index not in used:
                free[had[index], likeness(row)].append(index)
        for index, job in enumerate(jobs):
            if index in matches:
                continue
            (found, sought), mark = wanted[index], likeness(job)
            if alike := free[found, mark] or free[sought, mark]:
                matches[index] = alike.popleft()
    return matches


def _kept_for(request: Request, *, search_is_over: bool) -> tuple[bool, str]:
    """What must stay the same for a row to keep its picture."""
    return search_is_over, asked(request, *OF_THE_SEARCH) if search_is_over else asked(request)


def _retired(row: Row) -> Row:
    return abandoned(row) if row.open_run else row


def abandoned(row: Row) -> Row:
    """Its open run is to be cancelled. What that has drawn is kept."""
    return row.ordered(stage="drawing", abandoned=True)


def without_rows(batch: Batch, is_unwanted: Callable[[Row], bool]) -> Batch:
    retired = [_retired(row) if is_unwanted(row) else row for row in batch.retired]
    leaving = [_retired(row) for row in batch.rows if is_unwanted(row)]
    return batch.updated(
        rows=[row for row in batch.rows if not is_unwanted(row)], retired=[*leaving, *retired]
    )


def removed(before: Batch, after: Batch) -> list[str]:
    """The ids of the rows that had something to show, and are gone under any name."""
    ids, runs = {row.id for row in after.rows}, {row.shown.run for row in after.rows if row.shown}
    return [row.id for row in before.rows if row.shown and row.id not in ids and row.shown.run not in runs]


def rows_named(batch: Batch, names: Sequence[str]) -> set[str]:
    """The ids that `--redo` means."""
    groups = {
        "all": {row.id for row in batch.rows},
        UNACCEPTED: {row.id for row in batch.rows if row.standing == "not-accepted"},
    }
    if unknown := [name for name in names if name not in groups and name not in groups["all"]]:
        raise BadInput(f"redo: no row has the id {one_line(unknown[0], 100)}; give one, {UNACCEPTED} or all")
    return {row_id for name in names for row_id in ({name} if name in groups["all"] else groups[name])}


def redone(batch: Batch, row_ids: set[str]) -> Batch:
    """These rows are owed another picture. What they have stays delivered until it comes."""
    for row in batch.rows:
        if row.id in row_ids and row.standing == "review":
            batch = without_its_run(batch, row)

    def again(row: Row) -> Row:
        if row.id not in row_ids or row.open_run:
            return row
        seed = None if row.request.seed is None else (row.request.seed + SEED_STEP * len(row.runs)) % SEEDS
        return row.updated(order=OwedRun(seed=seed))

    return batch.updated(rows=list(map(again, batch.rows)))


def without_its_run(batch: Batch, row: Row) -> Batch:
    """The row's open run is cancelled. Its pictures can still be picked."""
    leaving = abandoned(row).updated(outcome=None)
    seen = row.order and row.order.seen
    staying = row.updated(order=None, runs=row.runs | {row.open_run: seen and seen.started_at})
    rows = [staying if each.id == row.id else each for each in batch.rows]
    return batch.updated(rows=rows, retired=[leaving, *batch.retired])


def to_draw_again(row: Row) -> Row:
    """For a picture that is lost, or was only a trial."""
    seed = row.outcome.seed if row.outcome else None
    return row.updated(outcome=None, order=row.order if row.open_run else OwedRun(seed=seed))


def released(batch: Batch) -> Batch:
    """Every row that is owed a run may now have it."""
    rows = [row.ordered(stage="waiting") if row.can_start else row for row in batch.rows]
    return batch.updated(rows=rows, stopped="", cause="")


def held(batch: Batch, why: str, cause: str = "") -> Batch:
    """No more rows start. Those at work go on."""
    rows = [row.ordered(stage="held") if row.standing == "waiting" else row for row in batch.rows]
    return batch.updated(rows=rows, stopped=why, cause=cause)


def with_budget(batch: Batch, max_cost: MaxCost) -> Batch:
    """A budget stays until another is given, or it is lifted in so many words."""
    return batch if max_cost is None else batch.updated(max_cost=None if max_cost == "none" else max_cost)


def check_budget(max_cost: MaxCost, setup: Setup | None) -> None:
    if max_cost == "none":
        return
    parse(Request, {"prompt": "any", "max_cost": max_cost})
    if max_cost and not setup:
        raise BadInput("max_cost: the workers' prices are not known here; set IMAGELOOP_STORE to theirs")
    if max_cost and setup and not setup.priced:
        raise BadInput(NO_PRICES)


def most_cost(row: Row, setup: Setup | None) -> float | None:
    request = row.request.updated(**row.budgets)
    return widths.most_cost(request, setup, in_batch=True) if setup else None


@dataclass(frozen=True)
class Estimate:
    """What going on would do."""

    keep: int
    draw: list[Row]
    most_pictures: int
    most_cost: float | None

    def __str__(self) -> str:
        kept = f"Keeping {counted(self.keep, 'row')}. " if self.keep else ""
        if not self.draw:
            return f"{kept}Nothing to draw."
        cost = "" if self.most_cost is None else f", costing at most {money(self.most_cost)}"
        rows, pictures = counted(len(self.draw), "row"), counted(self.most_pictures, "picture")
        return f"{kept}To draw: {rows}, in at most {pictures}{cost}."


def estimate(batch: Batch, setup: Setup | None) -> Estimate:
    draw = [row for row in batch.rows if row.standing in ("waiting", "drawing") or row.can_start]
    draw = [row for row in draw if row.order and row.order.draw]
    requests = (row.request.updated(**row.budgets) for row in draw)
    pictures = sum(widths.most_pictures(each, setup or Setup(), in_batch=True) for each in requests)
    cost = None
    if setup and setup.priced and not any(setup.missing_price(row.request) for row in draw):
        left = inf if batch.max_cost is None else max(batch.max_cost - batch.spent, 0)
        cost = round(min(sum(most_cost(row, setup) or 0 for row in draw), left), 6)
    return Estimate(len(batch.rows) - len(draw), draw, pictures, cost)
