"""The fixed forms of a check, and the things that a simple request lists."""

import re

NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
NEGATION = re.compile(r"\b(?:no|not|without|never|nor|none|neither|free of|absent|except)\b|n['’]t\b", re.I)

_THING = re.compile(
    rf"(?:an?|\d\d?|{'|'.join(NUMBERS)})(?: (?!(?:an?|the|or|and)\b)[\w'-]+){{1,4}}|\w\w\w+s", re.I
)
_LEAD_IN = re.compile(r"^(?:an? (?:photo|photograph|picture|image) (?:of|with|showing) )?(?:both )?", re.I)
_AND = r",? and |, "
_RELATION = (
    r" (?:(?:(?:to|on) the )?(?:left|right) of|next to|on top of|in front of"
    r"|above|below|beside|behind|under|near|with|on) "
)


def shows(phrase: str) -> str:
    """The quotes let the phrase be a noun, a sentence or another language."""
    return f'Does this image show "{phrase}"?'


def free_of(phrase: str) -> str:
    return f'Is the image free of "{phrase}"?'


def things_listed(request: str, *, unrelated: bool = False) -> list[str]:
    """Both things of "a cat under a red kite". None, unless the request is such an English list throughout.

    `unrelated` takes only lists joined by commas and "and".
    """
    joint = _AND if unrelated else f"{_AND}|{_RELATION}"
    things = re.split(joint, _LEAD_IN.sub("", request).rstrip(".!"), flags=re.I)
    listed = len(things) > 1 and all(map(_THING.fullmatch, things)) and not NEGATION.search(request)
    return things if listed else []


def rephrased(question: str) -> tuple[list[str], int]:
    return [question + " Answer yes or no."], 1
