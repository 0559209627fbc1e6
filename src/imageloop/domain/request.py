"""What callers send. Stored runs hold these shapes: add fields with defaults, and tighten none."""

import json
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from imageloop.domain.model import Input, Model

MAX_ROUNDS = 20
MAX_CANDIDATES = 8
SEEDS = 2**32

Strategy = Literal["checklist", "classic"]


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
Thresholds = Annotated[list[Threshold], Field(min_length=1, max_length=MAX_ROUNDS)]


class Named(Input):
    id: RunId


class Rerun(Named):
    from_round: int = Field(ge=1, le=MAX_ROUNDS)


class Request(Input):
    """The one list of a request's fields. Flags, table columns and the API's docs are made from it."""

    prompt: Annotated[str, AfterValidator(_not_blank)] = Field(
        min_length=1, max_length=4000, description="What the picture should show."
    )
    strategy: Strategy = Field(default="checklist", description="Yes/no checks, or one overall score.")
    max_rounds: int = Field(default=3, ge=1, le=MAX_ROUNDS, description="The most rounds to draw.")
    candidates: int | None = Field(
        default=None, ge=1, le=MAX_CANDIDATES, description="Pictures a round. By default the loop chooses."
    )
    threshold: Threshold | Thresholds | None = Field(
        default=None, description="What passes, from 0 to 1; or one for each round."
    )
    refine: Literal["always", "on_miss", "never"] = Field(
        default="always", description="When a model rewrites your words."
    )
    seed: int | None = Field(
        default=None, ge=0, lt=SEEDS, description="The first picture's. By default, random."
    )
    size: str | None = Field(default=None, examples=["1024x1024"], description="Such as 1344x768.")
    must: list[Phrase] = Field(default=[], max_length=20, description="Something that it must show.")
    avoid: list[Phrase] = Field(default=[], max_length=20, description="Something that it must not show.")
    style: str = Field(default="", max_length=500, description="Steers the prompt.")
    negative_prompt: str = Field(
        default="", max_length=500, description="Steers the negative prompt; not checked."
    )
    metadata: dict[str, str] = Field(default={}, description="Your own strings, returned as given.")
    max_images: int | None = Field(default=None, ge=1, le=10**9, description="Budget of pictures.")
    max_tokens: int | None = Field(default=None, ge=1, le=10**9, description="Budget of chat tokens.")
    max_seconds: float | None = Field(default=None, gt=0, le=10**8, description="Budget of time.")
    patience: int | None = Field(
        default=None, ge=1, le=MAX_ROUNDS, description="Stop after this many rounds with no better picture."
    )
    review: bool = Field(default=False, description="Wait for a person's approval.")
    review_timeout: float = Field(
        default=7 * 24 * 3600.0, gt=0, le=10**8, description="Seconds to wait for a review."
    )
    callback_url: str | None = Field(default=None, max_length=2000, description="Webhook for the result.")
    rerun: Rerun | None = Field(default=None, description="An ended run whose earlier rounds are kept.")

    @field_validator("threshold", mode="wrap")
    @classmethod
    def _one_message(cls, raw: Any, check: ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(raw)
        except ValidationError:
            raise ValueError(
                f"must be a number from 0 to 1, or a list of up to {MAX_ROUNDS} of them"
            ) from None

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
