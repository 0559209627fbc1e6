"""One bound, for the whole process, on the pixels that are being worked on. Work past it waits."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

PIXELS_AT_ONCE = 72_000_000  # The largest picture, and small ones beside it
GIVE_BACK_AFTER = 16_000_000  # Pixels worked on
JOBS_AT_ONCE = 2 * (os.cpu_count() or 1)  # More would be no quicker, and each holds its pixels.
# glibc keeps what a thread has freed for that thread alone, which adds up to gigabytes.
_give_back = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_changed = threading.Condition()
_held: dict[int, int] = {}  # By thread
_since_given_back = 0


@contextmanager
def room_for(pixels: int) -> Iterator[None]:
    """Blocks. Work within other work is counted by the outer one, so no thread waits while it holds room."""
    thread, pixels = threading.get_ident(), min(pixels, PIXELS_AT_ONCE)
    if thread in _held:
        yield
        return
    with _changed:
        _changed.wait_for(
            lambda: len(_held) < JOBS_AT_ONCE and sum(_held.values()) + pixels <= PIXELS_AT_ONCE
        )
        _held[thread] = pixels
    try:
        yield
    finally:
        _done_with(pixels)
        with _changed:
            del _held[thread]
            _changed.notify_all()


def _done_with(pixels: int) -> None:
    global _since_given_back
    _since_given_back += pixels
    if _give_back and _since_given_back >= GIVE_BACK_AFTER:
        _since_given_back = 0
        _give_back(0)
