"""How a run and `prune` agree, with no lock, on a picture that one wants and the other is deleting.

Whoever starts to use a stored picture writes a hold, and then looks for the picture. `prune` sets the picture
aside, and then looks for holds. Whichever is second sees the other, and puts the picture back.
"""

import secrets
import time
from collections.abc import Container

from pydantic import Field, ValidationError

from imageloop.domain.model import Model
from imageloop.storage.store import Store

GOING = ".going"  # After the key of a picture that is set aside


class Hold(Model):
    pictures: list[str] = []
    by: str | None = None  # A run that has been sent, and may wait long for a worker
    source: str | None = None  # The run that it reruns
    at: float = Field(default_factory=time.time)


def hold(store: Store, wanted: Hold) -> list[str]:
    """It returns the pictures that are gone already."""
    store.put(f"holds/{secrets.token_hex(12)}", wanted.model_dump_json().encode())
    return [uri for uri in wanted.pictures if not _is_in_place(store, uri)]


def _is_in_place(store: Store, uri: str) -> bool:
    if store.modified(uri) is None:
        store.move(uri + GOING, uri)
    # If `prune` has set it aside just now, it will see the hold.
    return any(store.modified(key) is not None for key in (uri, uri + GOING, uri))


def read_holds(store: Store, but: Container[str] = ()) -> dict[str, Hold]:
    found = {}
    for key in store.keys("holds"):
        if key not in but:
            try:
                found[key] = Hold.model_validate_json(store.get(key) or "")
            except ValidationError:
                found[key] = Hold()
    return found
