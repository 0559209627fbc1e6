"""What words ask for in the toy world, and whether some shapes meet it."""

import re
import zlib
from dataclasses import dataclass, replace

COLOURS = {
    "red": (222, 52, 52),
    "orange": (245, 140, 30),
    "yellow": (245, 215, 40),
    "green": (50, 165, 80),
    "blue": (45, 105, 225),
    "purple": (140, 70, 190),
    "pink": (245, 140, 190),
    "black": (30, 30, 35),
}
FORMS = ("circle", "square", "triangle")
NUMBERS = ("one", "two", "three", "four", "five")

_THING = re.compile(
    rf"\b(?:(?P<count>{'|'.join(NUMBERS)}|[1-5]) )?"
    rf"(?:(?P<colour>{'|'.join(COLOURS)})\b(?: (?P<noun>[a-z]+?)s?\b)?|(?P<form>{'|'.join(FORMS)})s?\b)"
    r"(?: (?:is |are )?(?:on|to) the (?P<side>left|right)(?P<of> of)?)?"
)


@dataclass(frozen=True)
class Shape:
    form: str
    colour: str
    side: str


@dataclass(frozen=True)
class Want:
    noun: str
    colour: str | None = None
    count: int | None = None
    side: str | None = None

    @property
    def form(self) -> str:
        """Anything else, such as a cat, is drawn as one of the three."""
        return self.noun if self.noun in FORMS else FORMS[zlib.crc32(self.noun.encode()) % len(FORMS)]

    def met_by(self, shapes: list[Shape]) -> bool:
        alike = [each for each in shapes if each.form == self.form and self.colour in (None, each.colour)]
        placed = all(self.side in (None, each.side) for each in alike)
        return bool(alike) and placed and self.count in (None, len(alike))

    def parts(self) -> list["Want"]:
        """Each thing that must hold, on its own."""
        plain = Want(self.noun, self.colour)
        parts = [Want(self.noun), plain, replace(plain, count=self.count), replace(plain, side=self.side)]
        return list(dict.fromkeys(parts))

    def __str__(self) -> str:
        noun = f"{self.noun}s" if (self.count or 1) > 1 else self.noun
        count = (
            NUMBERS[self.count - 1] if self.count else "an" if (self.colour or noun)[0] in "aeiou" else "a"
        )
        return " ".join(filter(None, [count, self.colour, noun, self.side and f"on the {self.side}"]))


def wants(text: str) -> list[Want]:
    found: dict[tuple[str, str | None], Want] = {}
    facing = None
    for match in _THING.finditer(text.lower()):
        word = match["count"]
        count = word and (NUMBERS.index(word) + 1 if word in NUMBERS else int(word))
        want = Want(
            match["noun"] or match["form"] or "shape", match["colour"], count or None, match["side"] or facing
        )
        found.setdefault((want.noun, want.colour), want)
        facing = opposite(match["side"]) if match["of"] else None
    return list(found.values())


def opposite(side: str) -> str:
    return "left" if side == "right" else "right"
