"""How checks are worded, and which things a simple request lists."""

import re

NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
NEGATION = re.compile(r"\b(?:no|not|without|never|nor|none|neither|free of|absent|except)\b|n['’]t\b", re.I)

_THING = re.compile(
    rf"(?:an?|\d\d?|{'|'.join(NUMBERS)})(?: (?!(?:an?|the|or|and)\b)[\w'-]+){{1,4}}|\w\w\w+s", re.I
)
_LEAD_IN = re.compile(r"^(?:an? (?:photo|photograph|picture|image) (?:of|with|showing) )?(?:both )?", re.I)
_SHOWS = re.compile(r'Does this image show "(.+)"\?')
_FREE_OF = re.compile(r'Is the image free of "(.+)"\?')
_IS_THERE = re.compile(r"(?:Is|Are) there (.+?)(?: in th(?:e|is) (?:image|picture))?\?")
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
    """How to put a check to a small model: phrasings whose log-odds are averaged, and the sign of that mean.

    Such a model reads "free of a cat" as "a cat", so it is asked the opposite and the sign turns it round.
    """
    sign = 1
    if unwanted := _FREE_OF.fullmatch(question):
        question, sign = shows(unwanted[1]), -1
    presence = _SHOWS.fullmatch(question) or _IS_THERE.fullmatch(question)
    if not presence or not _THING.fullmatch(thing := presence[1]):
        return [f"{question} Answer yes or no."], sign
    verb = "Is" if re.match(r"(?:an?|one|1) ", thing, re.I) else "Are"
    return [
        f"{verb} there {thing} in the image?",
        f"Can you see {thing} in this picture? Answer yes or no.",
    ], sign
