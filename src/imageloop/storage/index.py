"""What a search needs of each stored run. Calls block.

`search/ab` is derived from the manifests in `runs/ab/`, and is made again if it is missing or damaged.
A run that ends rewrites one small part, and a search reads 256 files however many runs there are.
"""

import gzip
import json
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from imageloop.domain.listing import Entry
from imageloop.domain.messages import Manifest
from imageloop.errors import Unavailable
from imageloop.storage.manifests import Damaged, manifest_key, read_manifest
from imageloop.storage.store import Store

PARTS = 256
VERSION = 2  # Of a part's layout. A part with another is made again.


@dataclass
class IndexPart:
    entries: dict[str, Entry] = field(default_factory=dict)  # By run id
    damaged: list[str] = field(default_factory=list)  # Keys of manifests

    def packed(self) -> bytes:
        """With gzip, for its checksum."""
        return gzip.compress(json.dumps([VERSION, self.damaged, *self.entries.values()]).encode(), 1, mtime=0)

    @classmethod
    def unpacked(cls, data: bytes | None) -> "IndexPart | None":
        with suppress(OSError, EOFError, zlib.error, ValueError, TypeError):
            version, damaged, *rows = json.loads(gzip.decompress(data or b""))
            if version == VERSION:
                return cls({row[1]: Entry._make(row) for row in rows}, damaged)
        return None


class Index:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._read: dict[str, tuple[str, IndexPart]] = {}  # With the version that was read

    def add(self, manifest: Manifest) -> None:
        name = _part_of(manifest.result.id)

        def change(stored: bytes | None) -> bytes:
            part = IndexPart.unpacked(stored) or self._derived(name)
            part.entries[manifest.result.id] = Entry.of(manifest)
            return part.packed()

        self.store.update(f"search/{name}", change)

    def read(self) -> IndexPart:
        """All parts as one."""
        versions = {key.partition("/")[2]: version for key, version in self.store.versions("search").items()}
        names = set(versions)
        if len(names) < PARTS:  # A small store, or one whose runs were stored before it had an index
            names |= {key.split("/")[1] for key in self.store.keys("runs")}
        whole = IndexPart()
        for part in self._each(lambda name: self._part(name, versions.get(name)), names):
            whole.entries |= part.entries
            whole.damaged += part.damaged
        return whole

    def refresh(self) -> None:
        """Make each part again whose manifests have come or gone since it was written."""
        stored, known = set(self.store.keys("runs")), self.read()
        listed = {manifest_key(each.id, failed="failed" in each.filters) for each in known.entries.values()}

        def rebuild(name: str) -> IndexPart:
            self.store.delete(f"search/{name}")  # First, so that a full disk is left with no part that lies.
            return self._mended(name)

        self._each(rebuild, {key.split("/")[1] for key in stored ^ listed})

    def _each(self, work: Callable[[str], IndexPart], names: set[str]) -> list[IndexPart]:
        if self.store.is_local:
            return list(map(work, names))
        with ThreadPoolExecutor(16) as threads:
            return list(threads.map(work, names))

    def _part(self, name: str, version: str | None) -> IndexPart:
        known = self._read.get(name)
        if known and known[0] == version:
            part = known[1]
        elif version and (stored := IndexPart.unpacked(self.store.get(f"search/{name}"))):
            part = stored
            self._read[name] = version, part
        else:
            return self._mended(name)
        # A manifest that was damaged may since have been restored or deleted.
        return part if all(map(self._is_damaged, part.damaged)) else self._mended(name)

    def _is_damaged(self, key: str) -> bool:
        try:
            read_manifest(self.store, key)
        except Damaged:
            return True
        return False

    def _mended(self, name: str) -> IndexPart:
        made: list[IndexPart] = []

        def change(_: bytes | None) -> bytes:
            made.append(self._derived(name))
            return made[-1].packed()

        with suppress(Unavailable):  # A store that is full or read-only can still be searched.
            self.store.update(f"search/{name}", change)
        return made[-1] if made else self._derived(name)

    def _derived(self, name: str) -> IndexPart:
        part = IndexPart()
        for key in self.store.keys(f"runs/{name}"):  # A failure comes first, so a finished run replaces it.
            try:
                if manifest := read_manifest(self.store, key):
                    part.entries[manifest.result.id] = Entry.of(manifest)
            except Damaged:
                part.damaged.append(key)
        return part


def _part_of(run_id: str) -> str:
    return manifest_key(run_id).split("/")[1]
