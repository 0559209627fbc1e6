"""What callers send and get back. Stored runs hold these shapes: add fields with defaults, tighten none."""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, Self, TypedDict, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from imageloop.domain.text import one_line
from imageloop.errors import BadInput

WORKFLOW = "ImageLoop"
TASK_QUEUE = "imageloop"
PICTURE_WORKFLOW = "ImageLoopPicture"
OUTCOME_ATTRIBUTE, BATCH_ATTRIBUTE = "ImageLoopOutcome", "ImageLoopBatch"
MAX_ROUNDS = 20
MAX_CANDIDATES = 8
SEEDS = 2**32

Strategy = Literal["checklist", "classic"]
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
]


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _usable_id(run_id: str) -> str:
    if len(run_id.encode()) > 255 or not run_id.isprintable() or run_id in (".", ".."):
        raise ValueError('must be at most 255 bytes of printable text, and not "." or ".."')
    return run_id


RunId = Annotated[str, Field(min_length=1), AfterValidator(_not_blank), AfterValidator(_usable_id)]
Phrase = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_not_blank)]
Threshold = Annotated[float, Field(ge=0, le=1)]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Input(Model):
    """Something a caller wrote: checked strictly, so that a slip is an error rather than a surprise."""

    # Built at once: as a FastAPI body, a deferred model makes pydantic warn on first use.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=False)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, raw: Any) -> Any:
        if isinstance(raw, dict):
            return {k: v for k, v in raw.items() if v is not None or k not in cls.model_fields}
        return raw


class Named(Input):
    id: RunId


class Rerun(Named):
    from_round: int = Field(ge=1, le=MAX_ROUNDS)


