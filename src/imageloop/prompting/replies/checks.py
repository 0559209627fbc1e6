"""A refiner's typed checks."""

from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from imageloop.domain.checks import Question, Relation, WrittenKind
from imageloop.domain.text import clip
from imageloop.prompting.replies.reading import Unreadable, fields, strings
from imageloop.providers.base import Reply

MAX_OFFERED = 48
MAX_QUESTION = 600
MAX_NAME = 80


class Written(NamedTuple):
    checks: list[Question]
    replaced: list[str] | None = None  # The user's lines that a change overrules; None if it didn't say
    steering: Sequence[str] = ()  # Words of the style that no picture could be checked for


def read_checks(reply: Reply) -> Written:
    found = fields(reply)
    offered = found.get("checks")
    if not isinstance(offered, list) or not all(_has_a_question(each) for each in offered):
        raise Unreadable('"checks" must be a list of objects, each with a kind, a quote and a question')
    if len(offered) > 4 * MAX_OFFERED:
        raise Unreadable("it held far too many checks")
    checks = list(map(_check, offered))
    if checks and not any(check.kind for check in checks):  # A weak model fills in the form with chatter.
        raise Unreadable("each check needs one of the kinds")
    return Written(checks, strings(found, "replaced"), strings(found, "steering") or ())


def _has_a_question(offered: Any) -> bool:
    return isinstance(offered, dict) and bool(_text(offered.get("question")))


def _check(offered: dict[str, Any]) -> Question:
    """A field that makes no sense is left out: the critic can still answer the question."""
    kind, relation = (_text(offered.get(name)).lower().replace("_", " ") for name in ("kind", "relation"))
    count = str(offered.get("count"))
    return Question.model_validate(
        {
            "kind": kind if kind in get_args(WrittenKind) else None,
            "quote": _text(offered.get("quote")),
            "question": clip(offered["question"], MAX_QUESTION),
            "subject": _name(offered.get("subject")),
            "relation": relation if relation in get_args(Relation) else None,
            "object": _name(offered.get("object")),
            "count": int(count) if count.isdecimal() and len(count) < 4 else None,
        }
    )


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _name(value: Any) -> str | None:
    name = _text(value)
    return name if 0 < len(name) <= MAX_NAME and name.lower() not in ("null", "none") else None
