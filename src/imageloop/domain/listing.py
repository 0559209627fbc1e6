"""The list of runs: its lines, its pages, and what people look for in it."""

import re
import unicodedata
from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple, Self, get_args

from imageloop.domain.messages import Manifest
from imageloop.domain.model import Model
from imageloop.domain.result import Image, State, Status, StopReason
from imageloop.domain.text import one_line

# A run has one of the first four, and may have one of the others too.
Filter = Literal["running", "completed", "failed", "cancelled", "accepted", "not-accepted", "waiting"]
FILTERS: tuple[Filter, ...] = get_args(Filter)


class Summary(Model):
    """One line of the list of runs."""

    id: str
    prompt: str
    state: State
    accepted: bool
    stop_reason: StopReason | None
    review: str | None
    score: float | None
    image: Image | None
    rounds: int
    started_at: datetime | None
    ended_at: datetime | None = None
    waiting_for_worker: bool = False
    passed: int = 0  # Of the best picture's checks
    checks: int = 0
    error: str | None = None
    metadata: dict[str, str] = {}
    batch: str | None = None
    rerun_of: str | None = None

    @classmethod
    def of(
        cls,
        status: Status,
        *,
        ended_at: datetime | None = None,
        batch: str | None = None,
        rerun_of: str | None = None,
    ) -> Self:
        best = status.best
        return cls(
            id=status.id,
            prompt=one_line(status.prompt, 4000),
            state=status.state,
            accepted=status.accepted,
            stop_reason=status.stop_reason,
            review=None if status.answer or status.cancelling else status.review,
            score=best.score if best else None,
            image=best.image if best else None,
            rounds=len(status.rounds),
            started_at=status.started_at,
            ended_at=ended_at,
            waiting_for_worker=status.waiting_for_worker,
            passed=best.passed if best else 0,
            checks=len(best.checks) if best else 0,
            error=status.error,
            metadata=status.metadata,
            batch=batch,
            rerun_of=rerun_of,
        )

    @property
    def filters(self) -> list[str]:
        return filters_of(self.state, accepted=self.accepted, waiting=self.review == "waiting")


class Page(Model):
    runs: list[Summary]
    next: str | None = None
    total: int = 0  # The runs that match, on all pages
    counts: dict[str, int] = {}  # What `total` would be with each `state`, and with none, as `all`
    warnings: list[str] = []


class Entry(NamedTuple):
    """What a search needs of a run. A plain tuple, as a search goes through all of them."""

    at: float  # When it ended; for an open run, when it started
    id: str
    filters: list[str]
    batch: str | None
    rerun_of: str | None
    text: str
    summary: str  # As JSON; empty for a run that Temporal has to be asked about

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        request, ended_at = manifest.request, manifest.events[-1].at
        rerun_of = request.rerun.id if request.rerun else None
        run = Summary.of(manifest.result, ended_at=ended_at, batch=manifest.batch, rerun_of=rerun_of)
        text = searchable(run.id, request.prompt, request.metadata)
        return cls(
            ended_at.timestamp(), run.id, run.filters, run.batch, rerun_of, text, run.model_dump_json()
        )


def filters_of(state: State, *, accepted: bool = False, waiting: bool = False) -> list[str]:
    if state == "completed":
        return [state, "accepted" if accepted else "not-accepted"]
    return [state, "waiting"] if waiting and state == "running" else [state]


def searchable(run_id: str, prompt: str, metadata: Mapping[str, str]) -> str:
    return _folded(" ".join([run_id, prompt, *(f"{key}={value}" for key, value in metadata.items())]))


def terms_of(query: str) -> list[str]:
    """Its words, and its phrases in double quotes. A run matches if its searchable text has them all."""
    return [phrase or word for phrase, word in re.findall(r'["“]([^"“”]+)["”]|([^\s"“”,]+)', _folded(query))]


def _folded(text: str) -> str:
    """Case, accents and spacing aside."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text).casefold())
    return " ".join(plain.split())
