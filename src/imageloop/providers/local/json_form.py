"""A JSON reply as a form: we write the keys and a model writes the values, each within the schema's bounds.

Left to themselves, small models write no JSON, or repeat one phrase until their tokens run out.
"""

import json
import re
from collections.abc import Callable
from typing import Any

# Given a reply's opening and a test for having written enough, gives what the model writes next.
CarryOn = Callable[[str, Callable[[str], bool]], str]

_STRING = re.compile(r'(?:[^"\\\n]|\\["\\/nt]|\\u[0-9a-fA-F]{4})*+')
_NEXT_ITEM = re.compile(r'"\s*,\s*"')
_BARE_LENGTH = 12


def fill(schema: dict[str, Any], carry_on: CarryOn) -> str:
    reply = "{"
    for number, (name, field) in enumerate(schema["properties"].items()):
        reply += f"{', ' * bool(number)}{json.dumps(name)}:"
        reply += " " + _value(reply, field, carry_on)
    return reply + "}"


def _value(reply: str, field: dict[str, Any], carry_on: CarryOn) -> str:
    opening, read = {"string": (' "', _string), "array": (' ["', _strings)}.get(field["type"], ("", _bare))
    return read(carry_on(reply + opening, lambda text: read(text, field)[1]), field)[0]


# Each of these gives the value as JSON, and whether it is over.


def _string(text: str, field: dict[str, Any]) -> tuple[str, bool]:
    body = _body(text, 0)
    value, limit = json.loads(f'"{body}"', strict=False), field.get("maxLength", len(text) + 1)
    closed = text.startswith(('"', "\n"), len(body))
    return json.dumps(value[:limit], ensure_ascii=False), closed or len(value) >= limit


def _strings(text: str, field: dict[str, Any]) -> tuple[str, bool]:
    items: list[str] = []
    at, over = 0, False
    while not over:
        body = _body(text, at)
        at += len(body)
        over = body in items or len(body) > field["items"].get("maxLength", len(body))
        if over or not text.startswith('"', at):
            break
        items.append(body)
        comma = _NEXT_ITEM.match(text, at)
        over = len(items) == field.get("maxItems") or (not comma and bool(text[at + 1 :].strip(", \n")))
        if not comma:
            break
        at = comma.end()
    return "[" + ", ".join(f'"{item}"' for item in items) + "]", over


def _bare(text: str, _field: dict[str, Any]) -> tuple[str, bool]:
    """As written, number or not: whoever reads the reply decides what it is worth."""
    value, *rest = re.split(r"[,}\n]", text.lstrip())
    return value.strip() or "null", bool(rest) or len(value) > _BARE_LENGTH


def _body(text: str, start: int) -> str:
    match = _STRING.match(text, start)
    return match[0] if match else ""
