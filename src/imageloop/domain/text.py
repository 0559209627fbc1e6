"""Making users' and models' words safe to keep and to show."""

import re

# Control characters, and the marks that reorder what a reader sees.
_INVISIBLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"[!-/:-@\[-`{-~]")


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def one_line(text: str, limit: int = 400) -> str:
    """A bounded line with no escape codes: for terminals, logs and error messages."""
    return clip(" ".join(_INVISIBLE.sub(" ", text[: limit * 8]).split()), limit)


def markdown_text(text: str, limit: int = 200) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text, limit))
