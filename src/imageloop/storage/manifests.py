"""An ended run's manifest: its key, and reading it. Calls block."""

from pydantic import ValidationError

from imageloop.domain.events import FORMAT
from imageloop.domain.messages import Manifest
from imageloop.domain.text import digest, one_line
from imageloop.errors import ImageLoopError
from imageloop.storage.store import Store


class Damaged(ImageLoopError):
    """A stored file can't be read, and can't be derived from others."""


def manifest_key(run_id: str, *, failed: bool = False) -> str:
    """A failed run may be started again, so it doesn't take the finished run's key."""
    name = digest(run_id)
    return f"runs/{name[:2]}/{name}{'.failed' if failed else ''}.json"


def read_manifest(store: Store, key: str, run_id: str = "") -> Manifest | None:
    return None if (data := store.get(key)) is None else parse_manifest(store, key, data, run_id)


def parse_manifest(store: Store, key: str, data: bytes, run_id: str = "") -> Manifest:
    try:
        manifest = Manifest.model_validate_json(data)
    except ValidationError:
        manifest = None
    if not (manifest and manifest.events) or manifest.version > FORMAT:
        raise Damaged(damage_note(store, key, run_id))
    return manifest


def damage_note(store: Store, key: str, run_id: str = "") -> str:
    whose = f"run {one_line(run_id, 100)}" if run_id else "a run"
    return (
        f"the manifest of {whose}, {store.location}/{key}, is damaged or needs a newer imageloop; "
        "restore that file, or delete it to give the run up"
    )
