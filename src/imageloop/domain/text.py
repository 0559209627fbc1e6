"""Making users' and models' words safe to keep and to show."""

import hashlib
import re
from base64 import b64encode
from functools import cache
from html import escape

# Control characters, and the marks that reorder what a reader sees.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Some of Temporal's pages show a backslash as it is, so what would act as Markdown gives way to its likeness.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|~]|(?<!\w)_++|(?<!_)_++(?![^\W_])|:(?=//)")


def digest(text: str) -> str:
    """Any text, such as a workflow id, as a safe key."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int = 400) -> str:
    """A bounded line with no escape codes: for terminals, logs and error messages."""
    return clip(" ".join(_INVISIBLE.sub(" ", text[: limit * 8]).split()), limit)


def markdown_text(text: str, limit: int = 200) -> str:
    full_width = 0xFEE0
    return _MARKDOWN.sub(
        lambda found: "".join(chr(ord(each) + full_width) for each in found[0]), one_line(text, limit)
    )


SHORTEST_KEY = 6  # A placeholder such as "x" is no secret, and would match ordinary words.


def redacted(text: str, key: str) -> str:
    """Services echo keys, in errors and even in replies, escaped in many ways."""
    return _pattern(key).sub("[key]", text) if len(key) >= SHORTEST_KEY else text


@cache
def _pattern(key: str) -> re.Pattern[str]:
    forms = (key, b64encode(key.encode()).decode(), key.partition(":")[2])  # As in basic authentication
    return re.compile("|".join("".join(map(_spellings, form)) for form in forms if len(form) >= SHORTEST_KEY))


def _spellings(character: str) -> str:
    """As it is, or escaped for JSON, a URL or HTML. JSON inside JSON doubles the backslashes."""
    code, backslashes = ord(character), r"\\{1,8}"
    coded = f"{backslashes}u{code:04x}|%{code:02x}|&#x0*{code:x};|&#0*{code};"
    if character.isalnum():
        return f"(?:{character}|(?i:{coded}))"
    return f"(?:(?i:{coded})|{re.escape(escape(character))}|(?:{backslashes})?{re.escape(character)})"
