"""A batch's folder. It remembers what it wrote, and never deletes or overwrites anything else."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError, field_validator

from imageloop.batches import results
from imageloop.batches.collect import picture_or_none
from imageloop.batches.record import UNACCEPTED, Batch
from imageloop.batches.records import as_bytes
from imageloop.client import Client
from imageloop.domain.result import Image
from imageloop.errors import Unavailable
from imageloop.storage.files import write_atomically

OWN, SET_ASIDE = ".imageloop", "yours"
TABLES = (results.CSV, results.WORKBOOK, results.CONTACT_SHEET)


class Ledger(BaseModel):
    # The hash of each file as it was written. A file on its way to being replaced has two.
    files: dict[str, list[str]] = {}
    redo: list[str] = []  # The `--redo` of a command that has not got to its end

    @field_validator("files")
    @classmethod
    def _inside(cls, files: dict[str, list[str]]) -> dict[str, list[str]]:
        """A folder may come from anyone."""
        return {name: hashes for name, hashes in files.items() if _is_a_place(name)}


class Folder:
    def __init__(self, client: Client, path: Path, say: Callable[[str], None]) -> None:
        self.client, self.path, self.say = client, path, say
        self.ledger, self._images = Ledger(), dict[str, Image]()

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
        with self._reported(), suppress(FileNotFoundError, ValidationError):
            self.ledger = Ledger.model_validate_json((self.path / OWN / "files.json").read_bytes())
        with self._reported(), suppress(FileNotFoundError, ValidationError):
            batch = Batch.model_validate_json((self.path / OWN / "batch.json").read_bytes())
            self._note_images(batch)
            return batch
        return None

    def save(self, batch: Batch | None = None) -> None:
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
        self._note_images(batch)
        wanted = {row.file: row.outcome.image for row in batch.rows if row.outcome and row.outcome.image}
        files = self.ledger.files
        if thoroughly:
            self.ledger.files = files = {
                name: each for name, each in files.items() if (self.path / name).exists()
            }
        missing = {name: image for name, image in wanted.items() if files.get(name) != [image.sha256]}
        unwanted = [name for name in files if name not in wanted and name not in TABLES]
        for name in [*unwanted, *(missing.keys() & files.keys())]:
            await self._back_to_the_store(name)
        for name, image in missing.items():
            files[name] = [*files.get(name, []), image.sha256]
        await asyncio.to_thread(self.save, batch)

        for name in unwanted:
            self._remove(name)
        lost = set()
        for name, image in missing.items():
            if data := await picture_or_none(self.client, image):
                await asyncio.to_thread(self._replace, name, data)
            else:
                self._remove(name)
                lost.add(name)
        batch = results.without_files(batch, lost)
        table = await asyncio.to_thread(results.as_csv, batch)
        if files.get(results.CSV) != [_hash(table)]:
            for name in (results.WORKBOOK, results.CONTACT_SHEET):  # They come back at the end.
                if self._is_ours(name):
                    self._remove(name)
                elif name in files:
                    files[name] = []
            self._put(results.CSV, table)
        await asyncio.to_thread(self.save)
        return batch

    async def illustrate(self, batch: Batch, base_url: str) -> None:
        if all(len(self.ledger.files.get(name, [])) == 1 for name in TABLES):
            return
        for name, data in (await results.illustrated(batch, self._reader(batch), base_url)).items():
            self._put(name, data)
        self.save()

    def _reader(self, batch: Batch) -> Callable[[Image], Awaitable[bytes | None]]:
        files = {row.outcome.image: self.path / row.file for row in batch.rows if row.outcome and row.file}

        async def read(image: Image) -> bytes | None:
            with suppress(KeyError, OSError):
                return await asyncio.to_thread(files[image].read_bytes)
            return await picture_or_none(self.client, image)

        return read

    def _note_images(self, batch: Batch) -> None:
        images = (row.outcome.image for row in batch.every_row if row.outcome)
        self._images |= {image.sha256: image for image in images if image}

    async def _back_to_the_store(self, name: str) -> None:
        """After `prune`, the file that is about to go may be the only copy of what was paid for."""
        if (image := self._images.get(self._hash_of(name))) and not await picture_or_none(self.client, image):
            self.client.archive.store.put(image.uri, (self.path / name).read_bytes())

    def _put(self, name: str, data: bytes) -> None:
        self.ledger.files[name] = [*self.ledger.files.get(name, []), _hash(data)]
        self.save()  # First, so that after a kill the file is known to be ours.
        self._replace(name, data)

    def _replace(self, name: str, data: bytes) -> None:
        if os.path.lexists(self.path / name) and not self._is_ours(name):
            self._set_aside(name)
        self._write(name, data)
        self.ledger.files[name] = [_hash(data)]

    def _remove(self, name: str) -> None:
        with self._reported():
            if self._is_ours(name):
                (self.path / name).unlink()
            elif (self.path / name).exists():
                self.say(f"{self.path / name} is no row's picture now. It was changed, so it stays.")
        with suppress(OSError):
            (self.path / UNACCEPTED).rmdir()
        self.ledger.files.pop(name, None)

    def _set_aside(self, name: str) -> None:
        file = self.path / name
        places = (self.path / SET_ASIDE / f"{file.stem}{f'-{n}' * (n > 1)}{file.suffix}" for n in count(1))
        place = next(each for each in places if not os.path.lexists(each))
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


def hash_of(file: Path) -> str:
    with suppress(OSError):
        return _hash(file.read_bytes())
    return ""


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _is_a_place(name: str) -> bool:
    path = PurePosixPath(name)
    return (
        str(path.parent) in (".", UNACCEPTED) and path.name not in ("", "..") and not set(name) & set("\\:\0")
    )
