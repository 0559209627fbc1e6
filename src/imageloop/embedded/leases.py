"""Who is using the embedded server. A lease is a locked file, so a killed process holds none."""

import secrets
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


def guard(home: Path) -> FileLock:
    """Held while leases are taken or counted, and while the server starts or stops."""
    return FileLock(home / "embedded" / "guard.lock")


@contextmanager
def lease(home: Path, purpose: str) -> Iterator[None]:
    lock = FileLock(home / "embedded" / "leases" / f"{purpose}.{secrets.token_hex(6)}", thread_local=False)
    with guard(home):
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def held(home: Path) -> set[str]:
    """The purposes of the live leases. The caller holds the guard."""
    purposes = set()
    for path in (home / "embedded" / "leases").glob("*.*"):
        try:
            with FileLock(path, blocking=False):
                pass
            path.unlink(missing_ok=True)
        except Timeout:
            purposes.add(path.stem)
    return purposes


def holders(home: Path) -> defaultdict[str, set[str]]:
    """Task queues by kind of lease: `serves` (`worker`, `serve`), `works` (`run`), `shows` (`ui`)."""
    queues = defaultdict(set)
    if (home / "embedded").is_dir():
        with guard(home):
            for kind, _, queue in (purpose.partition("-") for purpose in held(home)):
                queues[kind].add(queue)
    return queues
