"""Batches' records in the store. Every change is atomic, so any processes can share one. Calls block.

`batches/ID.json` is a record's head. It names the files under `batch-rows/ID/` that hold its rows, a page in
each. A page is never changed: a change writes the pages that differ under new names, and then the head.
"""

import json
import re
import secrets
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import ConfigDict, TypeAdapter

from imageloop.domain.batch.record import BATCH_ID, Batch, Heading, Row, Standing
from imageloop.domain.text import digest, one_line
from imageloop.errors import NotFound, Unavailable
from imageloop.storage.manifests import Damaged
from imageloop.storage.store import Store

PAGE_ROWS = 25
BATCHES_REMEMBERED = 8
HEAD_KEY = re.compile(rf"batches/({BATCH_ID})\.json")
FILE_KEY = re.compile(rf"batch-rows/{BATCH_ID}/[0-9a-f]+")
PRUNED = b""  # In place of a head, as a store can't delete a key only if it is unchanged
_MARK = b'{"version":3,'  # How a record begins, since format 3
PAGE = TypeAdapter(list[Row], config=ConfigDict(defer_build=True))


class Files(Protocol):
    """As much of a store as a record needs."""

    def get(self, key: str) -> bytes | None: ...
    def put(self, key: str, data: bytes) -> bool: ...
    def update(self, key: str, change: Callable[[bytes | None], bytes | None]) -> None: ...
    def delete(self, key: str) -> None: ...


class Head(Heading):
    pages: list[str] = []
    retired_pages: list[str] = []
    tally: dict[Standing, int] = {}

    @property
    def counts(self) -> dict[Standing, int]:
        return self.tally


@dataclass(frozen=True)
class Stored:
    data: bytes
    head: Head
    pages: dict[str, list[Row]]
    batch: Batch


class Records:
    """It remembers the pages that it has read, so a large batch costs what has changed in it."""

    def __init__(self, store: Files) -> None:
        self.store, self._known = store, dict[str, Stored]()

    def get(self, batch_id: str) -> Batch:
        return self.stored(batch_id).batch

    def stored(self, batch_id: str) -> Stored:
        return self._read(batch_id, self.store.get(head_key(batch_id)))

    def version(self, batch_id: str) -> str:
        """It differs whenever the batch does, and is empty if there is none."""
        head = self.store.get(head_key(batch_id))
        return f"{zlib.crc32(head):08x}" if head else ""

    def update(self, batch_id: str, change: Callable[[Batch], Batch], missing: Batch | None = None) -> Batch:
        """`change` may be called more than once. `missing` stands in for a record that is gone or damaged."""
        written: dict[str, str] = {}  # Pages' names by their digests, so that a second try repeats few writes
        tries: list[tuple[Stored, Stored]] = []

        def rewrite(data: bytes | None) -> bytes | None:
            try:
                before = self._read(batch_id, data)
            except (NotFound, Damaged):
                if not missing:
                    raise
                before = Stored(b"", _head_of(missing), {}, missing)
            batch = change(before.batch)
            after = before if before.data and batch == before.batch else self._paged(before, batch, written)
            tries.append((before, after))
            return None if after is before else after.data

        self.store.update(head_key(batch_id), rewrite)
        before, after = tries[-1]
        self._remember(after)
        with suppress(Unavailable):  # `prune` finds what is left.
            for name in {*before.pages, *written.values()} - after.pages.keys():
                self.store.delete(page_key(batch_id, name))
        return after.batch

    def add_file(self, batch_id: str, data: bytes) -> str:
        self.store.put(page_key(batch_id, name := secrets.token_hex(6)), data)
        return name

    def file(self, batch_id: str, name: str) -> bytes | None:
        return self.store.get(page_key(batch_id, name))

    def _paged(self, before: Stored, batch: Batch, written: dict[str, str]) -> Stored:
        """Writes the pages that have changed."""
        if batch.folder and batch.rows != before.batch.rows:
            batch = batch.updated(undelivered=True)

        def name_for(rows: list[Row]) -> str:
            data = PAGE.dump_json(rows, exclude_defaults=True)
            key = digest(data.decode())
            return written.get(key) or written.setdefault(key, self.add_file(batch.id, data))

        def split(rows: list[Row], earlier: list[str]) -> list[tuple[str, list[Row]]]:
            cut = [rows[first : first + PAGE_ROWS] for first in range(0, len(rows), PAGE_ROWS)]
            names = {at: name for at, name in enumerate(earlier[: len(cut)]) if before.pages[name] == cut[at]}
            changed = [at for at in range(len(cut)) if at not in names]
            names |= zip(changed, _each(name_for, [cut[at] for at in changed]), strict=True)
            return [(names[at], page) for at, page in enumerate(cut)]

        pages, retired = split(batch.rows, before.head.pages), split(batch.retired, before.head.retired_pages)
        head = _head_of(batch).updated(
            pages=[name for name, _ in pages], retired_pages=[name for name, _ in retired]
        )
        return Stored(as_bytes(head), head, dict(pages + retired), batch)

    def _read(self, batch_id: str, data: bytes | None) -> Stored:
        known = self._known.get(batch_id)
        while data:
            if known and known.data == data:
                return known
            with suppress(ValueError, TypeError):
                return self._remember(self._assembled(data, known.pages if known else {}))
            # A page goes as soon as a newer head is in place.
            tried, data = data, self.store.get(head_key(batch_id))
            if data == tried:
                raise Damaged(f"{head_key(batch_id)} in the store is damaged, or needs a newer imageloop")
        raise _no_such(batch_id)

    def _assembled(self, data: bytes, known: dict[str, list[Row]]) -> Stored:
        if not data.startswith(_MARK):
            batch = read_whole(data)
            return Stored(data, _head_of(batch), {}, batch)
        head = Head.model_validate_json(data)
        names = head.pages + head.retired_pages
        new = [name for name in names if name not in known]
        read = _each(lambda name: PAGE.validate_json(self.file(head.id, name) or b""), new)
        found = known | dict(zip(new, read, strict=True))
        batch = Batch.model_construct(
            **{name: getattr(head, name) for name in Heading.model_fields},
            rows=[row for name in head.pages for row in found[name]],
            retired=[row for name in head.retired_pages for row in found[name]],
        )
        return Stored(data, head, {name: found[name] for name in names}, batch)

    def _remember(self, stored: Stored) -> Stored:
        others = [each for each in self._known.copy().items() if each[0] != stored.batch.id]
        self._known = dict([*others[1 - BATCHES_REMEMBERED :], (stored.batch.id, stored)])
        return stored


