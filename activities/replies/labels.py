"""Replies written as `LABEL: value` lines, with or without markdown."""

import re

_BULLET = re.compile(r"(?:[-*+•>]|\d{1,2}[.)])\s++")
_LABEL = re.compile(r"[#*_`\s]*+(\w[\w -]{0,30}+)[*`\"]*+\s*+[:：=][*_]*+(.*)")
_HEADING = re.compile(r"(?:#++\s*+|\*\*)(\w[\w -]{0,30}+)\**+()$")
# Several labels on one line. Only ours count there: any other word and colon may be part of a sentence.
_NEXT_LABEL = re.compile(
    r"(?<=[.,;|]) (?=\**+(?:score|feedback|negative[ _]prompt|q\d++)\**+:)"
    r"|(?<!,) (?=\**+(?:negative[ _]prompt|feedback|q\d++)\**+:)",
    re.I,
)


def labelled(text: str, *, cut_off: bool) -> list[tuple[str, str]]:
    """Each label and its value, which is the rest of the line or else the lines under it."""
    found: list[tuple[str, list[str]]] = []
    under = False
    lines = _NEXT_LABEL.sub("\n", text).split("\n")
    for number, whole in enumerate(lines, 1):
        bullet = _BULLET.match(line := whole.strip())
        line = line[bullet.end() :] if bullet else line
        unfinished = cut_off and number == len(lines)
        if line.startswith("```"):
            continue
        if label := _LABEL.match(line) or _HEADING.match(line):
            value = label[2].strip(" ,;|")
            found.append((label[1], [value] if value and not unfinished else []))
            under = not value
        elif under and unfinished and line:
            found[-1][1].clear()
        elif under and line:
            values = found[-1][1]
            values.append(f", {line}" if bullet and values else f" {line}")
        elif found and found[-1][1]:
            under = False
    return [(label, _unquoted("".join(values).strip(" *`"))) for label, values in found if values]


def _unquoted(value: str) -> str:
    return value[1:-1] if re.fullmatch(r'["“][^"“”]*+["”]', value) else value
