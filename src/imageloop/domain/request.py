"""What callers send. Stored runs hold these shapes: add fields with defaults, and tighten none."""

import json
import math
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

from imageloop.domain.checks import asks_for_transparency
from imageloop.domain.model import Input, Model

MAX_ROUNDS = 20
MAX_CANDIDATES = 8
SEEDS = 2**32
MIN_SIDE, MAX_SIDE, MAX_RATIO = 16, 8000, 32
MODEL_NAME = "[A-Za-z0-9][A-Za-z0-9_]{0,39}"
PICTURE_URI = re.compile(r"pictures/[0-9a-f]{2}/([0-9a-f]{64})\.(?:png|jpg|webp)")

PICTURE_FIELDS = ("image", "mask", "references", "style_references")
Size = tuple[int, int]  # Width and height
MaskPart = Literal["white", "black", "transparent", "painted"]
Strategy = Literal["checklist", "classic"]


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _usable_id(run_id: str) -> str:
    if len(run_id.encode()) > 255 or not run_id.isprintable() or run_id in (".", ".."):
        raise ValueError('must be at most 255 bytes of printable text, and not "." or ".."')
    return run_id


def sides_of(size: str) -> tuple[int, int]:
    """A size's sides; for a ratio, those of about a megapixel."""
    across, down = map(float, re.split("[x:]", size))
    scale = 1024 / math.sqrt(across * down) if ":" in size else 1
    return round(across * scale), round(down * scale)


def _stored_picture(uri: str) -> str:
    if not PICTURE_URI.fullmatch(uri):
        raise ValueError(
            "must be the uri of a stored picture, as POST /v1/pictures or Client.upload gives it"
        )
    return uri


PictureUri = Annotated[str, AfterValidator(_stored_picture)]
RunId = Annotated[str, Field(min_length=1), AfterValidator(_not_blank), AfterValidator(_usable_id)]
Phrase = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_not_blank)]
ModelName = Annotated[str, Field(pattern=f"^{MODEL_NAME}$"), AfterValidator(str.lower)]
ModelNames = Annotated[list[ModelName], Field(min_length=1, max_length=MAX_ROUNDS)]
Threshold = Annotated[float, Field(ge=0, le=1)]
Thresholds = Annotated[list[Threshold], Field(min_length=1, max_length=MAX_ROUNDS)]


class Region(Input):
    """A box, in shares of the picture's width and height, from its top left corner."""

    left: float = Field(ge=0, le=1)
    top: float = Field(ge=0, le=1)
    right: float = Field(ge=0, le=1)
    bottom: float = Field(ge=0, le=1)

    @model_validator(mode="after")
    def _has_an_area(self) -> Self:
        if self.left >= self.right or self.top >= self.bottom:
            raise ValueError("left must be less than right, and top less than bottom")
        return self


class Review(Input):
    """A person's answer. With no `round` and `slot`, it is about the best picture."""

    action: Literal["approve", "change"]
    round: int | None = Field(default=None, ge=1, le=MAX_ROUNDS)
    slot: int | None = Field(default=None, ge=1, le=MAX_CANDIDATES)
    changes: str = Field(default="", max_length=500)
    box: Region | None = None  # The part to change

    @model_validator(mode="after")
    def _fits_its_action(self) -> Self:
        if (self.round is None) != (self.slot is None):
            raise ValueError("round and slot: give both to pick a candidate, or neither")
        if (self.action == "change") != bool(self.changes.strip()):
            raise ValueError("changes: required with action change, and only there")
        if self.box and self.action != "change":
            raise ValueError("box: only with action change")
        return self


class Named(Input):
    id: RunId


class Rerun(Named):
    from_round: int = Field(ge=1, le=MAX_ROUNDS)
    change: Review | None = None  # Asked of a kept picture, as a reviewer would have
    draw: bool = True  # If false, the kept pictures are only judged.


