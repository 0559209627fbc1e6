"""A batch's folder. It remembers what it wrote, overwrites nothing else, and deletes no picture."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel, field_validator

from imageloop.batches import results
from imageloop.batches.collect import picture_or_none
from imageloop.client import Client
from imageloop.domain.batch.record import REMOVED, UNACCEPTED, Batch
from imageloop.domain.result import Image
from imageloop.errors import Unavailable
from imageloop.storage.batches import as_bytes, read_whole
from imageloop.storage.files import write_atomically

T = TypeVar("T")
OWN, SET_ASIDE = ".imageloop", "yours"
TABLES = (results.CSV, results.WORKBOOK, results.CONTACT_SHEET)


class Ledger(BaseModel):
    # The hash of each file as it was written. A file on its way to being replaced has two.
    files: dict[str, list[str]] = {}
    illustrated: str = ""  # The hash of the results.csv that the workbook and the contact sheet agree with
    redo: list[str] = []  # The `--redo` of a command that has not got to its end

    @field_validator("files")
    @classmethod
    def _inside(cls, files: dict[str, list[str]]) -> dict[str, list[str]]:
        """A folder may come from anyone."""
        return {name: hashes for name, hashes in files.items() if _is_a_place(name)}


class Folder:
    def __init__(self, client: Client, path: Path, say: Callable[[str], None]) -> None:
        self.client, self.path, self.say = client, path, say
        self.ledger = Ledger()
        self._removed: dict[str, str] = {}  # The files in removed/, by hash
        # One, so that a write that Ctrl-C left running is over before the next begins.
        self._thread = ThreadPoolExecutor(1)

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """One command at a time. A killed one holds no lock."""
        lock = FileLock(self.path / OWN / "lock", thread_local=False)
        for tries in count():
            with self._reported(), suppress(Timeout):
                lock.acquire(blocking=False)
                break
            if not tries:
                self.say(f"Waiting for another command that is at work in {self.path}.")
            await asyncio.sleep(0.2)
        try:
            for draft in (self.path / OWN).glob(".*.tmp"):
                draft.unlink()
            yield
        finally:
            lock.release()

    def read(self) -> Batch | None:
        """Its own copy of the record, which outlives `prune` and goes where the folder goes."""
        with self._reported(), suppress(FileNotFoundError, ValueError, TypeError):
            self.ledger = Ledger.model_validate_json((self.path / OWN / "files.json").read_bytes())
        with self._reported(), suppress(FileNotFoundError, ValueError, TypeError):
            return read_whole((self.path / OWN / "batch.json").read_bytes())
        return None

    async def save(self, batch: Batch | None = None) -> None:
        await self._off_the_loop(self._save, batch)

    def _save(self, batch: Batch | None = None) -> None:
        if batch:
            self._write(f"{OWN}/batch.json", as_bytes(batch))
        self._write(f"{OWN}/files.json", self.ledger.model_dump_json().encode())

    @property
    def at_hand(self) -> set[str]:
        """The hashes of the pictures that were delivered and are still here, retouched or not."""
        files = self.ledger.files.items()
        return {each for name, hashes in files if (self.path / name).is_file() for each in hashes}

    async def fill(self, batch: Batch, *, thoroughly: bool = False) -> Batch:
        """Make the pictures and results.csv match the batch. `thoroughly` also puts back deleted files."""
        lost = set()
        for name, image in (await self._off_the_loop(self._make_room, batch, thoroughly)).items():
            data = await self._off_the_loop(self._removed_copy, image)
            if data := data or await picture_or_none(self.client, image):
                await self._off_the_loop(self._replace, name, data)
            else:
                del self.ledger.files[name]
                lost.add(name)
        batch = results.without_files(batch, lost)
        await self._off_the_loop(self._finish, batch)
        return batch

    @property
    def is_illustrated(self) -> bool:
        """If only as it was some time ago."""
        return all(name in self.ledger.files for name in TABLES)

    async def illustrate(self, batch: Batch, base_url: str) -> None:
        (table,) = self.ledger.files[results.CSV]
        if not self.is_illustrated or self.ledger.illustrated != table:
            for name, data in (await results.illustrated(batch, self._reader(batch), base_url)).items():
                await self._off_the_loop(self._put, name, data)
            self.ledger.illustrated = table
            await self.save()

    def _make_room(self, batch: Batch, thoroughly: bool) -> dict[str, Image]:
        """Move away the pictures that no row has now. It returns those that are to be written."""
        wanted = {row.file: row.outcome.image for row in batch.rows if row.outcome and row.outcome.image}
        if thoroughly:
            known = self.ledger.files.items()
            self.ledger.files = {name: hashes for name, hashes in known if (self.path / name).exists()}
        files = self.ledger.files
        missing = {name: image for name, image in wanted.items() if files.get(name) != [image.sha256]}
        delivered = [name for name in files if name not in TABLES and not name.startswith(f"{REMOVED}/")]
        displaced = [name for name in delivered if name in missing or name not in wanted]
        moves = {name: self._hash_of(name) for name in displaced if self._is_ours(name)}
        for name, digest in moves.items():
            files[_removed_name(name, digest)] = [digest]
        for name, image in missing.items():
            files[name] = [*files.get(name, []), image.sha256]
        self._save(batch)  # First, so that after a kill each file is known to be ours.

        for name in displaced:
            if name in moves:
                self._move(name, _removed_name(name, moves[name]))
            elif name not in wanted and (self.path / name).exists():
                self.say(f"{self.path / name} is no row's picture now. It was changed, so it stays.")
            if name not in wanted:
                del files[name]
        self._removed = {hashes[0]: name for name, hashes in files.items() if name.startswith(f"{REMOVED}/")}
        return missing

    def _removed_copy(self, image: Image) -> bytes | None:
        """After `prune`, this may be the only one."""
        if (name := self._removed.get(image.sha256)) and self._is_ours(name):
            with self._reported():
                return (self.path / name).read_bytes()
        return None

    def _finish(self, batch: Batch) -> None:
        files = self.ledger.files
        in_use = {files[row.file][-1] for row in batch.rows if row.file}
        with self._reported():
            for name in [
                name for name in files if name.startswith(f"{REMOVED}/") and files[name][0] in in_use
            ]:
                if self._is_ours(name):  # It has come back, or only got another name.
                    (self.path / name).unlink()
                del files[name]
        for folder in (UNACCEPTED, REMOVED):
            with suppress(OSError):
                (self.path / folder).rmdir()
        if files.get(results.CSV) != [_hash(table := results.as_csv(batch))]:
            self._put(results.CSV, table)
        self._save()

    async def _off_the_loop(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._thread.submit(work, *arguments))

    def _reader(self, batch: Batch) -> Callable[[Image], Awaitable[bytes | None]]:
        files = {row.outcome.image: self.path / row.file for row in batch.rows if row.outcome and row.file}

        async def read(image: Image) -> bytes | None:
            with suppress(KeyError, OSError):
                return await asyncio.to_thread(files[image].read_bytes)
            return await picture_or_none(self.client, image)

        return read

    def _put(self, name: str, data: bytes) -> None:
        self.ledger.files[name] = [*self.ledger.files.get(name, []), _hash(data)]
        self._save()  # First, so that after a kill the file is known to be ours.
        self._replace(name, data)

    def _replace(self, name: str, data: bytes) -> None:
        if os.path.lexists(self.path / name) and not self._is_ours(name):
            self._set_aside(name)
        self._write(name, data)
        self.ledger.files[name] = [_hash(data)]

    def _move(self, name: str, to: str) -> None:
        if os.path.lexists(self.path / to) and not self._is_ours(to):
            self._set_aside(to)
        with self._reported():
            (self.path / to).parent.mkdir(exist_ok=True)
            (self.path / name).replace(self.path / to)

    def _set_aside(self, name: str) -> None:
        file = self.path / name
        place, copies = self.path / SET_ASIDE / file.name, 1
        while os.path.lexists(place):
            copies += 1
            place = place.with_name(f"{file.stem}-{copies}{file.suffix}")
        with self._reported():
            place.parent.mkdir(exist_ok=True)
            file.rename(place)
        self.say(f"{file} is not as this batch wrote it, so it was moved to {place}.")

    def _is_ours(self, name: str) -> bool:
        return self._hash_of(name) in self.ledger.files.get(name, [])

    def _hash_of(self, name: str) -> str:
        return hash_of(self.path / name)

    def _write(self, name: str, data: bytes) -> None:
        with self._reported():
            write_atomically(self.path / name, data, scratch=self.path / OWN)

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(
                f"{self.path} can't be written ({error.strerror}); mend that, then run this again"
            ) from None


def _removed_name(name: str, digest: str) -> str:
    path = PurePosixPath(name)
    return f"{REMOVED}/{path.stem}-{digest[:8]}{path.suffix}"


def hash_of(file: Path) -> str:
    with suppress(OSError):
        return _hash(file.read_bytes())
    return ""


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _is_a_place(name: str) -> bool:
    path = PurePosixPath(name)
    return (
        str(path.parent) in (".", UNACCEPTED, REMOVED)
        and path.name not in ("", "..")
        and not set(name) & set("\\:\0")
    )