def latest(store: Store, limit: int | None = None, offset: int = 0) -> list[Heading]:
    """The latest to change come first. Their rows are not read."""
    keys = [key for key in store.keys("batches") if HEAD_KEY.fullmatch(key)]
    found: list[Heading] = []
    for key in sorted(keys, key=lambda key: -(store.modified(key) or 0)):
        if len(found) - offset == limit:
            break
        with suppress(ValueError, TypeError):
            data = store.get(key) or PRUNED
            found.append(Head.model_validate_json(data) if data.startswith(_MARK) else read_whole(data))
    return found[offset:]


def as_bytes(record: Heading) -> bytes:
    return _MARK + record.model_dump_json(exclude_defaults=True).encode()[1:]


def read_whole(data: bytes) -> Batch:
    """A record with its rows in it: a folder's copy, or the store's in format 2."""
    if data.startswith(_MARK):
        return Batch.model_validate_json(data)
    raw = json.loads(data)
    if not isinstance(raw, dict) or "version" in raw:
        raise ValueError("not a record of format 2")
    for row in (*raw.get("rows", []), *raw.get("retired", [])):
        if (order := row.get("order")) is not None:
            order["used"] = {"cost": order.get("spent")}
            if order.get("stage", "waiting") == "waiting" and not order.get("served"):
                order["stage"] = "held"  # Only its command would have started it.
                raw["stopped"] = "The command was stopped."
    return Batch.model_validate(raw | {"undelivered": bool(raw.get("folder"))})


def head_key(batch_id: str) -> str:
    if not re.fullmatch(BATCH_ID, batch_id):
        raise _no_such(batch_id)
    return f"batches/{batch_id}.json"


def page_key(batch_id: str, name: str) -> str:
    return f"batch-rows/{batch_id}/{name}"


def _head_of(batch: Batch) -> Head:
    heading = {name: getattr(batch, name) for name in Heading.model_fields}
    return Head.model_construct(**heading, tally=batch.counts)


def _each(work: Callable[[Any], Any], things: list[Any]) -> list[Any]:
    if len(things) < 4:
        return list(map(work, things))
    with ThreadPoolExecutor(8) as threads:
        return list(threads.map(work, things))


def _no_such(batch_id: str) -> NotFound:
    return NotFound(f"there is no batch {one_line(batch_id, 100)}")
