"""The interfaces that providers implement. A method makes one try, and never retries."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from PIL.Image import Image as Picture

from imageloop.config.roles import Role
from imageloop.domain.result import Box
from imageloop.domain.setup import Editing, PromptStyle
from imageloop.pictures import Reduced
from imageloop.providers.sizes import ANY, Sizes


class Provider(ABC):
    neighbours: Sequence[Role] = ()  # The other roles of this process

    def __init__(self, role: Role) -> None:
        """Cheap: no I/O and no heavy import."""
        self.role = role

    async def load(self) -> None:  # noqa: B027
        """Slow set-up, such as a model's download. Awaited before every call, outside its timeout."""

    async def close(self) -> None:  # noqa: B027
        """Release connections."""

    @abstractmethod
    async def diagnose(self) -> str:
        """For `doctor`: a few words on what was found, or a `ProviderError`. Pays for no generation."""


class Notes(Protocol):
    """A job's scratch space in the store, where the next worker finds it after a crash. Calls block."""

    def read(self, name: str) -> bytes | None: ...
    def write(self, name: str, data: bytes) -> None: ...
    def delete(self, name: str) -> None: ...


@dataclass(frozen=True)
class Order:
    job_id: str  # A UUID, the same on every worker and every try of one picture.
    prompt: str
    negative_prompt: str
    seed: int
    width: int
    height: int
    notes: Notes
    sized: bool = True  # False if the user named no size, so that a back end's own may stand
    transparent: bool = False  # The background is to have no colour, but alpha.
    image: bytes | None = None  # The picture to change: a PNG, `width` by `height`
    mask: bytes | None = None  # A grey PNG of that size. White is repainted.
    instruction: str = ""  # What to change, for a back end that follows one. Others repaint by `prompt`.
    references: list[bytes] = field(default_factory=list)  # PNGs
    replaceable: bool = False  # Another model can draw it instead.

    @property
    def pictures(self) -> list[bytes]:
        """The picture to change, if any, and then the references."""
        return [self.image, *self.references] if self.image else self.references


class Generator(Provider):
    """Its properties say what it can do. They make no call."""

    async def learn(self) -> None:
        """Ask the service what the model takes, where it says. It pays nothing, and doesn't fail."""

    @property
    def ignores(self) -> frozenset[str]:
        """Which of "seed" and "negative_prompt" this back end can't take."""
        return frozenset()

    @property
    def sizes(self) -> Sizes:
        return ANY

    @property
    def editing(self) -> Editing:
        return self.role.editing or self.assumed_editing

    @property
    def assumed_editing(self) -> Editing:
        return Editing()

    @property
    def transparency(self) -> bool:
        """Whether it honours an order's `transparent`."""
        return self.assumed_transparency if self.role.transparency is None else self.role.transparency

    @property
    def assumed_transparency(self) -> bool:
        return False

    @property
    def prompt_style(self) -> PromptStyle:
        return self.role.prompt_style or "clip"

    @property
    def prompt_length(self) -> int:
        """The most characters that the model reads, where the style is `sentences`."""
        return 4000

    @property
    def warnings(self) -> list[str]:
        """What a user should know of each picture that it draws."""
        return []

    @abstractmethod
    async def draw(self, order: Order) -> bytes:
        """The picture's bytes as they came. Cancelling this leaves a remote job for the next try to find."""

    async def has_job(self, order: Order) -> bool:
        """Whether the order's notes name a job that `draw` will go on with, at no further charge."""
        return False

    def keeps_job(self, order: Order) -> bool:
        """Whether a job that is out is waited for through an outage, and not given up for another."""
        return bool(self.role.prices or self.role.key)

    async def abandon(self, order: Order) -> None:
        """Nobody wants this picture any more: stop its job, and no other."""


@dataclass(frozen=True)
class Ask:
    name: str  # Names the schema: prompt, checks, score or answers.
    text: str
    schema: dict[str, Any]
    max_tokens: int
    pictures: Sequence[Reduced] = ()
    temperature: float = 0
    seed: int | None = None
    logprobs: bool = False


@dataclass(frozen=True)
class Token:
    text: str
    logprob: float
    rivals: dict[str, float] = field(default_factory=dict)  # The log-probabilities of other likely tokens.


@dataclass(frozen=True)
class Reply:
    text: str
    refusal: str = ""
    cut_off: bool = False
    tokens: list[Token] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0


class Chat(Provider):
    @property
    def thinking_tokens(self) -> int:
        """What a reply may use on top of its `max_tokens`."""
        return 0

    @abstractmethod
    async def complete(self, ask: Ask) -> Reply: ...


@dataclass(frozen=True)
class Odds:
    yes: list[float]
    input_tokens: int


class ExactChat(Chat):
    """A model whose own logits can be read."""

    @property
    @abstractmethod
    def threshold(self) -> float:
        """The probability at which a check passes by default."""

    @abstractmethod
    async def odds(self, picture: Picture, questions: list[str]) -> Odds:
        """The probability of "yes" for each question."""


class Locator(Provider):
    """An object detector."""

    @abstractmethod
    async def locate(self, picture: Picture, labels: list[str]) -> dict[str, list[Box]]:
        """The boxes for each label that it has a word for, the surest first. Other labels are left out."""


@dataclass
class Progress:
    """What a call is doing right now. Providers write it; heartbeats carry it to the run's status."""

    note: str = ""
    fraction: float | None = None
    _clock: tuple[asyncio.Timeout, float] | None = None

    def step(self, done: int, total: int) -> None:
        """Denoising progress. Any thread may call it."""
        self.note, self.fraction = f"step {done} of {total}", done / total

    def queued(self, note: str) -> None:
        """The job waits in the service's own queue, so its timeout starts afresh."""
        self.note = note
        if self._clock and not self._clock[0].expired():
            timeout, seconds = self._clock
            timeout.reschedule(asyncio.get_running_loop().time() + seconds)

    def timeout(self, seconds: float) -> asyncio.Timeout:
        self._clock = asyncio.timeout(seconds), seconds
        return self._clock[0]


current: ContextVar[Progress | None] = ContextVar("progress", default=None)


def progress() -> Progress:
    """This task's progress. Outside a run nobody reads it."""
    if (found := current.get()) is None:
        current.set(found := Progress())
    return found
