"""Replies written as `LABEL: value` lines, with or without markdown, or as `<label>value</label>`."""

import re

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
