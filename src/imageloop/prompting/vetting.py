"""Telling a model's fair questions from its junk, by their words.

One unfair check would fail every picture of a run, while a fair one that is dropped is still part of the
whole request. So doubt counts against a question.
"""

import re

from imageloop.prompting.wording import NEGATION, NUMBERS, things_listed


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_YES_OR_NO = _set("is are does do has have can")
_ENGLISH = _set("the and with there this")
_OPEN = _set(
    "what which who whose where when why how quel quelle quels quelles combien où qué cuál cuántos cuántas "
    "dónde qual quale quanti quantos welche welcher welches wie wo was какой какого сколько где 何 什 几 哪"
)
_ARTICLES = _set(
    "une des les avec sur una uno unos los las con del uma com ein eine einen einem der die das und mit"
)
_FOREIGN = _set("un le la et el y dans en um il een het")
_TASK_WORDS = _set("request question questions object objects count position lettering correct yes json")
# Words that frame a question and ask for nothing themselves.
_FRAME = _YES_OR_NO | _set(
    "a an the this that it its there any of and to be you see seen s image picture photo photograph "
    "scene show shows shown showing contain contains include includes depict depicts depicted feature "
    "features appear appears visible present clearly located positioned placed"
)
# Words that a faithful question may add to those of the request.
_LINKS = _set(
    "1 in on at as with by for from their his her each both all exactly least side set style look like color "
    "colour colored coloured made text word words letters lettering written spelled read reads say says"
)
_DIGITS = {word: str(number) for number, word in enumerate(NUMBERS, 1)} | {"pair": "2", "single": "1"}

# In Thai, Han and Hangul a character stands for a word, as nothing else divides them.
_UNSPACED = "\u0e00-\u0e7f\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_UNSPACED}]|[\u30a0-\u30ff]+|(?:(?![{_UNSPACED}\u3040-\u30ff])[\w\u0900-\u0dff])+")
_IN_THE_IMAGE = re.compile(r" in (?:the|this) (?:image|picture|photo|scene)\b", re.I)
_IDENTITY = re.compile(r"is the \w+ an? [\w -]+\?", re.I)  # "Is the bowl a spoon?"
_NEGATED = re.compile(rf"(?:{NEGATION.pattern})([^,.;]*)", re.I)


def is_fair(question: str, request: str) -> bool:
    """Whether it takes yes or no, asks only for what the request does, and passes on "yes"."""
    words, asked, request_words = _words(question), gist(question), _words(request)
    if not question.endswith(("?", "？", "؟", "か。")) or not asked:
        return False
    shared = set(asked) - set(_not_among(asked, request_words)) - _ARTICLES - _LINKS
    if words[0] not in _YES_OR_NO:
        # In another language we can't tell which words only frame a question, so one real word must do.
        grounded = any(len(word) > 2 or not word.isascii() for word in shared)
        return grounded and not _ENGLISH & {*words, *request_words} and not _OPEN & set(words)
    if "or" in words or _IDENTITY.fullmatch(question):
        return False
    if _is_foreign(request_words):
        # Models often ask in English all the same. A translation shares no words, so only an echo is told.
        return not _TASK_WORDS & set(words)
    return (
        bool(shared)
        and set(_not_among(gist(NEGATION.sub(" ", question)), request_words)) <= _LINKS
        and _keeps_negation(question, request)
        and not _mixes_things(question, request)
        and not _swaps_things(question, request)
    )


def _is_foreign(words: list[str]) -> bool:
    foreign = sum(word in _ARTICLES or word in _FOREIGN or not word.isascii() for word in words)
    return foreign > sum(word in _ENGLISH or word in _FRAME or word in _LINKS for word in words)


def gist(question: str) -> tuple[str, ...]:
    """The same for two wordings of one question."""
    return tuple(word for word in _words(_IN_THE_IMAGE.sub("", question)) if word not in _FRAME)


def is_only_about(question: str, thing: str, things: list[str]) -> bool:
    return [each for each in things if _names(question, each)] == [thing]


def _names(question: str, thing: str) -> bool:
    return all(word.isdigit() for word in _not_among(gist(thing), _words(question)))


def _keeps_negation(question: str, request: str) -> bool:
    """For "a street with no cars", "Are there cars?" would pass the wrong pictures."""
    unwanted = set(gist(" ".join(_NEGATED.findall(request)))) - _LINKS
    names_unwanted = len(_not_among(gist(question), list(unwanted))) < len(gist(question))
    return names_unwanted == bool(NEGATION.search(question))


def _mixes_things(question: str, request: str) -> bool:
    """Such as "Is the cat red?" or "Is the cat on the kite?" for "a black cat and a red kite"."""
    things = things_listed(request, unrelated=True)
    own = tuple(word for word in gist(question) if word not in _LINKS)
    return bool(things) and all(_not_among(own, _words(thing)) for thing in things)


def _swaps_things(question: str, request: str) -> bool:
    """Such as "Is the table on the cat?" for "a cat on a table"."""
    words = _words(question)
    nouns = (_words(thing)[-1] for thing in things_listed(request))
    places = [words.index(noun) for noun in nouns if noun in words]
    return places != sorted(places)


def _words(text: str) -> list[str]:
    return [_DIGITS.get(word, word) for word in _WORD.findall(text.casefold())]


def _not_among(words: tuple[str, ...], others: list[str]) -> list[str]:
    known = set(others)
    long = [other for other in known if len(other) >= 3]
    return [word for word in words if word not in known and not any(_akin(word, other) for other in long)]


def _akin(word: str, other: str) -> bool:
    """Equal but for an ending: cat and cats, puppy and puppies, rote and roten."""
    stem = max(3, min(len(word), len(other)) - 1)
    return word[:stem] == other[:stem] and abs(len(word) - len(other)) <= 3
