"""Expected failures. Each message is fit to show a user as it is."""

from typing import Self

from imageloop.domain.text import one_line


class ImageLoopError(Exception):
    """The root of every expected failure."""


class BadInput(ImageLoopError):
    """A request, file or argument is wrong; the message names the field."""


class BadSettings(ImageLoopError):
    """A setting is wrong or missing; the message names the variable."""


class NotFound(ImageLoopError):
    """There is no such run or picture."""

    @classmethod
    def run(cls, run_id: str) -> Self:
        return cls(f"there is no run {one_line(run_id, 100)}")


class Conflict(ImageLoopError):
    """The run exists with another request, or is in the wrong state for what was asked."""

    @classmethod
    def other_request(cls, run_id: str) -> Self:
        return cls(f"id: run {one_line(run_id, 100)} was started with another request; choose a new id")

    @classmethod
    def other_providers(cls, run_id: str) -> Self:
        name = one_line(run_id, 100)
        return cls(f"run {name} began with other providers; resume it with those settings, or cancel it")


class Unavailable(ImageLoopError):
    """Temporal, the store or a worker can't be reached right now."""


class OverBudget(ImageLoopError):
    """A call was not made, as the run may spend no more."""


class RunFailed(ImageLoopError):
    """The run ended without a result."""
