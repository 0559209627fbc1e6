"""What the workflow tells its activities. Histories hold these shapes: add fields with defaults only."""

from typing import ClassVar

from imageloop.domain.events import FORMAT, Event, RoleName
from imageloop.domain.model import Model
from imageloop.domain.request import Brief, Prompt, Request
from imageloop.domain.result import Image, Status, Usage

# Types of the activities' errors that the workflow acts on
ROLE_NOT_TAKEN, OUTAGE, RATE_LIMIT = "RoleNotTaken", "Outage", "RateLimit"


class Undecodable(Model):
    """Stands for an argument that the worker's data converter can't read."""

    encoding: str


class Tries(Model):
    """A role's TIMEOUT and ATTEMPTS."""

    timeout: float = 3600
    attempts: int = 4


class Budget(Model):
    max_images: int | None = None

    def exceeded_by(self, spent: Usage, call: Usage) -> str | None:
        return "max_images" if call.images and self.max_images and spent.images >= self.max_images else None


class Plan(Model):
    """What the workflow needs of the worker's settings, recorded once so that a replay sees the same."""

    events: list[Event] = []  # The rounds that a rerun keeps, then this run's start.
    finished: Status | None = None  # This id has been run before, and Temporal has forgotten it.
    seed: int = 0
    candidates: int = 1
    queues: dict[str, str] = {}
    tries: dict[str, Tries] = {}
    store_id: str = ""
    public_url: str | None = None
    search_attributes: bool = False


class Step(Model):
    name: ClassVar[str]
    role: ClassVar[RoleName]

    round: int = 0
    slot: int = 0
    redraw: int = 0
    store_id: str = ""
    budget: Budget = Budget()

    @property
    def id(self) -> str:
        return f"{self.name}-{self.round}-{self.slot}-{self.redraw}"


class Attempt(Model):
    """An earlier prompt, and what was wrong with its pictures."""

    prompt: Prompt
    wrong: str


class Refine(Step):
    name = "refine"
    role = "refiner"

    brief: Brief
    style: str = ""
    negative_prompt: str = ""
    earlier: list[Attempt] = []
    changes: list[str] = []  # What a reviewer asked for, oldest first.
    reason: str = ""
    seed: int = 0


class ListChecks(Step):
    name = "checks"
    role = "refiner"

    brief: Brief
    ask_model: bool = True


class Draw(Step):
    name = "generate"
    role = "generator"

    prompt: Prompt
    seed: int
    width: int
    height: int
    asked_for: list[str] = []  # Which of seed, size and negative_prompt the user set.


class Judge(Step):
    name = "critique"
    role = "critic"

    image: Image
    brief: Brief | None = None  # For `classic`'s one score
    questions: list[str] = []  # For `checklist`


class Closing(Model):
    events: list[Event]
    batch: str | None = None


class Manifest(Model):
    """A run as the store keeps it."""

    version: int = FORMAT
    execution: str  # Temporal's own id for this try at the run
    request: Request
    result: Status
    events: list[Event]
    batch: str | None = None


class Delivery(Model):
    url: str
    result: Status


class Chunk(Model):
    uri: str
    offset: int
