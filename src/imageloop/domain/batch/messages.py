"""What the batch's workflow and its turns tell each other. Histories hold these shapes."""

from datetime import datetime
from typing import Any

from imageloop.domain.batch.pacing import Health
from imageloop.domain.model import Model


class Opening(Model):
    argument: dict[str, Any] | None  # The workflow's own


class Turn(Model):
    """All that the workflow knows, and carries over when it continues as new. The record has the rest."""

    batch: str
    since: datetime  # Runs from before this tell how the services were then, not how they are.
    health: Health = Health()
    children: list[str] = []  # Runs at work that will say when they have news
    heard: list[str] = []  # Runs that have said so
    taken: list[str] = []  # Runs that could not start, as Temporal has their ids already
    cancelled: bool = False
    sweep: bool = True  # Look for reviews that have ended with no word, as they do for an earlier execution.


class RunToStart(Model):
    run: str
    request: dict[str, Any]


class Next(Model):
    """What the workflow does after a turn."""

    name: str
    details: str
    health: Health
    starts: list[RunToStart] = []
    again: bool = False  # There is more to do at once.
    unfollowed: bool = False  # Runs are at work that may end without a word.
    result: dict[str, Any] | None = None  # Nothing is left to do.
