"""Set-ups in the store: what a queue's workers can do, and how often its pictures pass. Blocks."""

from collections.abc import Container, Iterable
from contextlib import suppress

from pydantic import ValidationError

from imageloop.domain.request import Request
from imageloop.domain.run import Run
from imageloop.domain.setup import KNOWN_BY, RoleName, Setup
from imageloop.domain.text import digest
from imageloop.domain.widths import Recent
from imageloop.storage.store import Store


def publish(store: Store, queue: str, setup: Setup) -> None:
    if _stored(store, queue) != setup:
        store.put(f"setups/{digest(queue)}", setup.model_dump_json().encode())


def published(store: Store, queue: str) -> Setup | None:
    setup = _stored(store, queue)
    return setup and with_named(store, queue, completed(store, queue, setup, KNOWN_BY))


def completed(store: Store, queue: str, setup: Setup, roles: Iterable[RoleName]) -> Setup:
    """Only a role's own workers need its settings, so they have the last word on it."""
    for role in roles:
        if theirs := _stored(store, f"{queue}.{role}"):
            setup = setup.with_role(role, theirs)
    return setup


def publish_name(store: Store, queue: str, name: RoleName, setup: Setup) -> None:
    """Each worker may have other named models, so each name has a file of its own."""
    publish(store, f"{queue}.{name}", setup)
    store.put(f"{_names(queue)}/{name}", b"")


def names_before(store: Store, queue: str, time: float) -> list[RoleName]:
    keys = store.keys(_names(queue))
    return [key.rpartition("/")[2] for key in keys if (store.modified(key) or time) < time]


def withdraw_name(store: Store, queue: str, name: RoleName) -> None:
    store.delete(f"{_names(queue)}/{name}")


def with_named(store: Store, queue: str, setup: Setup, skip: Container[RoleName] = ()) -> Setup:
    names = [key.rpartition("/")[2] for key in store.keys(_names(queue))]
    return completed(store, queue, setup, [name for name in names if name not in skip])


def _names(queue: str) -> str:
    return f"setups/{digest(queue)}-models"


def _stored(store: Store, queue: str) -> Setup | None:
    with suppress(ValidationError):
        return Setup.model_validate_json(store.get(f"setups/{digest(queue)}") or "")
    return None


def recent(store: Store, setup: Setup, request: Request) -> Recent:
    return _read(store.get(_recent_key(setup, request)))


def _recent_key(setup: Setup, request: Request) -> str:
    if (first := request.models_from(1)[0]) == "generator":
        return f"recent/{setup.fingerprint}"
    return f"recent/{setup.fingerprint}-{digest(f'{first} {setup.models.get(first)}')}"


def remember(store: Store, run: Run) -> None:
    if run.setup.fingerprint and Recent().after(run).passed:
        store.update(
            _recent_key(run.setup, run.request),
            lambda stored: _read(stored).after(run).model_dump_json().encode(),
        )


def _read(stored: bytes | None) -> Recent:
    with suppress(ValidationError):
        return Recent.model_validate_json(stored or "{}")
    return Recent()
