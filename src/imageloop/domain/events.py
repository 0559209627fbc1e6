"""Everything that happens in a run. All of it is in the run's history, so that is its event log."""

from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from imageloop.domain.checks import Question
from imageloop.domain.model import Model
from imageloop.domain.request import Request, Review
from imageloop.domain.result import Box, Image, State, StopReason, Usage
from imageloop.domain.setup import RoleName, Setup

FORMAT = 3  # Of histories and manifests
ProblemKind = Literal["failed", "unreadable", "blank", "refused", "budget"]


class Happening(Model):
    at: datetime = datetime(1970, 1, 1, tzinfo=UTC)  # Workflows make events too, so no clock is read here.
    round: int = 0
    slot: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    warnings: list[str] = []
    model: str | None = None
    seconds: float = 0  # In calls, without the wait for a turn
    # The run's account by then
    spent: Usage | None = Field(default=None, exclude_if=lambda spent: spent is None)
    # The part of that from before a reset or a restart
    carried: Usage | None = Field(default=None, exclude_if=lambda carried: carried is None)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Started(Happening):
    type: Literal["started"] = "started"
    request: Request
    format: int = 1
    setup: Setup = Setup()
    approved: tuple[int, int] | None = None  # In a rerun, the kept picture that a person approved


class Listed(Happening):
    """The checks were written. A `judged` event has a probability for each, in this order."""

    type: Literal["checks"] = "checks"
    questions: list[str]
    checks: list[Question] = []  # The same questions, with their kinds
    plain: bool = False  # The refiner wrote none of them.

    @property
    def typed(self) -> list[Question]:
        return self.checks or [Question(question=question) for question in self.questions]


class Prompted(Happening):
    type: Literal["prompt"] = "prompt"
    prompt: str
    negative_prompt: str = ""
    reason: str = ""
    avoid: list[str] | None = None  # What is still to be avoided, as the refiner read the changes


class Drawn(Happening):
    type: Literal["drawn"] = "drawn"
    seed: int
    image: Image
    prompt: str | None = None  # An edit's instruction, where that took the place of the round's prompt
    parent: Image | None = None


class Judged(Happening):
    type: Literal["judged"] = "judged"
    score: float | None = None
    feedback: str = ""
    probabilities: list[float | None] = []  # For the run's checks, then for `added`
    added: list[Question] = []  # This picture's further checks: the references' features, and `preserved`
    seen: dict[int, str] = {}  # What was there, by a missed check's place in `probabilities`
    boxes: list[Box] = []
    default_threshold: float


class Problem(Happening):
    """A step gave nothing. Only `failed` means that its service is of no more use to this run."""

    type: Literal["problem"] = "problem"
    role: RoleName
    kind: ProblemKind
    message: str
    # A refusal in the model's own words. They may quote the prompt, so they stay out of `message` and logs.
    reason: str = Field(default="", exclude_if=lambda reason: not reason)
    mending: bool = False  # It befell an edit that the loop chose to try.


class AwaitingReview(Happening):
    type: Literal["review"] = "review"


class Reviewed(Happening):
    type: Literal["reviewed"] = "reviewed"
    review: Review


class Ended(Happening):
    type: Literal["ended"] = "ended"
    state: State
    stop_reason: StopReason | None = None
    error: str | None = None


Event = Annotated[
    Started | Listed | Prompted | Drawn | Judged | Problem | AwaitingReview | Reviewed | Ended,
    Field(discriminator="type"),
]


@cache
def event_shape() -> TypeAdapter[Event]:
    return TypeAdapter(Event)


def read_event(raw: Any) -> Event:
    """An event from its JSON bytes, or from the dictionary that they decode to."""
    return event_shape().validate_json(raw) if isinstance(raw, bytes) else event_shape().validate_python(raw)
