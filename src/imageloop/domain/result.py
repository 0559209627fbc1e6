"""What callers get back. Stored runs hold these shapes: add fields with defaults, and tighten none."""

import operator
from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from pydantic import (
    Field,
)

from imageloop.domain.checks import CheckKind
from imageloop.domain.model import Model
from imageloop.domain.request import Region, Review

State = Literal["running", "completed", "failed", "cancelled"]
StopReason = Literal[
    "accepted",
    "max_rounds",
    "budget",
    "no_progress",
    "review_timeout",
    "cancelled",
    "generator_failed",
    "critic_failed",
    "refused",
]


class Image(Model):
    uri: str
    sha256: str
    media_type: str
    width: int
    height: int
    url: str | None = Field(default=None, exclude_if=lambda url: url is None)


class Check(Model):
    question: str
    probability: float | None
    passed: bool
    kind: CheckKind | None = None
    seen: str | None = Field(default=None, exclude_if=lambda seen: seen is None)  # On a miss, what was there


class Box(Model):
    """Something that the locator found. `label` is a check's subject or object."""

    label: str
    score: float
    region: Region


class Candidate(Model):
    round: int
    slot: int
    prompt: str
    negative_prompt: str
    seed: int
    image: Image
    score: float | None = None
    accepted: bool = False
    feedback: str = ""
    checks: list[Check] = []
    boxes: list[Box] = []
    parent: Image | None = None  # The picture that it was made from
    changes: list[str] = Field(default=[], exclude_if=lambda changes: not changes)  # That led to it
    generator: str | None = None
    critic: str | None = None

    @property
    def passed(self) -> int:
        return sum(check.passed for check in self.checks)

    @property
    def place(self) -> str:
        """Its round and slot as people write them, such as 2.1."""
        return f"{self.round}.{self.slot}"


class Round(Model):
    number: int
    candidates: list[Candidate]
    reason: str = ""


class Usage(Model):
    """`images` and `calls` count every call that may be billed, even one that timed out or was stopped."""

    images: int = 0
    calls: int = 0  # To the refiner and the critic
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0
    cost: float | None = None  # In the prices' currency; None with no prices

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return self.combined(other, operator.add)

    def __sub__(self, other: "Usage") -> "Usage":
        return self.combined(other, operator.sub)

    def combined(self, other: "Usage", how: Callable[[Any, Any], Any]) -> "Usage":
        counts = {name: how(value, getattr(other, name)) for name, value in self if name != "cost"}
        priced = self.cost is not None or other.cost is not None
        return Usage(**counts, cost=round(how(self.cost or 0, other.cost or 0), 9) if priced else None)


class Result(Model):
    id: str
    prompt: str
    accepted: bool = False
    stop_reason: StopReason | None = None
    refusal: str | None = Field(default=None, exclude_if=lambda why: why is None)  # The model's reason
    best: Candidate | None = None
    rounds: list[Round] = []
    usage: Usage = Usage()
    warnings: list[str] = []
    metadata: dict[str, str] = {}
    review: Literal["waiting", "approved", "timed_out"] | None = None

    @property
    def candidates(self) -> list[Candidate]:
        return [candidate for played in self.rounds for candidate in played.candidates]

    def candidate(self, place: str) -> Candidate | None:
        return next((each for each in self.candidates if each.place == place), None)


class Activity(Model):
    """A step that is under way or waits for its turn."""

    step: str
    round: int
    slot: int
    note: str = ""
    progress: float | None = None


class Vitals(Model):
    """Known only outside the workflow, and only while the run is open."""

    activities: list[Activity] = Field(default=[], exclude_if=lambda activities: not activities)
    waiting_for_worker: bool = Field(default=False, exclude_if=lambda waiting: not waiting)


class Status(Vitals, Result):
    """The result so far, and where the run stands."""

    state: State
    error: str | None = None
    started_at: datetime | None = None
    # What has been sent to an open run, and no worker has acted on yet
    answer: Review | None = Field(default=None, exclude_if=lambda answer: answer is None)
    cancelling: bool = Field(default=False, exclude_if=lambda cancelling: not cancelling)

    @property
    def awaits_review(self) -> bool:
        """Whether it is open, and nobody has answered its call for a review."""
        return self.state == "running" and self.review == "waiting" and not (self.answer or self.cancelling)
