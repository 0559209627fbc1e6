"""A critic's overall score. It is read as written or not at all: never guessed, defaulted or clamped."""

import re
from typing import Any, NamedTuple

from imageloop.domain.text import clip
from imageloop.prompting.replies.reading import Unreadable, answer_text, fields, values, whole_words
from imageloop.providers.base import Reply

MAX_FEEDBACK = 400

_NUMBER = r"(?:\d{1,9}+(?:\.\d++|,\d{1,2}+(?!\d))?|0,\d++|\.\d++)"
_SCORE = re.compile(
    rf"(?P<number>{_NUMBER})\** ?(?:(?P<percent>%|percent)|\(?(?:/|out of) ?(?P<scale>{_NUMBER})\)?)?\**"
    r"(?P<remark>\.|[.,;] \D++| ?[-–—(]\D++)?",
    re.I,
)
_SCALE = re.compile(rf"(?:0 ?(?:-|to) ?)?({_NUMBER})")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


class Critique(NamedTuple):
    score: float
    feedback: str


def read_score(reply: Reply, max_length: int | None = None) -> Critique:
    """`max_length` is what the schema allowed the feedback."""
    found = _fields_or_lone_score(reply)
    scales = values(found, "out_of", "max_score", "max", "scale") or [None]
    given = values(found, "score", "final_score", "overall_score")
    scores = {_share(score, scale) for score in given[:20] for scale in scales[:20]}
    if not scores:
        raise Unreadable("it held no score")
    if len(scores) > 1 or len(given) > 20:
        raise Unreadable("it held several different scores")
    said = (values(found, "feedback") or values(found, "critique", "comment", "reason") or [""])[-1]
    feedback = "; ".join(
        part for part in (said if isinstance(said, list) else [said]) if isinstance(part, str)
    )
    return Critique(scores.pop(), clip(whole_words(feedback, max_length), MAX_FEEDBACK))


def _fields_or_lone_score(reply: Reply) -> dict[str, Any]:
    try:
        return fields(reply)
    except Unreadable:
        text = answer_text(reply).strip(" \r\n*`").translate(_FULL_WIDTH)
        lone = _SCORE.fullmatch(text)
        if not lone or reply.cut_off or lone["remark"] not in (None, "."):
            raise
        return {"score": text}


def _share(score: Any, scale: Any) -> float:
    if isinstance(score, dict):
        score, scale = score.get("value"), score.get("out_of", score.get("max", score.get("scale", scale)))
    top = 1.0
    if scale is not None:
        top = _number(stated[1]) if (stated := _SCALE.fullmatch(str(scale))) else 0
    if isinstance(score, str) and (match := _SCORE.fullmatch(score.translate(_FULL_WIDTH))):
        if match["percent"] or match["scale"]:
            score, top = _number(match["number"]), _number(match["scale"] or "100")
        # "0." is cut off; "1 (poor)" is on a scale.
        elif not match["remark"] or 0 < _number(match["number"]) < 1:
            score = _number(match["number"])
    if isinstance(score, bool) or not isinstance(score, int | float) or not top or not 0 <= score <= top:
        raise Unreadable("its score was not a number from 0 to 1")
    return abs(score) if top == 1 and isinstance(score, float) else round(abs(score) / top, 12)


def _number(text: str) -> float:
    return float(text.replace(",", "."))