class Request(Input):
    prompt: Annotated[str, Field(min_length=1, max_length=4000), AfterValidator(_not_blank)]
    strategy: Strategy = "checklist"
    max_rounds: int = Field(default=3, ge=1, le=MAX_ROUNDS)
    candidates: int | None = Field(default=None, ge=1, le=MAX_CANDIDATES)
    threshold: Threshold | Annotated[list[Threshold], Field(min_length=1, max_length=MAX_ROUNDS)] | None = (
        None
    )
    refine: Literal["always", "on_miss", "never"] = "always"
    seed: int | None = Field(default=None, ge=0, lt=SEEDS)
    size: str | None = Field(default=None, examples=["1024x1024"])
    must: list[Phrase] = Field(default=[], max_length=20)
    avoid: list[Phrase] = Field(default=[], max_length=20)
    style: str = Field(default="", max_length=500)
    negative_prompt: str = Field(default="", max_length=500)
    metadata: dict[str, str] = {}
    max_images: int | None = Field(default=None, ge=1, le=10**9)
    max_tokens: int | None = Field(default=None, ge=1, le=10**9)
    max_seconds: float | None = Field(default=None, gt=0, le=10**8)
    patience: int | None = Field(default=None, ge=1, le=MAX_ROUNDS)
    review: bool = False
    review_timeout: float = Field(default=7 * 24 * 3600.0, gt=0, le=10**8)
    callback_url: str | None = Field(default=None, max_length=2000)
    rerun: Rerun | None = None

    @field_validator("size")
    @classmethod
    def _drawable_size(cls, size: str) -> str:
        match = re.fullmatch(r"([0-9]{2,4}) ?[xX×] ?([0-9]{2,4})", size)
        sides = [int(side) for side in match.groups()] if match else []
        if not sides or any(side % 8 or not 64 <= side <= 4096 for side in sides):
            raise ValueError("must be like 1024x1024, each side a multiple of 8 from 64 to 4096")
        return f"{sides[0]}x{sides[1]}"

    @field_validator("metadata")
    @classmethod
    def _small_metadata(cls, metadata: dict[str, str]) -> dict[str, str]:
        if len(json.dumps(metadata, ensure_ascii=False, separators=(",", ":")).encode()) > 4096:
            raise ValueError("must be at most 4 KB as JSON")
        return metadata

    @field_validator("callback_url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        parts = urlsplit(url)
        # Parsers disagree on backslashes and spaces, and so on which host is meant.
        odd = re.search(r"[^!-~]|\\", url) or "@" in parts.netloc or parts.port == 0
        if parts.scheme not in ("http", "https") or not parts.hostname or odd:
            raise ValueError("must be an http or https URL in ASCII, with no user name or password")
        return url

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if self.strategy == "classic" and (self.candidates or 1) > 1:
            raise ValueError("candidates: classic draws one picture a round; use strategy checklist for more")
        if self.rerun and self.rerun.from_round > self.max_rounds:
            raise ValueError("max_rounds: must be at least the round that the rerun starts from")
        return self

    def threshold_for(self, round_number: int) -> float | None:
        if isinstance(self.threshold, list):
            return self.threshold[min(round_number, len(self.threshold)) - 1]
        return self.threshold

    @property
    def sides(self) -> tuple[int, int]:
        width, height = (self.size or "1024x1024").split("x")
        return int(width), int(height)

    @property
    def brief(self) -> "Brief":
        return Brief(prompt=self.prompt, must=self.must, avoid=self.avoid)


class Options(TypedDict, total=False):
    """The request's fields as keyword arguments."""

    strategy: Strategy
    max_rounds: int
    candidates: int
    threshold: float | list[float]
    refine: Literal["always", "on_miss", "never"]
    seed: int
    size: str
    must: list[str]
    avoid: list[str]
    style: str
    negative_prompt: str
    metadata: dict[str, str]
    max_images: int
    max_tokens: int
    max_seconds: float
    patience: int
    review: bool
    review_timeout: float
    callback_url: str


class Review(Input):
    """A person's answer. Approving with no `round` and `slot` takes the best picture."""

    action: Literal["approve", "change"]
    round: int | None = Field(default=None, ge=1, le=MAX_ROUNDS)
    slot: int | None = Field(default=None, ge=1, le=MAX_CANDIDATES)
    changes: str = Field(default="", max_length=500)

    @model_validator(mode="after")
    def _fits_its_action(self) -> Self:
        if (self.round is None) != (self.slot is None):
            raise ValueError("round and slot: give both to pick a candidate, or neither")
        if (self.action == "change") != bool(self.changes.strip()):
            raise ValueError("changes: required with action change, and only there")
        return self


class Brief(Model):
    """The user's own words, which are all that a picture is judged against."""

    prompt: str
    must: list[str] = []
    avoid: list[str] = []


class Prompt(Model):
    """What the generator is told."""

    prompt: str
    negative_prompt: str = ""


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


class Round(Model):
    number: int
    candidates: list[Candidate]
    reason: str = ""


class Usage(Model):
    images: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0


class Result(Model):
    id: str
    prompt: str
    accepted: bool = False
    stop_reason: StopReason | None = None
    best: Candidate | None = None
    rounds: list[Round] = []
    usage: Usage = Usage()
    warnings: list[str] = []
    metadata: dict[str, str] = {}
    review: Literal["waiting", "approved", "timed_out"] | None = None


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
    waiting_for_worker: bool = False

    @classmethod
    def of(cls, status: Status) -> Self:
        best = status.best
        return cls(
            id=status.id,
            prompt=one_line(status.prompt, 200),
            state=status.state,
            accepted=status.accepted,
            stop_reason=status.stop_reason,
            review=status.review,
            score=best.score if best else None,
            image=best.image if best else None,
            rounds=len(status.rounds),
            started_at=status.started_at,
            waiting_for_worker=status.waiting_for_worker,
        )


class Page(Model):
    runs: list[Summary]
    next: str | None = None
    warnings: list[str] = []


InputT = TypeVar("InputT", bound=Input)


def parse(model: type[InputT], raw: object, *, strict: bool = True) -> InputT:
    """Check a caller's input. `strict=False` also reads numbers and booleans from text, as in a table."""
    if not isinstance(raw, dict):
        needed = ", ".join(name for name, field in model.model_fields.items() if field.is_required())
        raise BadInput(f"{model.__name__.lower()}: must be one JSON object, with at least: {needed}")
    try:
        return model.model_validate(raw, strict=strict)
    except ValidationError as error:
        raise BadInput(explain(error.errors())) from None


def explain(errors: Iterable[Mapping[str, Any]]) -> str:
    """One short line that names each wrong field and never repeats its value."""
    problems: dict[str, str] = {}
    for problem in errors:
        field = one_line(str(problem["loc"][0]), 40) if problem["loc"] else ""
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            message = "unknown field"
        elif problem["type"] == "model_type":
            message = "must be a JSON object"
        elif field == "threshold":
            message = f"must be a number from 0 to 1, or a list of up to {MAX_ROUNDS} of them"
        problems.setdefault(field, f"{field}: {message}" if field else message)
    return one_line("; ".join(list(problems.values())[:4]))
