"""What the workflow tells its activities. Histories hold these shapes: add fields with defaults only."""

from math import inf
from typing import Any, ClassVar, Literal

from imageloop.domain.checks import Question
from imageloop.domain.events import FORMAT, Ended, Event
from imageloop.domain.model import Model
from imageloop.domain.request import Brief, MaskPart, Prompt, Region, Request
from imageloop.domain.result import Image, Status, Usage
from imageloop.domain.setup import PromptStyle, RoleName, blamed_for_edits
from imageloop.domain.widths import Recent

# Types of the activities' errors that the workflow acts on
ROLE_NOT_TAKEN, NOT_WANTED, OUTAGE, RATE_LIMIT = "RoleNotTaken", "NotWanted", "Outage", "RateLimit"


class Undecodable(Model):
    """Stands for an argument that the worker's data converter can't read."""

    encoding: str


class Tries(Model):
    """A role's TIMEOUT and ATTEMPTS."""

    timeout: float = 3600
    attempts: int = 4


class Budget(Model):
    max_images: int | None = None
    max_cost: float | None = None
    max_tokens: int | None = None
    seconds: float | None = None  # What is left for this step, where the run's own clock is off

    def bounds(self, call: Usage) -> bool:
        """Whether what this chat call turns out to use could pass it."""
        return bool(call.calls and (self.max_tokens or (self.max_cost and call.cost is not None)))

    def exceeded_by(self, spent: Usage, call: Usage) -> str | None:
        total = spent + call
        if call.images and self.max_images and total.images > self.max_images:
            return "max_images"
        # A call's own tokens are known only after it.
        if (call.images or call.calls) and spent.tokens >= (self.max_tokens or inf):
            return "max_tokens"
        return "max_cost" if call.cost and self.max_cost and (total.cost or 0) > self.max_cost else None


class Plan(Model):
    """What the workflow needs of the worker's settings, recorded once so that a replay sees the same."""

    events: list[Event] = []  # The rounds that a rerun keeps, then this run's start.
    finished: Status | None = None  # This id has been run before, and Temporal has forgotten it.
    seed: int = 0
    candidates: int = 1  # A round's width in format 1
    recent: Recent = Recent()
    queues: dict[str, str] = {}
    tries: dict[str, Tries] = {}
    store_id: str = ""
    work: str = ""  # The execution under whose name its account, replies and jobs are kept. Since format 3
    public_url: str | None = None
    search_attributes: bool = False


class Step(Model):
    name: ClassVar[str]

    round: int = 0
    slot: int = 0
    redraw: int = 0
    reviews: int = 0  # So far. A round that drew nothing may be played again, for another change.
    store_id: str = ""
    work: str = ""  # The plan's
    model: str = ""  # An id that is started again uses nothing stored under another model's name.
    budget: Budget = Budget()

    @property
    def role(self) -> RoleName:
        return "refiner"

    @property
    def blame(self) -> dict[str, Any]:
        """Whose problem it is, if this step has one."""
        return {"role": self.role}

    @property
    def id(self) -> str:
        name = f"{self.name}-{self.round}-{self.slot}-{self.redraw}"
        return f"{name}-{self.reviews}" if self.reviews else name


class Attempt(Model):
    """An earlier prompt, and what was wrong with its pictures."""

    prompt: Prompt
    wrong: str


class Refine(Step):
    name = "refine"

    brief: Brief
    style: str = ""
    negative_prompt: str = ""
    earlier: list[Attempt] = []
    changes: list[str] = []  # What a reviewer asked for, oldest first.
    reason: str = ""
    seed: int = 0
    prompt_style: PromptStyle = "clip"
    prompt_length: int = 4000  # In characters, for `sentences`


class ListChecks(Step):
    name = "checks"

    brief: Brief
    ask_model: bool = True


class Edit(Model):
    """The pictures that a candidate is made from, by uri."""

    image: str | None = None
    mask: str | None = None
    regions: list[Region] = []  # In place of a mask
    references: list[str] = []
    instruction: str = ""
    mending: bool = False
    extend: bool = False  # All of `image` stays, and the margins of the new shape are filled in.


class Draw(Step):
    name = "generate"

    prompt: Prompt
    seed: int
    width: int
    height: int
    size: str | None = None  # What to deliver, if the user said
    transparent: bool = False
    mask_part: MaskPart | None = None  # How to read the edit's mask
    mask_for: str | None = None  # The picture that it was made for, which a later edit no longer starts from
    asked_for: list[str] = []  # Which of seed and negative_prompt the user set
    avoid: list[str] = []
    edit: Edit | None = None
    by: RoleName = "generator"
    replaceable: bool = False  # Another role can draw instead, so an outage is not waited out.
    ahead: bool = False  # Of the last picture's verdict, so it gives way to other runs

    @property
    def role(self) -> RoleName:
        return self.by

    @property
    def blame(self) -> dict[str, Any]:
        if self.edit:
            return {"role": blamed_for_edits(self.by), "mending": self.edit.mending}
        return super().blame


class Judge(Step):
    name = "critique"

    image: Image
    brief: Brief | None = None  # For `classic`'s one score
    questions: list[str] = []  # For `checklist`, in format 1
    checks: list[Question] = []
    references: list[str] = []
    style_references: list[str] = []
    words: str = ""  # The user's, which may ask for a thing to differ from its reference
    source: str | None = None  # The picture that this one is an edit of
    purpose: str = ""  # What that edit was to change

    @property
    def role(self) -> RoleName:
        return "critic"

    @property
    def typed(self) -> list[Question]:
        return self.checks or [Question(question=question) for question in self.questions]


class Closing(Model):
    events: list[Event]
    batch: str | None = None
    work: str = ""  # The plan's


class Manifest(Model):
    """A run as the store keeps it."""

    version: int = FORMAT
    execution: str  # Temporal's own id for this try at the run
    request: Request
    result: Status
    events: list[Event]
    batch: str | None = None
    own_ending: Ended | None = None  # How it had ended, before a person picked one of its pictures


class WebhookCall(Model):
    url: str
    result: Status


class Chunk(Model):
    uri: str
    offset: int


class RecordCall(Model):
    """One call on a file of a batch's record, for a client that can't reach the store."""

    action: Literal["get", "swap", "delete"]
    key: str
    data: str = ""
    expected: str | None = None  # `swap` writes only if the file still holds this.
