"""One bound, for the whole process, on the pixels that are being worked on. Work past it waits."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

PIXELS_AT_ONCE = 72_000_000  # The largest picture, and small ones beside it
LARGE = 8_000_000
JOBS_AT_ONCE = 2 * (os.cpu_count() or 1)  # More would be no quicker, and each holds its pixels.
# glibc keeps what a thread has freed for that thread alone, which adds up to gigabytes.
_give_back = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_changed = threading.Condition()
_held: dict[int, int] = {}  # By thread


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
        if _give_back and pixels > LARGE:
            _give_back(0)
        with _changed:
            del _held[thread]
            _changed.notify_all()
