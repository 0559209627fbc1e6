"""What several providers share."""

import asyncio
import re
from base64 import b64decode
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from imageloop.config.roles import Role
from imageloop.domain.text import one_line
from imageloop.errors import Unavailable
from imageloop.providers.base import Notes, Order
from imageloop.providers.errors import Flaky, Rejected
from imageloop.providers.http import Http

DEFAULT_STEPS = 30


def given(**fields: Any) -> dict[str, Any]:
    """The fields that are set. The back end's own defaults stand for the rest."""
    return {name: value for name, value in fields.items() if value not in (None, "")}


def from_base64(text: str) -> bytes:
    return b64decode(text.rpartition(",")[2])  # Some servers send a data URL.


def quoted(role: Role, said: object, limit: int = 200) -> str:
    """A service's own words, fit for a message."""
    return one_line(role.redact(str(said)), limit)


def not_on_offer(role: Role, setting: str, wanted: str, offers: Iterable[str]) -> Rejected:
    problem = f"{role.label} has no '{quoted(role, wanted, 80)}'" if wanted else "required"
    listed = quoted(role, ", ".join(offers), 600) or "none"
    return Rejected(f"{role.variable(setting)}: {problem}; on offer: {listed}")


@contextmanager
def reading(role: Role, what: str) -> Iterator[None]:
    """Around code that picks a reply apart: JSON of another shape is a broken reply, not a crash."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        raise Flaky(f"{role.label} sent no {what}; check {role.variable('URL')}") from None


@contextmanager
def meanwhile(work: Coroutine[Any, Any, None]) -> Iterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()


class OptionalNotes:
    """Notes only save work after a crash, so a store that is down spoils no drawing."""

    def __init__(self, notes: Notes) -> None:
        self.notes = notes

    def read(self, name: str) -> bytes | None:
        with suppress(Unavailable, OSError):
            return self.notes.read(name)
        return None

    def write(self, name: str, data: bytes) -> None:
        with suppress(Unavailable, OSError):
            self.notes.write(name, data)

    def delete(self, name: str) -> None:
        with suppress(Unavailable, OSError):
            self.notes.delete(name)


def strength(role: Role, order: Order) -> float:
    """How much of the picture gives way to noise: in a mask, enough to change a colour; else half."""
    share = role.extra.get("strength", 0.9 if order.mask else 0.5)
    if not (isinstance(share, int | float) and 0 < share <= 1):
        raise Rejected(f"{role.variable('EXTRA')}: strength must be a number above 0, and at most 1")
    return share


async def list_models(http: Http) -> dict[str, dict[str, Any]]:
    """Each model's entry, by its name. Empty if the server has no list of the names that it takes.

    Azure is called by a deployment's name and lists only base models, so asking it just tries the key.
    """
    url = urlsplit(http.role.url)
    azure = (url.hostname or "").endswith(".azure.com") or "api-version=" in url.query
    path = re.sub(r"(?<=/openai)/deployments/[^/]+/?$", "", url.path).rstrip("/")
    try:
        reply = await http.json("GET", url._replace(path=f"{path}/models").geturl(), timeout=15)
    except Rejected as error:
        if error.status in (405, 501):
            return {}
        raise
    with reading(http.role, "list of models"):
        models = reply if isinstance(reply, list) else reply["data"] or []  # Together sends a bare list.
        if azure or any("lifecycle_status" in model for model in models):  # The latter, behind a proxy
            return {}
        return {str(model["id"]).removeprefix("models/"): model for model in models}  # Gemini's prefix
