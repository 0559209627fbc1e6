"""The JSON objects in a reply. json-repair mends their syntax, but may not complete or choose a value."""

import json
import re
from contextlib import suppress
from typing import Any

import json_repair

MAX_REPAIRED = 5000  # Characters. Repairing can take quadratic time.

_OPENING = re.compile(r"""\{\s*+(?:["'“]|//|\w++\s*+:)""")
_STRING = r"""(?<=[:,\[])\s*+(?:"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\]|\b'\b)*+'?)"""
_BRACE = re.compile(rf"{_STRING}|(?P<opens>\{{)|(?P<closes>\}})")
_BARE_VALUE = re.compile(rf"""{_STRING}|(?<=:)\s*+(?P<bare>[-.<\d](?:,\d|(?!//|/\*)[^,{{}}\[\]\n"])*+)""")


class Pairs(list[tuple[str, Any]]):
    """An object, with its repeated keys."""


def split(text: str) -> tuple[list[Pairs], str]:
    """The objects in `text`, and the prose around them. A `ValueError` if one is cut off or past repair."""
    objects, prose, at = [], [], 0
    while opening := _OPENING.search(text, at):
        prose.append(text[at : opening.start()])
        at = _end_of_object(text, opening.start())
        objects.append(_load(text[opening.start() : at]))
    return objects, "\n\n".join([*prose, text[at:]])


def _end_of_object(text: str, start: int) -> int:
    depth = 0
    for token in _BRACE.finditer(text, start):
        depth += bool(token["opens"]) - bool(token["closes"])
        if not depth:
            return token.end()
    raise ValueError("the object is cut off")


def _load(text: str) -> Pairs:
    with suppress(ValueError):
        return Pairs(json.loads(text, object_pairs_hook=Pairs, strict=False))
    if len(text) > MAX_REPAIRED:
        raise ValueError("too long to repair")
    # Unquoted, "1%" and "1 out of 10" would be repaired to a perfect 1.
    text = _BARE_VALUE.sub(lambda token: json.dumps(token["bare"]) if token["bare"] else token[0], text)
    repaired = json_repair.repair_json(text)
    found = json.loads(repaired, object_pairs_hook=Pairs)
    # Of two equal keys it keeps the last, and the other's colon goes missing.
    if not isinstance(found, Pairs) or repaired.count(":") < text.count(":"):
        raise ValueError("the repair lost a field")
    return found
