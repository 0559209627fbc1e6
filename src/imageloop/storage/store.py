"""What a store does, and the one that is a folder."""

import os
import threading
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from imageloop.errors import Unavailable
from imageloop.storage.files import write_atomically


class Store(ABC):
    location: str
    is_local: bool  # Then a call is too quick to be worth a thread.

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def put(self, key: str, data: bytes, *, replace: bool = True) -> bool:
        """All of it or nothing. With `replace=False`, what is already there stays, and this returns False."""

    @abstractmethod
    def update(self, key: str, change: Callable[[bytes | None], bytes | None]) -> None:
        """Replace a small value with `change(value)`, unless that is None, losing no one else's update."""

    def update_again(self, key: str, change: Callable[[bytes | None], bytes | None]) -> None:
        """For a value that one process updates many times. `change` may first be tried on an outdated one."""
        self.update(key, change)

    @abstractmethod
    def move(self, key: str, to: str) -> None:
        """To another name in the same folder, if the key is there."""

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def keys(self, folder: str, after: str = "") -> Iterator[str]:
        """The keys below a folder in ascending order, read only as far as they are asked for."""

    @abstractmethod
    def versions(self, folder: str) -> dict[str, str]:
        """For each key below a folder, a text that changes when its value does."""

    @abstractmethod
    def modified(self, key: str) -> float | None:
        """When the key was last written, in seconds since the epoch; None if it isn't there."""


LOCKS = 64  # Keys share them, so that no lock file is left beside each value, or deleted while it is held.
# A file's lock can only be polled, so this process's own threads wait for each other on these.
_TURNS = [threading.Lock() for _ in range(LOCKS)]


class FolderStore(Store):
    is_local = True

    def __init__(self, root: Path) -> None:
        self.root = root
        self.location = str(root)

    def get(self, key: str) -> bytes | None:
        with self._reported(), suppress(FileNotFoundError):
            return (self.root / key).read_bytes()
        return None

    def put(self, key: str, data: bytes, *, replace: bool = True) -> bool:
        with self._reported():
            return write_atomically(self.root / key, data, scratch=self.root / "drafts", replace=replace)

    def update(self, key: str, change: Callable[[bytes | None], bytes | None]) -> None:
        number = zlib.crc32(key.encode()) % LOCKS
        lock = FileLock(self.root / "locks" / str(number))
        with _TURNS[number], self._reported(), lock.acquire(poll_interval=0.005):
            if (changed := change(self.get(key))) is not None:
                self.put(key, changed)

    def move(self, key: str, to: str) -> None:
        with self._reported(), suppress(FileNotFoundError):
            (self.root / key).replace(self.root / to)

    def delete(self, key: str) -> None:
        with self._reported():
            (self.root / key).unlink(missing_ok=True)
        with suppress(OSError):  # Stops at the first folder that isn't empty.
            for folder in Path(key).parents[:-2]:
                (self.root / folder).rmdir()

    def keys(self, folder: str, after: str = "") -> Iterator[str]:
        entries = []
        with (
            self._reported(),
            suppress(FileNotFoundError, NotADirectoryError),
            os.scandir(self.root / folder) as found,
        ):
            # Names with a dot in front are a file manager's, such as .DS_Store.
            entries = sorted((entry.name, entry.is_dir()) for entry in found if entry.name[0] != ".")
        for name, is_folder in entries:
            key = f"{folder}/{name}"
            if is_folder and key >= after[: len(key)]:
                yield from self.keys(key, after)
            elif not is_folder and key > after:
                yield key

    def versions(self, folder: str) -> dict[str, str]:
        found = {}
        for key in self.keys(folder):
            with self._reported(), suppress(FileNotFoundError):
                stat = os.stat(f"{self.root}/{key}")
                found[key] = f"{stat.st_ino}-{stat.st_mtime_ns}-{stat.st_size}"
        return found

    def modified(self, key: str) -> float | None:
        with self._reported(), suppress(FileNotFoundError):
            return (self.root / key).stat().st_mtime
        return None

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(
                f"the store {self.root} failed ({error.strerror}); check IMAGELOOP_HOME"
            ) from None