class Request(Input):
    """The one list of a request's fields. Flags, table columns and the API's docs are made from it."""

    prompt: Annotated[str, AfterValidator(_not_blank)] = Field(
        min_length=1, max_length=4000, description="What the picture should show."
    )
    model: ModelName | ModelNames | None = Field(
        default=None, description="The name of the model that draws; or one for each round."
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
    size: str | None = Field(
        default=None,
        examples=["1024x1024"],
        description="Any size, such as 1200x630, or a ratio, such as 16:9.",
    )
    must: list[Phrase] = Field(default=[], max_length=20, description="Something that it must show.")
    avoid: list[Phrase] = Field(default=[], max_length=20, description="Something that it must not show.")
    checks: list[Phrase] = Field(default=[], max_length=20, description="Your own question; yes passes.")
    style: str = Field(default="", max_length=500, description="Its look, such as flat vector.")
    negative_prompt: str = Field(
        default="", max_length=500, description="Steers the negative prompt; not checked."
    )
    image: PictureUri | None = Field(default=None, description="The picture to change.")
    mask: PictureUri | None = Field(
        default=None, description="Where to change it: white on black, or the picture with that part erased."
    )
    mask_part: MaskPart | None = Field(
        default=None, description="What marks it, if the mask has two readings."
    )
    references: list[PictureUri] = Field(
        default=[], max_length=4, description="A product or character that must be the same in the picture."
    )
    style_references: list[PictureUri] = Field(
        default=[], max_length=4, description="A picture whose look is wanted, not its content."
    )
    background: Literal["transparent"] | None = Field(default=None, description="For a cut-out or a sticker.")
    mend: bool = Field(
        default=True, description="Edit a picture that is nearly right, where that can be done."
    )
    metadata: dict[str, str] = Field(default={}, description="Your own strings, returned as given.")
    user: Phrase | None = Field(default=None, description="Your own name for the customer that it is for.")
    max_images: int | None = Field(default=None, ge=1, le=10**9, description="Budget of pictures.")
    max_tokens: int | None = Field(default=None, ge=1, le=10**9, description="Budget of chat tokens.")
    max_cost: float | None = Field(default=None, gt=0, le=10**9, description="Budget of money.")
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

    @field_validator("model", mode="wrap")
    @classmethod
    def _only_names(cls, raw: Any, check: ValidatorFunctionWrapHandler) -> Any:
        if isinstance(raw, str):  # A list as a person types it, in a flag, a cell or a form
            names = re.findall(r"[^\s,|]+", raw)
            raw = names[0] if len(names) == 1 else names
        try:
            return check(raw)
        except ValidationError:
            raise ValueError(
                f"must be a name from the settings, such as cheap, or a list of up to {MAX_ROUNDS} of them"
            ) from None

    @field_validator("size")
    @classmethod
    def _drawable_size(cls, size: str) -> str:
        if sides := re.fullmatch(r"([0-9]{2,4}) ?[xX×] ?([0-9]{2,4})", size):
            if all(MIN_SIDE <= int(side) <= MAX_SIDE for side in sides.groups()):
                return f"{int(sides[1])}x{int(sides[2])}"
        elif terms := re.fullmatch(r"([0-9]{1,4}(?:\.[0-9]{1,3})?) ?: ?([0-9]{1,4}(?:\.[0-9]{1,3})?)", size):
            smaller, larger = sorted(map(float, terms.groups()))
            if 0 < larger <= smaller * MAX_RATIO:
                return f"{terms[1]}:{terms[2]}"
        raise ValueError(
            f"must be like 1200x630, with sides from {MIN_SIDE} to {MAX_SIDE}, or 16:9, up to {MAX_RATIO}:1"
        )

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
        if self.mask and not self.image:
            raise ValueError("mask: needs the image that it belongs to")
        if self.strategy == "classic" and (self.checks or self.all_references):
            raise ValueError("strategy: classic gives one score; `checks` and `references` need checklist")
        if self.rerun and self.rerun.from_round > self.max_rounds:
            raise ValueError("max_rounds: must be at least the round that the rerun starts from")
        return self

    def threshold_for(self, round_number: int) -> float | None:
        if isinstance(self.threshold, list):
            return self.threshold[min(round_number, len(self.threshold)) - 1]
        return self.threshold

    def models_from(self, round_number: int) -> list[str]:
        """This round's model, then those of the later ones. The last repeats."""
        names = self.model if isinstance(self.model, list) else [self.model or "generator"]
        return names[min(round_number, len(names)) - 1 :]

    @property
    def only_edits(self) -> bool:
        """Whether each picture is made from the user's own."""
        return bool(self.image or self.all_references)

    @property
    def sides(self) -> tuple[int, int]:
        return sides_of(self.size or "1024x1024")

    @property
    def all_references(self) -> list[str]:
        return [*self.references, *self.style_references]

    @property
    def pictures(self) -> list[str]:
        return [uri for uri in (self.image, self.mask, *self.all_references) if uri]

    @property
    def brief(self) -> "Brief":
        return Brief(
            prompt=self.prompt,
            must=self.must,
            avoid=self.avoid,
            style=self.style,
            checks=self.checks,
            has_image=bool(self.image),
            has_references=bool(self.references),
            has_style_references=bool(self.style_references),
            transparent=self.background == "transparent",
        )


class Brief(Model):
    """The user's own words, which are all that a picture is judged against."""

    prompt: str
    must: list[str] = []
    avoid: list[str] = []
    style: str = ""
    checks: list[str] = []
    changes: list[str] = []  # A reviewer's, oldest first. Each replaces what it contradicts.
    newer: list[str] = []  # What a rerun added after the changes, which therefore don't replace it
    has_image: bool = False  # Then `prompt` may be an instruction, such as "make the mug blue".
    has_references: bool = False
    has_style_references: bool = False
    transparent: bool = False  # By the request's `background`

    @property
    def wants_transparency(self) -> bool:
        """By the field, or in words. The last change that speaks of the background decides."""
        later = [change for change in self.changes if re.search("background|backdrop", change, re.I)]
        words = later[-1:] or [self.prompt, *self.must, self.style, *self.checks, *self.changes]
        return self.transparent or any(map(asks_for_transparency, words))

    @property
    def still_avoided(self) -> list[str]:
        """Without what a reviewer has since named: their words now say whether it is wanted."""
        said = " ".join(self.changes)
        named = {each for each in self.avoid if re.search(rf"(?<!\w){re.escape(each)}(?!\w)", said, re.I)}
        return [each for each in self.avoid if each in self.newer or each not in named]

    @property
    def items(self) -> list[str]:
        """What a change can replace."""
        return [each for each in (*self.must, *self.avoid, self.style, *self.checks) if each]


class Prompt(Model):
    """What the generator is told."""

    prompt: str
    negative_prompt: str = ""
