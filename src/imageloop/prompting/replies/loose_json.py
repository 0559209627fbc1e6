"""JSON as models write it: amid prose, with single quotes, bare words, comments and stray commas.

Repair libraries close a cut-off number and keep only the last of two equal keys, which is guessing.
This reads every character once, keeps every pair, and completes nothing.
"""

import json
import re
from contextlib import suppress
from typing import Any

MAX_DEPTH = 12

_OPENING = re.compile(r"""\{\s*+(?:["'“]|//|\w++\s*+:)""")
_GAP = re.compile(r"(?:[\s,]++|//[^\n]*+|/\*.*?(?:\*/|\Z))*+", re.S)
_KEY = re.compile(r"""["'“]?+([^"'“”:{}\[\],\n]++)["'”]?+\s*+:\s*+""")
# A quote ends a string only where the JSON can go on, so that unescaped quotes inside one survive.
_GOES_ON = (
    r"""[ \t]*+(?:[}\]\r\n]|//|/\*|"\w++":"""
    r"""|,\s*+(?:["'“}\]{\[\d-]|//|/\*|\w++\s*+:|(?:true|false|null)\b))"""
)
_STRINGS = {
    opening: re.compile(rf"{opening}((?:\\.|(?!{closing}{_GOES_ON})[^\\])*+){closing}", re.S)
    for opening, closing in ('""', "''", "“”")
}
_BARE = re.compile(r"<[^<>\n]*+>|(?:(?<=\d),(?=\d)|(?!//|/\*)[^,{}\[\]\n\"])++")
_ESCAPES = re.compile(r"""(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])++|\\'""")
_NUMBER = re.compile(r"-?[0-9]{1,30}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_WORDS = {"true": True, "false": False, "null": None, "none": None}


class Pairs(list[tuple[str, Any]]):
    """An object, with its repeated keys."""


class Broken(ValueError):
    """An object starts, but doesn't end as one."""


def split(text: str) -> tuple[list[Pairs], str]:
    """The objects in `text`, and the prose around them."""
    objects, prose, at = [], [], 0
    while opening := _OPENING.search(text, at):
        prose.append(text[at : opening.start()])
        found, at = _value(text, opening.start(), 0)
        objects.append(found)
    return objects, "\n\n".join([*prose, text[at:]])


def _value(text: str, at: int, depth: int) -> tuple[Any, int]:
    first = text[at : at + 1]
    if first in ("{", "[") and depth < MAX_DEPTH:
        return _container(text, at, depth + 1)
    if not (match := _STRINGS.get(first, _BARE).match(text, at)):
        raise Broken
    return (_ESCAPES.sub(_unescape, match[1]) if first in _STRINGS else _bare(match[0].strip())), match.end()


def _container(text: str, at: int, depth: int) -> tuple[list[Any], int]:
    items: list[Any] = Pairs() if text[at] == "{" else []
    closing = "}" if text[at] == "{" else "]"
    at += 1
    while not text.startswith(closing, at := _after_gap(text, at)):
        if closing == "]":
            item, at = _value(text, at, depth)
            items.append(item)
        elif key := _KEY.match(text, at):
            item, at = _value(text, key.end(), depth)
            items.append((key[1], item))
        else:
            raise Broken
    return items, at + 1


def _after_gap(text: str, at: int) -> int:
    return gap.end() if (gap := _GAP.match(text, at)) else at


def _unescape(escapes: re.Match[str]) -> str:
    return "'" if escapes[0] == r"\'" else str(json.loads(f'"{escapes[0]}"'))


def _bare(word: str) -> Any:
    if _NUMBER.fullmatch(word):
        with suppress(ValueError):
            return json.loads(word)
    return _WORDS.get(word.lower(), word)
