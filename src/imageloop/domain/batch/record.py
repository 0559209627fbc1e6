"""A batch: for each row what it asks, what it has got, and the run that it is still owed."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any, Literal, Self

from imageloop.domain.model import Model
from imageloop.domain.names import file_stem
from imageloop.domain.phrases import STOPPED, counted
from imageloop.domain.request import Request, Review
from imageloop.domain.result import Image, State, Status, StopReason, Usage

BATCH_ID = r"[a-z0-9][a-z0-9_-]{0,79}"  # In lower case, as it names a file.
UNACCEPTED, REMOVED = "not-accepted", "removed"  # Folders of the results
NOT_OF_THE_PICTURE = {"metadata", "user", "review", "review_timeout", "callback_url"}
# These say how hard to look for a picture, and nothing of one that was found.
OF_THE_SEARCH = {
    "max_rounds",
    "candidates",
    "patience",
    "refine",
    "mend",
    "max_images",
    "max_cost",
    "max_tokens",
    "max_seconds",
}

# `held` is not started until somebody says so; `waiting` starts when its turn comes.
Stage = Literal["held", "waiting", "drawing", "review", "failed"]
Standing = Literal["accepted", "not-accepted", Stage]
OPEN = ("drawing", "review")
WORDS: dict[Standing, str] = {
    "accepted": "accepted",
    "not-accepted": "not accepted",
    "review": "waiting for review",
    "failed": "failed",
    "drawing": "drawing",
    "waiting": "waiting",
    "held": "not started",
}


class Outcome(Model):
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
    usage: Usage = Usage()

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


class OwedRun(Model):
    """The run that a row is owed. Its id and request are written down before it starts."""

    stage: Stage = "waiting"
    seed: int | None = None
    after: str = ""  # An ended run to go on from
    change: Review | None = None  # To one of that run's pictures
    draw: bool = True  # If not, that run only comes back to its review.
    run: str = ""
    request: Request | None = None
    abandoned: bool = False  # No longer wanted, so it is cancelled.
    then: Review | None = None  # A change for the run that takes the abandoned one's place
    seen: Outcome | None = None  # At its review, or when it failed
    used: Usage = Usage()  # By tries that were left unfinished

    @property
    def is_open(self) -> bool:
        return self.stage in OPEN


class Row(Model):
    number: int
    id: str
    request: Request
    stem: str = ""  # Of its file, if that is not `file_stem(id)`
    runs: dict[str, datetime | None] = {}  # Those that have ended, oldest first, and when each began
    usage: Usage = Usage()  # Of them all
    outcome: Outcome | None = None  # What is delivered
    order: OwedRun | None = None

    @property
    def standing(self) -> Standing:
        if self.order:
            return self.order.stage
        return "accepted" if self.outcome and self.outcome.accepted else "not-accepted"

    @property
    def search_is_over(self) -> bool:
        return self.standing == "review" or bool(self.outcome and self.outcome.accepted)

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
        problem = latest.problem if latest else ""
        if self.standing == "failed" and not self.can_start:
            return f"{problem} Its {self.used_up[0]} is used up; redo it to try again.".strip()
        return problem

    @property
    def file(self) -> str:
        if not (self.outcome and self.outcome.image):
            return ""
        name = (self.stem or file_stem(self.id)) + PurePosixPath(self.outcome.image.uri).suffix
        return name if self.outcome.accepted else f"{UNACCEPTED}/{name}"

    @property
    def open_run(self) -> str:
        return self.order.run if self.order and self.order.is_open else ""

    @property
    def usage_in_review(self) -> Usage:
        seen = self.order and self.order.seen
        return seen.usage if seen and seen.run == self.open_run else Usage()

    @property
    def budgets(self) -> dict[str, float]:
        """What is left of each of its own budgets, which hold over all its tries."""
        used = self.order.used if self.order else Usage()
        spent = {
            "max_images": used.images,
            "max_tokens": used.tokens,
            "max_seconds": used.seconds,
            "max_cost": used.cost or 0,
        }
        limits = {name: getattr(self.request, name) for name in spent}
        return {name: round(limit - spent[name], 9) for name, limit in limits.items() if limit}

    @property
    def used_up(self) -> list[str]:
        return [name for name, left in self.budgets.items() if left <= 0]

    @property
    def has_unjudged(self) -> bool:
        seen = self.order and self.order.seen
        return bool(seen and seen.image and seen.score is None)

    @property
    def can_start(self) -> bool:
        """Whether it is owed a try that somebody has to ask for. Judging what it has needs no picture."""
        if not self.order or self.order.stage not in ("held", "failed"):
            return False
        return not self.used_up or (self.used_up == ["max_images"] and self.has_unjudged)

    def has_run(self, status: Status) -> bool:
        """After `prune`, an id may have gone to another run."""
        return status.id == self.open_run or (status.id, status.started_at) in self.runs.items()

    def ordered(self, **changes: Any) -> Self:
        return self.updated(order=(self.order or OwedRun()).updated(**changes))


class Draft(Model):
    """A changed sheet that waits for Start."""

    file: str  # In the store
    name: str
    preview: list[str]


class Heading(Model):
    """All of a batch but its rows."""

    id: str
    name: str  # The sheet's, under which its runs are listed
    created_at: datetime
    workflow: str = ""  # The id of the workflow that draws it, if that is not its own
    queue: str = ""
    left_queues: list[str] = []  # Of other models, on which it still has open runs
    folder: str = ""  # Where the command line delivers it
    undelivered: bool = False  # Its rows have changed since that folder was filled.
    parallel: int | None = None
    max_cost: float | None = None
    spent: float = 0  # By runs that have ended
    spent_in_review: float = 0  # By those that wait for a person
    stopped: str = ""  # Why rows are held
    cause: str = ""  # The error behind that
    critic_failed: bool = False  # It stopped for that, and has had no verdict since.
    notes: list[str] = []
    # Of a batch in the browser, so that a changed sheet can be sent alone
    defaults: dict[str, Any] = {}
    reading: dict[str, Any] = {}  # Its prompt, columns and sheet
    pictures: dict[str, str] = {}  # Each uploaded file's uri
    draft: Draft | None = None

    @property
    @abstractmethod
    def counts(self) -> dict[Standing, int]: ...

    @property
    def cost(self) -> float:
        return round(self.spent + self.spent_in_review, 9)

    @property
    def workflow_id(self) -> str:
        return self.workflow or self.id

    @property
    def state(self) -> Literal["running", "held", "review", "ended"]:
        counts = self.counts
        if "drawing" in counts or "waiting" in counts:
            return "running"
        return "held" if "held" in counts else "review" if "review" in counts else "ended"

    @property
    def summary(self) -> str:
        return self.summary_in(WORDS)

    def summary_in(self, words: dict[Standing, str]) -> str:
        counts = self.counts
        parts = ", ".join(f"{count:,} {words[standing]}" for standing, count in counts.items())
        return f"{counted(sum(counts.values()), 'row')}: {parts}"


class Batch(Heading):
    rows: list[Row] = []
    retired: list[Row] = []  # Rows that were changed or removed, so that going back is free

    @property
    def counts(self) -> dict[Standing, int]:
        found = Counter([row.standing for row in self.rows])
        return {standing: found[standing] for standing in WORDS if found[standing]}

    @property
    def every_row(self) -> list[Row]:
        return self.rows + self.retired

    @property
    def open_rows(self) -> list[Row]:
        return [row for row in self.every_row if row.order and row.order.stage in OPEN]

    @property
    def run_ids(self) -> set[str]:
        return {run for row in self.every_row for run in row.runs} | {row.open_run for row in self.open_rows}

    @property
    def at_work(self) -> bool:
        """A removed row's run has to be stopped too."""
        return any(row.standing == "drawing" for row in self.retired) or any(
            row.order.stage in ("drawing", "waiting") for row in self.rows if row.order
        )

    @property
    def can_start(self) -> bool:
        return any(row.can_start for row in self.rows)

    def row(self, row_id: str) -> Row | None:
        return next((row for row in self.rows if row.id == row_id), None)

    def with_row(self, row_id: str, change: Callable[[Row], Row]) -> Self:
        return self.updated(rows=[change(row) if row.id == row_id else row for row in self.rows])

    def with_rows(self, change: Callable[[Row], Row]) -> Self:
        return self.updated(rows=list(map(change, self.rows)), retired=list(map(change, self.retired)))


def asked(request: Request, *without: str) -> str:
    """What a row asks for. If this is the same, the picture that it has will do."""
    return request.model_dump_json(exclude={*NOT_OF_THE_PICTURE, "rerun", *without}, exclude_defaults=True)
