"""Changing the shapes in any picture as words ask, with an editing model's mistakes."""

import io
import random
import re
from collections.abc import Sequence
from dataclasses import replace

from PIL import Image, ImageDraw

from imageloop.sandbox.canvas import CAPTION, CELLS, also_shown, cell_box, cut_out, draw_shape, stamp
from imageloop.sandbox.scene import COLOURS, Shape, Want, changed, unwanted, wants, without_remarks
from imageloop.sandbox.sight import Bounds, find

SUCCESS = 0.7
_RECOLOUR = re.compile(
    rf"\b(?:make|turn|paint|colou?r) (?:it|them|this|(?:the|my) (?:(?P<old>\w+) )?(?P<noun>\w+?)s?)"
    rf" (?P<new>{'|'.join(COLOURS)})\b"
)


class Sketch:
    """The shapes that a picture will have. Only those in `area` can change."""

    def __init__(self, picture: Image.Image, area: Bounds, chance: random.Random) -> None:
        self.size, self.area, self.chance = picture.size, area, chance
        self.before = {box: shape for shape, box in find(picture)}
        self.shapes = dict(self.before)

    def follow(self, instruction: str, prompt: str) -> bool:
        """Whether any of it was understood."""
        understood, described = False, wants(prompt)
        for clause in re.split(r"[?.;,\n]", instruction.lower()):
            for asked in _RECOLOUR.finditer(clause):
                self.recolour(asked["noun"], asked["old"], asked["new"], described)
            wanted = wants(rest := _RECOLOUR.sub("", clause))
            if not wanted and re.search(r"\bmove\b", rest):
                wanted = [want for want in changed(described, rest) if want.side]
            for want in wanted:
                self.meet(want, [*described, *wants(instruction)])
            for want in unwanted(rest):
                for box in self.within(want.form, want.colour):
                    del self.shapes[box]
            understood |= bool(wanted or unwanted(rest) or rest != clause)
        return understood

    def within(self, form: str | None = None, colour: str | None = None) -> list[Bounds]:
        return [
            box
            for box, shape in self.shapes.items()
            if _overlap(box, self.area) and form in (None, shape.form) and colour in (None, shape.colour)
        ]

    def recolour(self, noun: str | None, old: str | None, new: str, described: list[Want]) -> None:
        """With no noun it is the first thing that the prompt describes, or else all that can change."""
        noun = noun or next((want.noun for want in described if self.within(want.form)), None)
        boxes = self.within(noun and Want(noun).form, old if old in COLOURS else None)
        for box in boxes:
            self.shapes[box] = replace(self.shapes[box], colour=new)
        if not boxes:
            self.add(Want(noun or "shape", new))

    def meet(self, want: Want, all_wanted: list[Want]) -> None:
        def alike() -> list[Shape]:
            return [it for it in self.shapes.values() if replace(want, count=None, side=None).met_by([it])]

        if want.colour and not alike():  # What is there in a colour that nobody asked for was meant as this.
            asked = {each.colour for each in all_wanted if each.form == want.form}
            for box in self.within(want.form):
                if self.shapes[box].colour not in asked:
                    self.shapes[box] = replace(self.shapes[box], colour=want.colour)
        count, sides = want.count or len(alike()) or 1, [shape.side for shape in alike()]
        for box in self.within(want.form, want.colour):
            if len(alike()) > count or want.side not in (None, self.shapes[box].side):
                del self.shapes[box]
        for _ in range(count - len(alike())):
            self.add(want, want.side or (sides[0] if len(set(sides)) == 1 else None))

    def add(self, want: Want, side: str | None = None) -> None:
        left, top, right, bottom = self.area
        cells = [cell_box(cell, self.size) for cell in CELLS]
        places = [it for it in cells if left <= it[0] and top <= it[1] and it[2] <= right and it[3] <= bottom]
        x, y, reach = (left + right) / 2, (top + bottom) / 2, 0.4 * min(right - left, bottom - top)
        free = [
            box
            for box in places or [(x - reach, y - reach, x + reach, y + reach)]
            if not any(_overlap(box, taken) for taken in self.shapes)
        ]
        if free:
            box = self.chance.choice([box for box in free if self._side(box) == side] or free)
            colour = want.colour or self.chance.choice(list(COLOURS))
            self.shapes[box] = Shape(want.form, colour, self._side(box))

    def spoil(self) -> None:
        """A shape takes a wrong colour: if it can, one that the edit was not about."""
        bystanders = [box for box in self.within() if self.before.get(box) == self.shapes[box]]
        if boxes := bystanders or self.within():
            shape = self.shapes[box := self.chance.choice(boxes)]
            colour = self.chance.choice([other for other in COLOURS if other != shape.colour])
            self.shapes[box] = replace(shape, colour=colour)

    def _side(self, box: Bounds) -> str:
        return "left" if box[0] + box[2] < self.size[0] else "right"


def edit(
    image: bytes,
    mask: bytes | None,
    instruction: str,
    prompt: str,
    seed: int,
    success: float = SUCCESS,
    references: Sequence[bytes] = (),
    transparent: bool = False,
) -> bytes:
    """A PNG. Of the edits that go wrong, half change nothing, and half spoil something as they work."""
    chance = random.Random(f"{seed} {instruction}")
    instruction, opened = without_remarks(instruction), Image.open(io.BytesIO(image))
    source = opened.convert("RGBA" if transparent or opened.has_transparency_data else "RGB")
    where = Image.open(io.BytesIO(mask)).convert("L") if mask else Image.new("L", source.size, 255)
    area = where.getbbox() or (0, 0, 1, 1)
    picture, draft = source.copy(), Sketch(source, area, chance)
    pen = ImageDraw.Draw(picture)

    works = chance.random() < success
    if works or chance.random() < 0.5:
        if not draft.follow(instruction, prompt):  # A frame, so that something is seen to happen
            pen.rectangle(area, outline=CAPTION, width=max(min(source.size) // 100, 2))
        for want in also_shown(references, []):
            draft.meet(want, wants(prompt))
        if not works:
            draft.spoil()

    margin = min(source.size) / 50
    for box, shape in draft.before.items():
        if draft.shapes.get(box) != shape:
            wider = box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin
            pen.rectangle(wider, source.getpixel((max(int(wider[0]), 0), max(int(wider[1]), 0))))
    for box, shape in draft.shapes.items():
        if draft.before.get(box) != shape:
            draw_shape(pen, shape, box)
    stamp(picture, references)
    if transparent:
        cut_out(picture)
    # Like a real model, it never gives the very same picture twice.
    pen.point(((area[0] + area[2]) // 2, area[1] + 1), tuple(chance.randbytes(3)))

    buffer = io.BytesIO()
    Image.composite(picture, source, where).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _overlap(one: Bounds, other: Bounds) -> bool:
    return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]
