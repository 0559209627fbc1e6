"""A user's own picture, made ready to be kept and sent to models. Calls block."""

import re
from collections.abc import Callable
from pathlib import Path

from PIL.PngImagePlugin import PngInfo

from imageloop import pictures
from imageloop.domain.request import PICTURE_FIELDS, Request
from imageloop.domain.result import Image
from imageloop.errors import BadInput, NotFound
from imageloop.pictures import bound, masks

MAX_SIDE = 4096


def read_picture_file(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            return file.read(pictures.MAX_BYTES + 1)  # Enough for the decoder to see that it is too large.
    except (OSError, ValueError) as error:
        raise BadInput(f"{path} can't be read: {getattr(error, 'strerror', error)}") from None


def check_pictures(read: Callable[[str], bytes], request: Request) -> None:
    """That a request's pictures are stored, and that its mask can be used."""

    def stored(uri: str) -> bytes:
        try:
            return read(uri)
        except NotFound:
            field = next(name for name in PICTURE_FIELDS if uri in (getattr(request, name) or ""))
            raise BadInput(f"{field}: the workers' store has no such picture; upload it again") from None

    if request.image and request.mask:
        size = None if request.rerun else request.size  # A rerun may reach its size with no cut.
        with bound.room_for(3 * MAX_SIDE**2):  # First, so that work which waits holds no large file.
            masks.check(stored(request.mask), stored(request.image), request.mask_part, size)
    elif request.image:
        stored(request.image)
    for uri in (*request.references, *request.style_references):
        stored(uri)


def prepared(data: bytes, in_use: Callable[[str], bool] = lambda _: False) -> tuple[bytes, Image]:
    """Upright, in sRGB, at most `MAX_SIDE` a side, and its pixels alone: no location or other metadata."""
    notes, side = PngInfo(), max(pictures.size_of(data))
    if side > MAX_SIDE:
        notes.add_text("Shrunk from", f"{side} px")
    with pictures.room(data, copies=2):
        picture = pictures.read(data, MAX_SIDE)
        if data.startswith(b"\xff\xd8"):
            # A second JPEG changes every pixel. But where the one that 0.2.0 made is in use, another
            # uri would have a batch's rows paid for again.
            earlier = pictures.to_jpeg(picture, quality=95)
            if in_use((image := pictures.describe(earlier)).uri):
                return earlier, image
        data = pictures.to_png(picture, notes)
        return data, pictures.describe(data)


def shrunk_from(data: bytes) -> int | None:
    """A stored picture's longer side as it was sent, if `prepared` shrank it."""
    note = re.search(rb"tEXtShrunk from\0(\d+) px", data[:100])
    return int(note[1]) if note else None
