"""Set-ups in the store: what a queue's workers can do, and how often its pictures pass. Blocks."""

from contextlib import suppress

from pydantic import ValidationError

from imageloop.domain.run import Run
from imageloop.domain.setup import Setup
from imageloop.domain.widths import Recent
from imageloop.storage.blobs import Store
from imageloop.storage.runs import digest


def publish(store: Store, queue: str, setup: Setup) -> None:
    store.put(f"setups/{digest(queue)}", setup.model_dump_json().encode())


def published(store: Store, queue: str) -> Setup | None:
    with suppress(ValidationError):
        return Setup.model_validate_json(store.get(f"setups/{digest(queue)}") or "")
    return None


def recent(store: Store, setup: Setup) -> Recent:
    return _read(store.get(f"recent/{setup.fingerprint}"))


def remember(store: Store, run: Run) -> None:
    if run.setup.fingerprint and Recent().after(run).passed:
        store.update(
            f"recent/{run.setup.fingerprint}",
            lambda stored: _read(stored).after(run).model_dump_json().encode(),
        )


def _read(stored: bytes | None) -> Recent:
    with suppress(ValidationError):
        return Recent.model_validate_json(stored or "{}")
    return Recent()
