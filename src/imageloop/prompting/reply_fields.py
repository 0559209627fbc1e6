"""From a reply to its named fields, whatever form the model chose: JSON, labelled lines or tags.

json-repair mends an object's syntax, but may not complete or choose a value.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import json_repair

from imageloop.domain.text import one_line
from imageloop.providers.base import Reply
from imageloop.providers.chat_dialect import without_thinking

MAX_ANSWER = 50_000  # Characters. Only plain, valid JSON is read past this.
MAX_WITH_THINKING = 250_000
MAX_FIELD = 32_000  # The longest prompt that a generator reads
MAX_DEPTH = 12

_PLACEHOLDER = re.compile(r"(?:(?:<[^<>]*+>|\[[^\[\]]*+\]|\{\{?[^{}]*+\}\}?)[, ]*+)++|[.…]++|string")
_WRAPPERS = re.compile(
    r"answers?|arguments|assessment|content|critique|data|evaluation|json|output|parameters|properties"
    r"|response|results?|review|verdict"
)
_JSON_TYPES = ("string", "number", "integer", "boolean", "array", "object")


class Pairs(list[tuple[str, Any]]):
    """An object, with its repeated keys."""


class Unreadable(Exception):
    """The reply holds no usable answer. The message tells the model, and the user, why."""


class Declined(Unreadable):
    """The model refused, on policy. Asking again would only press it. The message is its own words."""


@dataclass(frozen=True)
class Several:
    """The value of a field that the reply gives more than once, differently."""

    values: list[Any]


def fields(reply: Reply) -> dict[str, Any]:
    """The reply's fields under snake-case keys, without its reasoning, wrappers and echoed templates.

    Strings are single, bounded lines. A field with conflicting values is a `Several`, which is no JSON type.
    """
    objects, prose = _split(reply)
    pairs = [pair for found in objects for pair in _unwrapped(found)]
    in_json = {key for key, _ in pairs}
    for label, value in labelled(prose, cut_off=reply.cut_off):
        # Prose beside JSON mostly comments on it, but another number there is a second opinion.
        if not _is_template(value) and (_snake(label) not in in_json or value[:1].isdigit()):
            pairs.append((_snake(label), value))
    if not pairs:
        raise Unreadable("it was cut off" if reply.cut_off else "it held no JSON object with an answer")
    return _merged(pairs, 0)


def values(found: dict[str, Any], *names: str) -> list[Any]:
    """Everything that the reply gives under any of these names."""
    given = [found[name] for name in names if found.get(name) is not None]
    return [value for each in given for value in (each.values if isinstance(each, Several) else [each])]


def strings(found: dict[str, Any], name: str) -> list[str] | None:
    """None if the reply gives no such list."""
    given = found.get(name)
    return [each for each in given if isinstance(each, str)] if isinstance(given, list) else None


def answer_text(reply: Reply) -> str:
    """The reply without the model's reasoning."""
    if reply.refusal.strip() and not reply.text.strip():
        raise Unreadable(f"it was a refusal ({one_line(reply.refusal, 120)})")
    if len(reply.text) > MAX_WITH_THINKING or len(text := without_thinking(reply.text)) > MAX_ANSWER:
        raise Unreadable("it was far too long")
    if not text.strip():
        raise Unreadable("it was cut off before the answer" if reply.cut_off else "it held no answer")
    return text


def whole_words(text: str, max_length: int | None) -> str:
    """A server that enforces a schema's `maxLength` closes the string wherever it stands."""
    # Cleaning has taken off a final space, if there was one: then the text is shorter and its word whole.
    if len(text) == max_length and text[-1].isalnum() and " " in text:
        return text.rpartition(" ")[0].rstrip(",;:- ") or text
    return text


def _split(reply: Reply) -> tuple[list[Pairs], str]:
    with suppress(ValueError, RecursionError):
        whole = json.loads(reply.text, object_pairs_hook=Pairs, strict=False)
        if isinstance(whole, Pairs):
            if reply.text.count(",") > MAX_ANSWER:
                raise Unreadable("it was far too long")
            return [whole], ""
        if isinstance(whole, str):  # Encoded twice
            reply = Reply(whole, cut_off=reply.cut_off)
    try:
        return split_objects(answer_text(reply))
    except (ValueError, RecursionError):
        raise Unreadable("it was cut off" if reply.cut_off else "its JSON was broken") from None


