"""Writing files whole."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from imageloop.errors import BadInput, Unavailable


def write_atomically(path: Path, data: bytes, *, scratch: Path | None = None, replace: bool = True) -> bool:
    """A reader, even after a crash or on a full disk, finds the whole file or none."""
    scratch = scratch or path.parent
    for folder in {path.parent, scratch}:
        folder.mkdir(parents=True, exist_ok=True)
    draft = scratch / f".{secrets.token_hex(8)}.tmp"
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
            return True
        with suppress(FileExistsError):
            os.link(draft, path)
            return True
        return False
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: Path | None, name: str = "--out") -> None:
    """Before anything is paid for."""
    if path:
        nearest = next(place for place in (path, *path.absolute().parents) if os.path.exists(place))
        if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
            raise BadInput(f"{name}: {path} can't be written")


def write_file(path: Path, data: bytes) -> None:
    """To a place that a user named. A link stays a link, and a device such as /dev/stdout stays a device."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)
        else:
            write_atomically(path.resolve(), data)
    except OSError as error:
        raise Unavailable(f"{path} can't be written ({error.strerror})") from None
