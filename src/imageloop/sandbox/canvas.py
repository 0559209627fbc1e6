"""Drawing shapes with a diffusion model's mistakes, and reading them back from the pixels."""

import io
import json
import math
import random
from dataclasses import asdict

from PIL import Image, ImageDraw, PngImagePlugin

from imageloop.sandbox.scene import COLOURS, FORMS, Shape, Want, opposite, wants

PAPER, CAPTION = (246, 243, 236), (120, 115, 105)
COLUMNS, ROWS = 4, 3
CELLS = [(column, row) for column in range(COLUMNS) for row in range(ROWS)]
REACH = 0.4  # From a shape's middle to its edge, in cells
WRONG_COLOUR, WRONG_COUNT, WRONG_SIDE = 0.2, 0.35, 0.35


def paint(prompt: str, seed: int, size: tuple[int, int]) -> bytes:
    """A PNG. Its text chunk `sandbox` lists what was drawn; the critic never gets that."""
    chance = random.Random(f"{seed} {prompt}")
    free = chance.sample(CELLS, len(CELLS))
    picture = Image.new("P", size, PAPER)
    pen = ImageDraw.Draw(picture)
    drawn = []
    for want in wants(prompt) or [Want(chance.choice(FORMS))]:
        colour, count, side = want.colour, want.count or 1, want.side
        if not colour or chance.random() < WRONG_COLOUR:
            colour = chance.choice([other for other in COLOURS if other != colour])
        if count > 1 and chance.random() < WRONG_COUNT:
            count += chance.choice((-1, 1))
        if side and chance.random() < WRONG_SIDE:
            side = opposite(side)
        for cell in [cell for cell in free if side in (None, _side(cell))][:count]:
            free.remove(cell)
            drawn.append(Shape(want.form, colour, _side(cell)))
            _draw(pen, drawn[-1], _box(cell, size))
    corner = (size[0] / 2, size[1] * 0.955)
    pen.text(corner, "imageloop sandbox", CAPTION, anchor="mm", font_size=max(min(size) // 24, 6))

    notes, buffer = PngImagePlugin.PngInfo(), io.BytesIO()
    notes.add_text("sandbox", json.dumps([asdict(shape) for shape in drawn]))
    picture.save(buffer, "PNG", pnginfo=notes, compress_level=1)
    return buffer.getvalue()


def look(data: bytes) -> list[Shape]:
    picture = Image.open(io.BytesIO(data)).convert("RGB")

    def colour_at(box: tuple[float, float, float, float], across: float, down: float) -> str | None:
        left, top, right, bottom = box
        pixel = picture.getpixel((int(left + (right - left) * across), int(top + (bottom - top) * down)))
        assert isinstance(pixel, tuple)
        palette = [(PAPER, None), *((rgb, name) for name, rgb in COLOURS.items())]
        return min(palette, key=lambda entry: math.dist(entry[0], pixel))[1]

    shapes = []
    for cell in CELLS:
        box = _box(cell, picture.size)
        if colour := colour_at(box, 0.5, 0.6):
            corner, shoulder = colour_at(box, 0.07, 0.07), colour_at(box, 0.22, 0.25)
            form = "square" if corner == colour else "circle" if shoulder == colour else "triangle"
            shapes.append(Shape(form, colour, _side(cell)))
    return shapes


def _draw(pen: ImageDraw.ImageDraw, shape: Shape, box: tuple[float, float, float, float]) -> None:
    left, top, right, bottom = box
    if shape.form == "triangle":
        pen.polygon([((left + right) / 2, top), (right, bottom), (left, bottom)], COLOURS[shape.colour])
    else:
        (pen.ellipse if shape.form == "circle" else pen.rectangle)(box, COLOURS[shape.colour])


def _side(cell: tuple[int, int]) -> str:
    return "left" if cell[0] < COLUMNS / 2 else "right"


def _box(cell: tuple[int, int], size: tuple[int, int]) -> tuple[float, float, float, float]:
    width, height = size[0] / COLUMNS, size[1] * 0.92 / ROWS
    x, y, reach = (cell[0] + 0.5) * width, (cell[1] + 0.5) * height, REACH * min(width, height)
    return x - reach, y - reach, x + reach, y + reach
