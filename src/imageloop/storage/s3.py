import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import NamedTuple

from obstore import exceptions, store

from imageloop.domain.text import one_line
from imageloop.errors import Unavailable
from imageloop.storage.store import Store

_LOST_RACE = (exceptions.AlreadyExistsError, exceptions.PreconditionError)
TURNS = 256  # Locks, so that this process's own updates of a key don't make each other start again
REMEMBERED = 1000


class TaggedValue(NamedTuple):
    value: bytes
    tag: str | None


class S3Store(Store):
    """Credentials, region and endpoint come from the usual AWS_* variables."""

    is_local = False

    def __init__(self, url: str) -> None:
        self.location = url
        self._turns = [threading.Lock() for _ in range(TURNS)]
        self._written = OrderedDict[str, TaggedValue]()
        with self._reported():
            self.bucket = store.S3Store.from_url(
                url,
                client_options={"allow_http": True},  # Only an AWS_ENDPOINT that says http:// uses it.
                retry_config={
                    "max_retries": 3,
                    "retry_timeout": timedelta(seconds=10),
                    # The pauses add up to over a second, as R2 answers 429 to two writes of a key within one.
                    "backoff": {"init_backoff": timedelta(seconds=0.4)},
                },
            )

    def get(self, key: str) -> bytes | None:
        with self._reported(), suppress(FileNotFoundError):
            return bytes(self.bucket.get(key).bytes())
        return None

    def put(self, key: str, data: bytes, *, replace: bool = True) -> bool:
        with self._reported(), suppress(*_LOST_RACE):
            self.bucket.put(key, data, mode="overwrite" if replace else "create", use_multipart=False)
            return True
        return False

    def update(self, key: str, change: Callable[[bytes | None], bytes | None]) -> None:
        with self._reported():
            self._read_and_write(key, change)

    def update_again(self, key: str, change: Callable[[bytes | None], bytes | None]) -> None:
        """What was written last is most often still there, and the write's condition finds out."""
        with self._reported(), self._turns[hash(key) % TURNS]:
            last, changed, written = self._written.pop(key, None), None, None
            with suppress(Exception):  # If the value is outdated, so is whatever `change` says against it.
                changed = last and change(last.value)
            if last and changed:
                with suppress(*_LOST_RACE, FileNotFoundError):
                    written = self._write(key, changed, last.tag)
            if written := written or self._read_and_write(key, change):
                self._written[key] = written
            if len(self._written) > REMEMBERED:
                self._written.popitem(last=False)

    def _read_and_write(self, key: str, change: Callable[[bytes | None], bytes | None]) -> TaggedValue | None:
        while True:
            value = tag = None
            with suppress(FileNotFoundError):
                found = self.bucket.get(key)
                tag, value = found.meta["e_tag"], bytes(found.bytes())
            if (changed := change(value)) is None:
                return None
            with suppress(*_LOST_RACE):
                return self._write(key, changed, tag)

    def _write(self, key: str, value: bytes, tag: str | None) -> TaggedValue:
        return TaggedValue(
            value, self.bucket.put(key, value, mode={"e_tag": tag} if tag else "create")["e_tag"]
        )

    def move(self, key: str, to: str) -> None:
        if self.modified(key) is not None:  # Stores differ in how they refuse to copy what is missing.
            with self._reported(), suppress(FileNotFoundError):
                self.bucket.rename(key, to)

    def delete(self, key: str) -> None:
        with self._reported(), suppress(FileNotFoundError):
            self.bucket.delete(key)

    def keys(self, folder: str, after: str = "") -> Iterator[str]:
        with self._reported():
            for chunk in self.bucket.list(folder, offset=after or None):
                yield from (found["path"] for found in chunk)

    def versions(self, folder: str) -> dict[str, str]:
        with self._reported():
            return {found["path"]: str(found["e_tag"]) for found in self.bucket.list(folder).collect()}

    def modified(self, key: str) -> float | None:
        with self._reported(), suppress(FileNotFoundError):
            return self.bucket.head(key)["last_modified"].timestamp()
        return None

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError) as error:
            # S3's error documents repeat the access key and the signed request, so keep the code alone.
            said = str(error).partition("\n\n")[0]
            if re.search("status code: 429|<Code>SlowDown<", said):
                raise Unavailable(f"the store {self.location} is busy, and asks for fewer calls") from None
            code = re.search(r"<Code>(\w+)</Code>", said)
            reason = code[1] if code else one_line(said.partition("<")[0], 200)
            raise Unavailable(
                f"the store {self.location} failed ({reason}); check IMAGELOOP_STORE and the AWS_* variables"
            ) from None
