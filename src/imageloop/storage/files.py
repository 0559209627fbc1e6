"""Writing files whole."""

import os
import secrets
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

from imageloop.errors import BadInput, Unavailable


def write_atomically(
    path: Path, data: bytes, *, scratch: Path | None = None, replace: bool = True, mode: int | None = None
) -> bool:
    """A reader, even after a power cut or on a full disk, finds the whole file or none."""
    draft = scratch / secrets.token_hex(8) if scratch else path.with_name(f".{secrets.token_hex(8)}.tmp")
    _make_folder(draft.parent)
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode or 0o666)) as file:
            if mode is not None:
                draft.chmod(mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        while True:
            try:
                _make_folder(path.parent)
                (os.replace if replace else os.link)(draft, path)
                _sync(path.parent)
                return True
            except FileExistsError:
                if not path.exists():
                    raise
                return False
            except FileNotFoundError:  # `prune` removes folders that it has emptied.
                draft.stat()
    finally:
        draft.unlink(missing_ok=True)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(folder: Path) -> None:
    with suppress(OSError), ExitStack() as stack:  # Windows and some network drives can't sync a folder.
        stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
        os.fsync(handle)


def make_home(home: Path) -> None:
    """A new one is its owner's alone. If it can't be made, whatever needs it says so."""
    with suppress(OSError):
        home.mkdir(mode=0o700, parents=True)


def check_writable(path: Path | None, name: str = "--out") -> None:
    """Before anything is paid for."""
    if path:
        nearest = next(place for place in (path, *path.absolute().parents) if os.path.exists(place))
        if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
            raise BadInput(f"{name}: {path} can't be written")


def write_file(path: Path, data: bytes) -> None:
    """To a place that a user named. A link stays a link, a device a device, and a file keeps its mode."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)
        else:
            mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
            write_atomically(path.resolve(), data, mode=mode)
    except OSError as error:
        raise Unavailable(f"{path} can't be written ({error.strerror})") from None