def _unwrapped(pairs: Pairs, depth: int = 0) -> Iterator[tuple[str, Any]]:
    for name, value in pairs:
        key = _snake(name)
        if _is_template(value):
            continue
        if isinstance(value, Pairs) and depth < MAX_DEPTH:
            namesake = any(_snake(inner) == key for inner, _ in value)
            if namesake or len(pairs) == 1 or _WRAPPERS.fullmatch(key):
                yield from _unwrapped(value, depth + 1)
            if namesake:
                continue
        yield key, value


def _is_template(value: Any) -> bool:
    """Our own example or schema, echoed back."""
    if isinstance(value, Pairs):
        inside = dict(value)
        return inside.get("type") in _JSON_TYPES and not {"value", "properties"} & inside.keys()
    return isinstance(value, str) and bool(_PLACEHOLDER.fullmatch(value.strip()))


def _merged(pairs: Iterable[tuple[str, Any]], depth: int) -> dict[str, Any]:
    seen: dict[str, dict[str, Any]] = {}
    for key, raw in pairs:
        value = _cleaned(raw, depth + 1)
        seen.setdefault(key, {})[repr(value)] = value
    distinct = {key: list(found.values()) for key, found in seen.items()}
    return {key: found[0] if len(found) == 1 else Several(found) for key, found in distinct.items()}


def _cleaned(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise Unreadable("its JSON was nested too deeply")
    if isinstance(value, Pairs):
        return _merged(((_snake(key), inner) for key, inner in value), depth)
    if isinstance(value, list):
        return [_cleaned(item, depth + 1) for item in value]
    return one_line(value, MAX_FIELD) if isinstance(value, str) else value


def _snake(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[:80]))).lower()


MAX_REPAIRED = 5000  # Characters. Repairing can take quadratic time.

_OPENING = re.compile(r"""\{\s*+(?:["'“]|//|\w++\s*+:)""")
_STRING = r"""(?<=[:,\[])\s*+(?:"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\]|\b'\b)*+'?)"""
_BRACE = re.compile(rf"{_STRING}|(?P<opens>\{{)|(?P<closes>\}})")
_BARE_VALUE = re.compile(rf"""{_STRING}|(?<=:)\s*+(?P<bare>[-.<\d](?:,\d|(?!//|/\*)[^,{{}}\[\]\n"])*+)""")


def split_objects(text: str) -> tuple[list[Pairs], str]:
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


_BULLET = re.compile(r"(?:[-*+•>]|\d{1,2}[.)])\s++")
_LABEL = re.compile(
    r"[#*_`\"\s]*+(\w[\w -]{0,30}+)(?:\(0(?:\.0)? ?(?:-|to) ?1(?:\.0)?\))?[*`\"]*+\s*+[:：=][*_]*+(.*)"
)
_ELEMENT = re.compile(r"<(\w{1,30})>([^<>]*+)</\1>")
_HEADING = re.compile(r"(?:#++\s*+|\*\*)(\w[\w -]{0,30}+)\**+()$")
# Several labels on one line. Only ours count there: any other word and colon may be part of a sentence.
_NEXT_LABEL = re.compile(
    r"(?<=[.,;|]) (?=\**+(?:score|feedback|negative[ _]prompt|q\d++)\**+:)"
    r"|(?<!,) (?=\**+(?:negative[ _]prompt|feedback|q\d++)\**+:)",
    re.I,
)


def labelled(text: str, *, cut_off: bool) -> list[tuple[str, str]]:
    """Each label and its value: the rest of its line, and the lines that carry it on."""
    found: list[tuple[str, list[str]]] = []
    is_open = False
    for whole in _NEXT_LABEL.sub("\n", _ELEMENT.sub(r"\n\1: \2\n\n", text)).split("\n"):
        bullet = _BULLET.match(line := whole.strip())
        line = line[bullet.end() :] if bullet else line
        if label := _LABEL.match(line) or _HEADING.match(line):
            found.append((label[1], [label[2].strip()] if label[2].strip() else []))
            is_open = True
        elif is_open and not line.startswith("```"):
            lines = found[-1][1]
            if lines and not (bullet or line[:1].islower() or (line and lines[-1].endswith(","))):
                is_open = False
            elif line:
                lines.append(f", {line}" if bullet and lines else f" {line}")
    # A value that runs up to the cut is unfinished, and may have been correcting an earlier one.
    unfinished = found[-1][0].lower() if cut_off and is_open else None
    return [
        (name, _unquoted("".join(lines).strip(" *`,;|")))
        for name, lines in found
        if lines and name.lower() != unfinished
    ]


def _unquoted(value: str) -> str:
    return value[1:-1] if re.fullmatch(r'["“][^"“”]*+["”]', value) else value
