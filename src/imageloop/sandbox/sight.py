"""Reading shapes back from a picture's pixels, wherever they are and whatever lies behind them."""

import re
from dataclasses import dataclass

from PIL import Image, ImageChops

from imageloop.sandbox.scene import COLOURS, Shape

Bounds = tuple[float, float, float, float]
GLANCE = 160  # The shorter side, in pixels, of the copy that is read
TOLERANCE = 24  # Out of 255: room for JPEG's noise, and little for a photo's colours
SPREAD = 36  # For the rest of a shape that has such pixels, or noise would eat holes into it
SMALLEST = 0.03  # Of the shorter side
_RUN = re.compile(rb"([^\0])\1*", re.DOTALL)


@dataclass
class Blob:
    """Touching pixels of one colour."""

    colour: int
    left: int
    top: int
    right: int
    bottom: int
    area: int = 0


def find(picture: Image.Image) -> list[tuple[Shape, Bounds]]:
    scale = max(min(picture.size) / GLANCE, 1)
    size = round(picture.width / scale), round(picture.height / scale)
    found = []
    small = picture.resize(size, Image.Resampling.NEAREST).convert("RGB")
    close = _numbered(small, TOLERANCE)
    for blob in _blobs(_numbered(small, SPREAD)):
        width, height = blob.right - blob.left, blob.bottom - blob.top
        filled = blob.area / (width * height)
        if min(width, height) >= max(SMALLEST * min(size), width / 2, height / 2, 3) and filled > 0.4:
            part = close.crop((blob.left, blob.top, blob.right, blob.bottom))
            if 2 * part.histogram()[blob.colour] < blob.area:
                continue
            form = "square" if filled > 0.9 else "circle" if filled > 0.67 else "triangle"
            side = "left" if blob.left + blob.right < size[0] else "right"
            box = blob.left * scale, blob.top * scale, blob.right * scale, blob.bottom * scale
            found.append((Shape(form, list(COLOURS)[blob.colour - 1], side), box))
    return found


def _numbered(picture: Image.Image, tolerance: int) -> Image.Image:
    """Each pixel as the number of its colour, from 1; 0 where it is near none."""
    palette = Image.new("P", (1, 1))
    palette.putpalette([part for rgb in [(255, 255, 255), *COLOURS.values()] for part in rgb])
    numbered = picture.quantize(palette=palette, dither=Image.Dither.NONE)
    for channel in ImageChops.difference(picture, numbered.convert("RGB")).split():
        numbered.paste(0, mask=channel.point([0] * tolerance + [255] * (256 - tolerance)))
    return numbered


def _blobs(numbered: Image.Image) -> list[Blob]:
    """Row by row: a run of one colour joins the largest blob that it touches above. Shapes are convex."""
    pixels, width = numbered.tobytes(), numbered.width
    blobs: list[Blob] = []
    above: list[tuple[int, int, Blob]] = []
    for y in range(numbered.height):
        row = []
        for run in _RUN.finditer(pixels[y * width : (y + 1) * width]):
            (start, end), colour = run.span(), run[0][0]
            touched = [
                it for left, right, it in above if it.colour == colour and left < end and start < right
            ]
            if not touched:
                blobs.append(Blob(colour, start, y, end, y))
            blob = max(touched, key=lambda it: it.area, default=blobs[-1])
            blob.left, blob.right, blob.bottom = min(blob.left, start), max(blob.right, end), y + 1
            blob.area += end - start
            row.append((start, end, blob))
        above = row
    return blobs
