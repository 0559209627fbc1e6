"""Finding a model's quotes in the user's words, and what is left of those after a reviewer's changes."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from imageloop.domain.request import Brief


@lru_cache(maxsize=256)
def bare(text: str) -> str:
    """Without case, spacing and punctuation, and with one form for each letter."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return "".join(each for each in folded if unicodedata.category(each)[0] not in "PZC")


def is_in(quote: str, *texts: str) -> bool:
    wanted = bare(quote)
    return bool(wanted) and any(wanted in bare(text) for text in texts)


# Chinese, Japanese and Thai put no spaces between words, so there each sign counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f"
_WORD = re.compile(
    rf"[{_UNSPACED}]|(?:(?![{_UNSPACED}])[\w\u0300-\u036f\u0900-\u0963])+|[\U0001f300-\U0001faff]"
)
_CLAUSE_END = re.compile(
    r"[,;:.!?](?:\s+|$)|[\n，；。、]| (?:and|but|while) "
    r"| (?=(?:with|without|wearing|holding|on|in|at|under|over|beside|behind|near|next to|against) )",
    re.I,
)
# These ask for nothing by themselves.
_FILLER = re.compile(
    "an?|the|of|and|but|with|on|in|at|to|is|are|it|its|there|that|this|i|me|my|we|please|want|need|can|you"
    "|make|draw|create|generate|shows?|showing|image|picture|photo|keep|leave|everything|else|all|rest|same|as"
)


def word_spans(text: str) -> list[tuple[int, int]]:
    return [found.span() for found in _WORD.finditer(text)]


def clauses(text: str) -> list[str]:
    return [clause.strip() for clause in _CLAUSE_END.split(text) if clause.strip()]


def _words(text: str) -> list[str]:
    return [
        bare(word).removesuffix("s") or word
        for word in _WORD.findall(unicodedata.normalize("NFKC", text))
        if not _FILLER.fullmatch(word.lower())
    ]


def says_the_same(one: str, other: str) -> bool:
    """Such as "tree" and "a tree", but not "street" or "a tree house"."""
    return _words(one) == _words(other) if _words(one) else bare(one) == bare(other)


def unquoted(text: str, quotes: Sequence[str]) -> list[str]:
    """The clauses of `text` that no quote reaches into, by whole words."""
    parts = clauses(text)
    placed = [(word, number) for number, clause in enumerate(parts) for word in _words(clause)]
    words, left = [word for word, _ in placed], {number for _, number in placed}
    for quote in filter(None, map(_words, quotes)):
        for at in range(len(words)):
            if words[at : at + len(quote)] == quote:
                left -= {number for _, number in placed[at : at + len(quote)]}
    return [parts[number] for number in sorted(left)]


def touches(text: str, quotes: Sequence[str]) -> bool:
    return len(unquoted(text, quotes)) < len(unquoted(text, []))


ASK_FOR_REPLACED = (
    'Add "replaced":[] to the JSON, with an exact copy of each item that a later change contradicts, '
    "from any of the user's lines but the request."
)


def standing(brief: Brief, replaced: list[str] | None) -> Brief:
    """`replaced` is what the changes contradict, if a model has said. The prompt and the last change stay."""
    if not brief.changes:
        return brief
    gone = {bare(each) for each in replaced or [] if not is_in(each, *brief.newer)}

    def rest(items: list[str]) -> list[str]:
        return [each for each in items if bare(each) not in gone]

    return brief.updated(
        must=rest(brief.must),
        avoid=brief.still_avoided if replaced is None else rest(brief.avoid),
        checks=rest(brief.checks),
        style=",".join(rest(brief.style.split(","))).strip() if rest([brief.style]) else "",
        changes=[*rest(brief.changes[:-1]), brief.changes[-1]],
    )
