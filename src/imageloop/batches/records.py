"""Batches in the store. Every change is atomic, so commands, gateways and pages can share one."""

import asyncio
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from pydantic import ValidationError

from imageloop.batches.record import Batch
from imageloop.domain.text import one_line
from imageloop.errors import NotFound
from imageloop.storage import Store
from imageloop.storage.manifests import Damaged

# In lower case, as it names a file.
BATCH_ID = r"[a-z0-9][a-z0-9_-]{0,79}"


class Records:
    def __init__(self, store: Store) -> None:
        self.store = store

    async def get(self, batch_id: str) -> Batch:
        return await asyncio.to_thread(lambda: _read(batch_id, self.store.get(_key(batch_id))))

    async def version(self, batch_id: str) -> str:
        """It differs whenever the batch does."""
        return await asyncio.to_thread(lambda: f"{zlib.crc32(self.store.get(_key(batch_id)) or b''):08x}")

    async def latest(self, limit: int, offset: int = 0) -> list[Batch]:
        found = []
        for batch_id in list(await self.changed_at())[offset : offset + limit]:
            with suppress(NotFound, Damaged):
                found.append(await self.get(batch_id))
        return found

    async def add(self, batch: Batch, *, replace: bool = False) -> bool:
        """False if there is one with its id."""
        return await asyncio.to_thread(self.store.put, _key(batch.id), as_bytes(batch), replace=replace)

    async def update(self, batch_id: str, change: Callable[[Batch], Batch]) -> Batch:
        """`change` may be called more than once."""
        results = []

        def rewrite(stored: bytes | None) -> bytes | None:
            before = _read(batch_id, stored)
            results.append(after := change(before))
            return None if after == before else as_bytes(after)

        await asyncio.to_thread(self.store.update, _key(batch_id), rewrite)
        return results[-1]

    async def changed_at(self) -> dict[str, float]:
        """When each batch was last written, the latest first."""

        def look() -> dict[str, float]:
            found = {}
            for key in self.store.keys("batches"):
                named = re.fullmatch(rf"batches/({BATCH_ID})\.json", key)
                if named and (changed := self.store.modified(key)):
                    found[named[1]] = changed
            return dict(sorted(found.items(), key=lambda item: -item[1]))

        return await asyncio.to_thread(look)


def as_bytes(batch: Batch) -> bytes:
    return batch.model_dump_json(exclude_defaults=True).encode()


def _key(batch_id: str) -> str:
    if not re.fullmatch(BATCH_ID, batch_id):
        raise _no_such(batch_id)
    return f"batches/{batch_id}.json"


def _no_such(batch_id: str) -> NotFound:
    return NotFound(f"there is no batch {one_line(batch_id, 100)}")


def _read(batch_id: str, stored: bytes | None) -> Batch:
    if stored is None:
        raise _no_such(batch_id)
    try:
        return _parsed(stored)
    except ValidationError:
        raise Damaged(f"{_key(batch_id)} in the store is damaged, or needs a newer imageloop") from None


@lru_cache(maxsize=4)  # An open grid and a runner ask for the same again and again.
def _parsed(stored: bytes) -> Batch:
    return Batch.model_validate_json(stored)
