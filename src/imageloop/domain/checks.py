"""A check is a yes/no question about a picture. "Yes" always passes."""

import re
from typing import Literal

from pydantic import Field

from imageloop.domain.model import Model

# The refiner writes these.
WrittenKind = Literal[
    "object",
    "attribute",
    "count",
    "position",
    "relation",
    "lettering",
    "absent",
    "style",
    "defect",
    "transparent",
]
# These need no refiner: the whole request, a user's own question, a hex colour, a match with the reference
# pictures, and the rest of an edited picture.
CheckKind = WrittenKind | Literal["request", "own", "colour", "likeness", "preserved"]
Relation = Literal["left of", "right of", "above", "below"]


class Question(Model):
    question: str
    kind: CheckKind | None = None  # None in format 1
    quote: str = ""  # The user's words that ask for it
    subject: str | None = None
    relation: Relation | None = None
    object: str | None = None
    count: int | None = None
    # The exact lettering, or a colour's hex code
    text: str | None = Field(default=None, exclude_if=lambda text: text is None)


TRANSPARENT = Question(kind="transparent", question="Is the background transparent?")
# A mark after a digit is for inches.
QUOTED = re.compile(r"""(?<!\d)["“„«「]([^"“”„«»「」]{1,200})["”“»」]|(?<!\w)['‘](\S.{0,200}?)['’](?!\w)""")
# In any other language, the refiner's kind `transparent` says it.
_TRANSPARENCY = re.compile(
    r"(?:\b(?:on|with|against|over|and) )?(?:\b(?:an?|the|its) )?\b(?:fully |completely )?"
    r"(transparent (?:background|backdrop|bg|png)|alpha channel|png with transparency"
    r"|background (?:is |must be |should be )?(?:fully |completely )?transparent)\b",
    re.I,
)
_COLOURED = re.compile(
    r"(#(?:[0-9a-f]{3}){1,2}) (?:background|backdrop|bg)\b"
    r"|\b(?:background|backdrop|bg)(?: colou?r)?(?::| of| is| in)? (#[0-9a-f]{6})\b",
    re.I,
)
# "Not" reaches across a preposition, and "no" does not: "no border on a transparent background".
_DENIAL = re.compile(
    r"(?:(?:\bnot|\bnever|n['’]t)(?: (?!(?:and|but) )\w+){0,2}(?: (?:on|with|against|over))?"
    r"|\b(?:no|without|avoid|replace|(?:instead|free|rid) of)"
    r"(?: (?!(?:and|but|on|in|with|by|against|over) )\w+){0,2}(?: such as| like)?)"
    r"(?: (?:an?|the|its))?(?: fully| completely)? ?$|non-$",
    re.I,
)


def is_denied(text: str, at: int) -> bool:
    """Whether the words just before this place say that it is not wanted."""
    return bool(_DENIAL.search(text[max(at - 60, 0) : at]))


def asks_for_transparency(text: str) -> bool:
    return without_transparency(text) != text


def background_colour(text: str) -> str | None:
    """The hex code, where the words plainly ask for a background of one."""
    wanted = (it for it in _COLOURED.finditer(text) if not is_denied(text, it.start()))
    return next((it[1] or it[2] for it in wanted), None)


def without_transparency(text: str) -> str:
    """For a critic, which is shown white where a picture is clear. Words in quotation marks ask nothing."""

    def rest(found: re.Match[str]) -> str:
        at = found.start(1)
        is_quoted = any(each.start() < at < each.end() for each in QUOTED.finditer(text))
        return found[0] if is_quoted or is_denied(text, at) else ""

    return _TRANSPARENCY.sub(rest, text)
