"""A critic's yes/no answers, as probabilities of "yes"."""

import math
import re
from bisect import bisect_right
from itertools import accumulate
from typing import Any

from imageloop.prompting.replies.reading import Unreadable, answer_text, fields, values
from imageloop.providers.base import Reply, Token

HIGHEST_NO = 0.49  # However unsure, a "no" stays under a remote critic's default threshold.
NO_LOGPROB = -1000  # Servers write -9999 where they have none.

_WORDS = {"yes": True, "true": True, "no": False, "false": False}
_KEY = re.compile(r"(?:q|question)?_?(\d{1,3})")
# The answer may follow its question, and be followed by its reason. "yes/no" and "no idea" are none.
_ANSWER = re.compile(
    r"(?:[^?]*+\?)?\W*+(yes|no|true|false)[*\"']*+(?:$|[.,!;:]|\s*+[-–—(])(?!\W*+(?:or )?(?:yes|no)\W*+$)",
    re.I,
)
_NUMBERED = re.compile(r"^(\d{1,3})[.)] ", re.M)
_SPOKEN = re.compile(r"q(\d{1,3})(?:[^\w]|[ĠĊ]){1,20}+(yes|no|true|false)", re.I)


def read_answers(reply: Reply, count: int) -> dict[int, float]:
    """The probability for each of the questions 1 to `count` that got one clear answer."""
    spoken = _answer_tokens(reply.tokens)
    probabilities = {}
    for number, said in _plain_answers(reply, count).items():
        word, token = spoken.get(number, (None, None))
        probabilities[number] = _probability(said, token) if token and word == said else float(said)
    return probabilities


def _plain_answers(reply: Reply, count: int) -> dict[int, bool]:
    try:
        found = fields(reply)
    except Unreadable:
        text = answer_text(reply).strip()
        if count == 1 and not reply.cut_off and _said(text) is not None:
            found = {"q1": text}
        else:
            found = fields(Reply(_NUMBERED.sub(r"q\1: ", text), cut_off=reply.cut_off))
    if isinstance(listed := found.get("answers"), list) and len(listed) == count:
        found = {f"q{number}": item for number, item in enumerate(listed, 1) if not isinstance(item, dict)}
    heard: dict[int, set[bool | None]] = {}
    for key in found:
        if (match := _KEY.fullmatch(key)) and 1 <= int(match[1]) <= count:
            heard.setdefault(int(match[1]), set()).update(map(_said, values(found, key)))
    return {number: True in said for number, said in heard.items() if said in ({True}, {False})}


def _said(value: Any) -> bool | None:
    if isinstance(value, dict):
        value = value.get("answer", value.get("value"))
    if isinstance(value, str) and not value.endswith("?") and (match := _ANSWER.match(value)):
        return _WORDS.get(match[1].lower())
    return value if isinstance(value, bool) else None


def _answer_tokens(tokens: list[Token]) -> dict[int, tuple[bool | None, Token]]:
    """Each answer in the tokens, and the token in which it begins. The last counts: drafts come first."""
    ends = list(accumulate(len(token.text) for token in tokens))
    return {
        int(match[1]): (_WORDS.get(match[2].lower()), tokens[bisect_right(ends, match.start(2))])
        for match in _SPOKEN.finditer("".join(token.text for token in tokens))
    }


def _probability(said: bool, token: Token) -> float:
    if not NO_LOGPROB < token.logprob < 0.01:
        return float(said)
    mass = {True: 0.0, False: 0.0}
    for text, logprob in (token.rivals | {token.text: token.logprob}).items():
        meaning = said if text == token.text else _WORDS.get(re.sub("[^a-z]", "", text.lower()))
        if meaning is not None and NO_LOGPROB < logprob < 0.01:
            mass[meaning] += math.exp(logprob)
    # With only the winner known, all the rest counts against it.
    sure = mass[said] / sum(mass.values()) if mass[not said] else min(mass[said], 1)
    return sure if said else min(1 - sure, HIGHEST_NO)
