import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from imageloop.errors import Unavailable
from imageloop.storage.blobs import Store
from imageloop.storage.files import write_atomically


class FolderStore(Store):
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
        with self._reported(), FileLock(self.root / f"{key}.lock"):
            if (changed := change(self.get(key))) is not None:
                self.put(key, changed)

    def delete(self, key: str) -> None:
        with self._reported():
            (self.root / key).unlink(missing_ok=True)
        with suppress(OSError):  # Stops at the first folder that isn't empty.
            for folder in Path(key).parents[:-2]:
                (self.root / folder).rmdir()

    def keys(self, folder: str, after: str = "") -> Iterator[str]:
        entries = []
        with self._reported(), suppress(FileNotFoundError), os.scandir(self.root / folder) as found:
            # Names with a dot in front are a file manager's, such as .DS_Store.
            entries = sorted((entry.name, entry.is_dir()) for entry in found if entry.name[0] != ".")
        for name, is_folder in entries:
            key = f"{folder}/{name}"
            if is_folder and key >= after[: len(key)]:
                yield from self.keys(key, after)
            elif not is_folder and key > after:
                yield key

    def modified(self, key: str) -> float:
        with self._reported():
            return (self.root / key).stat().st_mtime

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(
                f"the store {self.root} failed ({error.strerror}); check IMAGELOOP_HOME"
            ) from None
