"""A batch: for each row what it asks, what it has got, and the run that it is still owed."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, Literal, Self

from imageloop.domain.model import Model
from imageloop.domain.phrases import STOPPED, counted
from imageloop.domain.request import Request, Review
from imageloop.domain.result import Image, State, Status, StopReason, Usage
from imageloop.storage.names import file_name

UNACCEPTED = "not-accepted"
NOT_OF_THE_PICTURE = {"metadata", "review", "review_timeout", "callback_url"}

# `held` is not started until somebody says so; `waiting` starts when its turn comes.
Stage = Literal["held", "waiting", "drawing", "review", "failed"]
Standing = Literal["accepted", "not-accepted", Stage]
WORDS: dict[Standing, str] = {
    "accepted": "accepted",
    "not-accepted": "not accepted",
    "review": "waiting for review",
    "failed": "failed",
    "drawing": "drawing",
    "waiting": "waiting",
    "held": "not started",
}


class Part(Model):
    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Outcome(Part):
    """A run and its chosen picture. It is all that the results need, so they outlive `prune`."""

    run: str
    state: State
    stop_reason: StopReason | None = None
    accepted: bool = False
    picked: bool = False  # By a person
    rounds: int = 0
    started_at: datetime | None = None
    problem: str = ""
    warnings: str = ""
    fingerprint: str = ""
    sandbox: bool = False

    image: Image | None = None
    place: str = ""  # Round and slot
    seed: int | None = None
    prompt: str = ""
    score: float | None = None
    passed: int = 0
    checks: int = 0
    refiner: str = ""
    generator: str = ""
    critic: str = ""


class Order(Part):
    """The run that a row is owed. Its id and request are written down before it starts."""

    stage: Stage = "waiting"
    served: bool = False  # It is the service's to start, not only the command's.
    seed: int | None = None
    after: str = ""  # An ended run to go on from
    change: Review | None = None  # To one of that run's pictures
    run: str = ""
    request: Request | None = None
    abandoned: bool = False  # No longer wanted, so it is cancelled.
    seen: Outcome | None = None  # At its review, or when it failed
    spent: float = 0  # On tries that were left unfinished

    @property
    def is_open(self) -> bool:
        return self.stage in ("drawing", "review")


class Row(Part):
    number: int
    id: str
    request: Request
    runs: dict[str, datetime | None] = {}  # Those that have ended, oldest first, and when each began
    usage: Usage = Usage()  # Of them all
    outcome: Outcome | None = None  # What is delivered
    order: Order | None = None

    @property
    def standing(self) -> Standing:
        if self.order:
            return self.order.stage
        return "accepted" if self.outcome and self.outcome.accepted else "not-accepted"

    @property
    def words(self) -> str:
        if self.order or not self.outcome:
            return WORDS[self.standing].capitalize()
        return "Approved" if self.outcome.picked else STOPPED[self.outcome.stop_reason or "max_rounds"]

    @property
    def shown(self) -> Outcome | None:
        return self.outcome or (self.order.seen if self.order else None)

    @property
    def problem(self) -> str:
        latest = (self.order and self.order.seen) or self.outcome
        return latest.problem if latest else ""

    @property
    def file(self) -> str:
        if not (self.outcome and self.outcome.image):
            return ""
        return ("" if self.outcome.accepted else f"{UNACCEPTED}/") + file_name(self.id, self.outcome.image)

    @property
    def open_run(self) -> str:
        return self.order.run if self.order and self.order.is_open else ""

    @property
    def max_cost(self) -> float | None:
        """What is left of its own limit."""
        spent = self.order.spent if self.order else 0
        return self.request.max_cost and max(round(self.request.max_cost - spent, 9), 1e-9)

    def has_run(self, status: Status) -> bool:
        """After `prune`, an id may have gone to another run."""
        return status.id == self.open_run or (status.id, status.started_at) in self.runs.items()

    def ordered(self, **changes: Any) -> Self:
        return self.but(order=(self.order or Order()).but(**changes))


class Batch(Part):
    id: str
    name: str  # The sheet's, under which its runs are listed
    created_at: datetime
    folder: str = ""  # Where the command line delivers it
    rows: list[Row] = []
    retired: list[Row] = []  # Rows that were changed or removed, so that going back is free
    parallel: int | None = None
    max_cost: float | None = None
    spent: float = 0
    stopped: str = ""  # Why rows are held
    cause: str = ""  # The error behind that
    critic_failed: bool = False  # It stopped for that, and has had no verdict since.
    notes: list[str] = []
    # Of a batch in the browser, so that a changed sheet can be sent alone
    defaults: dict[str, Any] = {}
    pictures: dict[str, str] = {}  # Each uploaded file's uri

    @property
    def every_row(self) -> Iterator[Row]:
        yield from self.rows
        yield from self.retired

    @property
    def run_ids(self) -> set[str]:
        return {run_id for row in self.every_row for run_id in (*row.runs, row.open_run)}

    @property
    def counts(self) -> dict[Standing, int]:
        found = Counter(row.standing for row in self.rows)
        return {standing: found[standing] for standing in WORDS if found[standing]}

    @property
    def state(self) -> Literal["running", "held", "review", "ended"]:
        counts = self.counts
        if "drawing" in counts or "waiting" in counts:
            return "running"
        return "held" if "held" in counts else "review" if "review" in counts else "ended"

    @property
    def can_start(self) -> bool:
        return any(row.standing in ("held", "failed") for row in self.rows)

    @property
    def summary(self) -> str:
        parts = ", ".join(f"{count:,} {WORDS[standing]}" for standing, count in self.counts.items())
        return f"{counted(len(self.rows), 'row')}: {parts}"

    def row(self, row_id: str) -> Row | None:
        return next((row for row in self.rows if row.id == row_id), None)

    def with_rows(self, change: Callable[[Row], Row]) -> Self:
        return self.but(rows=list(map(change, self.rows)), retired=list(map(change, self.retired)))


def asked(request: Request, *without: str) -> str:
    """What a row asks for. If this is the same, the picture that it has will do."""
    return request.model_dump_json(exclude={*NOT_OF_THE_PICTURE, "rerun", *without}, exclude_defaults=True)
