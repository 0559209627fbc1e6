"""Runs and pictures in the store: where each thing is kept, and under what key. Calls block."""

import hashlib
import secrets
from itertools import islice

from pydantic import ValidationError

from imageloop.domain.events import FORMAT
from imageloop.domain.messages import Manifest
from imageloop.domain.request import PICTURE_URI as PICTURE_URI
from imageloop.domain.result import Summary
from imageloop.errors import ImageLoopError, NotFound
from imageloop.storage import Store


def digest(text: str) -> str:
    """Any text, such as a workflow id, as a safe key."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def cluster_name(address: str, namespace: str) -> str:
    return f"{address.replace('localhost', '127.0.0.1')}/{namespace}".removesuffix("/default")


def manifest_key(run_id: str, *, failed: bool = False) -> str:
    """A failed run may be started again, so it doesn't take the finished run's key."""
    name = digest(run_id)
    return f"runs/{name[:2]}/{name}{'.failed' if failed else ''}.json"


def work_folder(run_id: str) -> str:
    return f"work/{digest(run_id)}"


def index_key(manifest: Manifest) -> str:
    """Sorts newest first, in folders small enough that a page of the list reads the same at any size."""
    age = f"{10**13 - int(manifest.events[-1].at.timestamp() * 1000):013d}"
    return f"index/{age[:5]}/{age[5:8]}/{age[8:10]}/{age[10:]}-{digest(manifest.result.id)}.json"


class Archive:
    def __init__(self, store: Store) -> None:
        self.store = store

    def identity(self) -> str:
        """A random name that every user of this store reads alike."""
        while not (name := self.store.get("store-id")):
            self.store.put("store-id", secrets.token_hex(8).encode(), replace=False)
        return name.decode()

    def note_cluster(self, cluster: str) -> None:
        self.store.put(f"clusters/{digest(cluster)}", cluster.encode())

    def serves(self, cluster: str) -> bool:
        """Whether that cluster's workers keep their runs here."""
        return self.store.get(f"clusters/{digest(cluster)}") is not None

    def picture(self, uri: str) -> bytes:
        match = PICTURE_URI.fullmatch(uri)
        if not match or (data := self.store.get(uri)) is None:
            raise NotFound(f"the picture is not in the store {self.store.location}")
        if hashlib.sha256(data).hexdigest() != match[1]:
            raise NotFound(f"the picture {uri} in the store {self.store.location} is damaged")
        return data

    def manifest(self, run_id: str, *, failed: bool = False) -> Manifest | None:
        return self.read(manifest_key(run_id, failed=failed))

    def read(self, key: str) -> Manifest | None:
        if (data := self.store.get(key)) is None:
            return None
        try:
            manifest = Manifest.model_validate_json(data)
        except ValidationError:
            manifest = None
        if not manifest or manifest.version > FORMAT:
            raise ImageLoopError(f"{key} in {self.store.location} is damaged, or needs a newer imageloop")
        return manifest

    def save(self, manifest: Manifest) -> Manifest:
        """Store an ended run, and return the manifest that stands: a finished one is never overwritten."""
        run_id, failed = manifest.result.id, manifest.result.state == "failed"
        earlier_failure = self.manifest(run_id, failed=True)
        if not self.store.put(
            manifest_key(run_id, failed=failed), manifest.model_dump_json().encode(), replace=failed
        ):
            manifest = self.manifest(run_id) or manifest
        if earlier_failure:
            self.store.delete(index_key(earlier_failure))
            if not failed:
                self.store.delete(manifest_key(run_id, failed=True))
        self.store.put(index_key(manifest), Summary.of(manifest.result).model_dump_json().encode())
        return manifest

    def page(self, limit: int, after: str = "") -> tuple[list[Summary], str | None]:
        """Ended runs, newest first, and the key to go on from if there are more."""
        keys = list(islice(self.store.keys("index", after), limit + 1))
        entries = filter(None, map(self.store.get, keys[:limit]))
        more = (keys[limit - 1] if limit else after) if len(keys) > limit else None
        return [Summary.model_validate_json(entry) for entry in entries], more
