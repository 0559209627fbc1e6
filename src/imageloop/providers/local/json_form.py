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
_FIRST_ITEM = re.compile(r'\s*"')
_FLAT_OBJECT = re.compile(r'[\s,]*+(\{(?:"(?:[^"\\]|\\.)*+"|[^{}"])*+\})')
_BARE_LENGTH = 12
_OBJECT_LENGTH = 800


def fill(schema: dict[str, Any], carry_on: CarryOn) -> str:
    reply = "{"
    for number, (name, field) in enumerate(schema["properties"].items()):
        reply += f", {json.dumps(name)}:" if number else f"{json.dumps(name)}:"
        reply += " " + _value(reply, field, carry_on)
    return reply + "}"


def _value(reply: str, field: dict[str, Any], carry_on: CarryOn) -> str:
    forms = {"string": (' "', _string), "array": (" [", _strings)}
    opening, read = forms.get(field.get("type", ""), ("", _bare))
    if field.get("items", {}).get("type") == "object":
        opening, read = ' [{"', _objects
    return read(carry_on(reply + opening, lambda text: read(text, field)[1]), field)[0]


# Each of these gives the value as JSON, and whether it is over.


def _string(text: str, field: dict[str, Any]) -> tuple[str, bool]:
    body = _body(text, 0)
    value, limit = json.loads(f'"{body}"', strict=False), field.get("maxLength", len(text) + 1)
    closed = text.startswith(('"', "\n"), len(body))
    return json.dumps(value[:limit], ensure_ascii=False), closed or len(value) >= limit


def _strings(text: str, field: dict[str, Any]) -> tuple[str, bool]:
    items: list[str] = []
    if not (first := _FIRST_ITEM.match(text)):
        return "[]", bool(text.strip()) or len(text) > _BARE_LENGTH
    at, over = first.end(), False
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


def _objects(text: str, field: dict[str, Any]) -> tuple[str, bool]:
    """Written in one go, as a call for each of their values would read the whole request again."""
    items: list[str] = []
    rest = '{"' + text
    while match := _FLAT_OBJECT.match(rest):
        rest = rest[match.end() :]
        repeated = match[1] in items
        items += [] if repeated else [match[1]]
        if repeated or len(items) == field.get("maxItems") or rest.lstrip(", \n").startswith("]"):
            return f"[{', '.join(items)}]", True
    # Left broken: a list that silently ended here would pass for the whole.
    return f"[{', '.join(items)}{rest}", len(rest) > _OBJECT_LENGTH


def _bare(text: str, _field: dict[str, Any]) -> tuple[str, bool]:
    """As written, number or not: whoever reads the reply decides what it is worth."""
    value, *rest = re.split(r"[,}\n]", text.lstrip())
    return value.strip() or "null", bool(rest) or len(value) > _BARE_LENGTH


def _body(text: str, start: int) -> str:
    match = _STRING.match(text, start)
    return match[0] if match else ""
