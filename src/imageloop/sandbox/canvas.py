"""Drawing shapes with a diffusion model's mistakes."""

import io
import json
import random
import re
from collections.abc import Sequence
from dataclasses import asdict

from PIL import Image, ImageChops, ImageColor, ImageDraw, ImageOps, PngImagePlugin

from imageloop.sandbox.scene import COLOURS, FORMS, Shape, Want, opposite, wants
from imageloop.sandbox.sight import Bounds, find

PAPER, CAPTION = (246, 243, 236), (120, 115, 105)
COLUMNS, ROWS = 4, 3
CELLS = [(column, row) for column in range(COLUMNS) for row in range(ROWS)]
REACH = 0.4  # From a shape's middle to its edge, in cells
WRONG_COLOUR, WRONG_COUNT, WRONG_SIDE = 0.2, 0.35, 0.35
# In a prompt for AUTOMATIC1111, a "#" has become a space.
_CODE = r" [# ]((?:[0-9a-f]{3}){1,2})\b"
_PAPER = re.compile(rf"{_CODE} background|background(?: of| is)?{_CODE}", re.I)


def paint(
    prompt: str, seed: int, size: tuple[int, int], references: Sequence[bytes] = (), transparent: bool = False
) -> bytes:
    """A PNG. Its text chunk `sandbox` lists what was drawn; the critic never gets that."""
    chance = random.Random(f"{seed} {prompt}")
    free = chance.sample(CELLS, len(CELLS))
    code = _PAPER.search(f" {prompt}")
    mode = "RGBA" if transparent else "RGB" if references else "P"
    picture = Image.new(mode, size, ImageColor.getrgb(f"#{code[1] or code[2]}") if code else PAPER)
    pen = ImageDraw.Draw(picture)
    drawn = []
    for want in also_shown(references, wants(prompt)) or [Want(chance.choice(FORMS))]:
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
            draw_shape(pen, drawn[-1], cell_box(cell, size))
    corner = (size[0] / 2, size[1] * 0.955)
    pen.text(corner, "imageloop sandbox", CAPTION, anchor="mm", font_size=max(min(size) // 24, 6))
    stamp(picture, references)
    if transparent:
        cut_out(picture)

    notes, buffer = PngImagePlugin.PngInfo(), io.BytesIO()
    notes.add_text("sandbox", json.dumps([asdict(shape) for shape in drawn]))
    picture.save(buffer, "PNG", pnginfo=notes, compress_level=1)
    return buffer.getvalue()


def cut_out(picture: Image.Image) -> None:
    """Whatever has the colour of the top left corner becomes clear."""
    colours = picture.convert("RGB")
    apart = ImageChops.difference(colours, Image.new("RGB", picture.size, colours.getpixel((0, 0))))
    solid = apart.convert("L").point([0] * 4 + [255] * 252)
    picture.putalpha(ImageChops.darker(solid, picture.getchannel("A")))


def also_shown(references: Sequence[bytes], wanted: list[Want]) -> list[Want]:
    """What is wanted, and one of each other shape in the references."""
    shown = dict.fromkeys(Want(shape.form, shape.colour) for each in references for shape in look(each))
    named = {Want(want.form, want.colour) for want in wanted}
    return [*wanted, *(want for want in shown if want not in named)]


def stamp(picture: Image.Image, references: Sequence[bytes]) -> None:
    """A reference may be a photo, which the sandbox can't draw, so each goes into the corner as it is."""
    side = max(min(picture.size) // 16, 1)
    for number, reference in enumerate(references):
        small = ImageOps.fit(Image.open(io.BytesIO(reference)).convert("RGB"), (side, side))
        picture.paste(small, (number * side, picture.height - side))


def look(data: bytes) -> list[Shape]:
    return [shape for shape, _ in find(Image.open(io.BytesIO(data)))]


def draw_shape(pen: ImageDraw.ImageDraw, shape: Shape, box: Bounds) -> None:
    left, top, right, bottom = box
    if shape.form == "triangle":
        pen.polygon([((left + right) / 2, top), (right, bottom), (left, bottom)], COLOURS[shape.colour])
    else:
        (pen.ellipse if shape.form == "circle" else pen.rectangle)(box, COLOURS[shape.colour])


def _side(cell: tuple[int, int]) -> str:
    return "left" if cell[0] < COLUMNS / 2 else "right"


def cell_box(cell: tuple[int, int], size: tuple[int, int]) -> Bounds:
    width, height = size[0] / COLUMNS, size[1] * 0.92 / ROWS
    x, y, reach = (cell[0] + 0.5) * width, (cell[1] + 0.5) * height, REACH * min(width, height)
    return x - reach, y - reach, x + reach, y + reach
