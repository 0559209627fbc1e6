"""How checks are worded, and what can be told about a question from its words alone."""

import re

_SHOWS = 'Does this image show "{}"?'
_FREE_OF = 'Is the image free of "{}"?'


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_NUMBERS = "one two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBERS.split(), 1)} | {
    "pair": "2",
    "single": "1",
}
_YES_OR_NO = _set("is are does do has have can was were")
_OPEN = _set("what which who whose where when why how describe")
_NEGATIONS = _set("no not without never nor none free absent except nobody nothing neither t")
# Words that frame a question and ask for nothing themselves.
_FRAME = _YES_OR_NO | _set(
    "a an the this that it its there any of and to be been you see seen s image picture photo photograph "
    "scene show shows shown showing contain contains include includes depict depicts depicted feature "
    "features appear appears visible present clearly located positioned placed"
)
# Words that a faithful question may add to those of the request.
_LINKS = _set(
    "1 in on at as with by for from their his her each both all exactly least side set style look like color "
    "colour colored coloured made text word words letters lettering written spelled read reads say says"
)

_THING = re.compile(rf"(?:an?|\d\d?|{_NUMBERS.replace(' ', '|')})(?: [\w'-]+){{1,4}}", re.IGNORECASE)
_PHOTO_OF = re.compile(r"^an? (?:photo|photograph|picture|image) of ", re.IGNORECASE)
_BETWEEN_THINGS = re.compile(
    r"(?:,? and|,| (?:(?:to|on) the )?(?:left|right) of| next to| on top of| in front of"
    r"| above| below| beside| behind| under| near| with| on) ",
    re.IGNORECASE,
)
# Scripts that put no spaces between words, or join endings to them: Thai, kana, Han and Hangul.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_UNSPACED}]|(?:(?![{_UNSPACED}])[\w\u0900-\u0dff])+")


def shows(phrase: str) -> str:
    """The quotes let the phrase be a noun, a sentence or another language."""
    return _SHOWS.format(phrase)


def free_of(phrase: str) -> str:
    return _FREE_OF.format(phrase)


def things_listed(request: str) -> list[str]:
    """Both things of "a cat and a red kite". None, unless the request is such an English list throughout."""
    things = _BETWEEN_THINGS.split(_PHOTO_OF.sub("", request).rstrip(".!"))
    plain = all(_THING.fullmatch(thing) for thing in things) and not _NEGATIONS & set(_words(request))
    return things if plain and len(things) > 1 else []


def gist(question: str) -> tuple[str, ...]:
    """The same for two wordings of one question."""
    return tuple(word for word in _words(question) if word not in _FRAME)


def covers(question: str, thing: str) -> bool:
    return sorted(gist(question)) == sorted(gist(thing))


def is_fair(question: str, request: str) -> bool:
    """Whether a model's question takes yes or no, and asks only for what the request does."""
    words, asked = _words(question), _words(request)
    if not words or words[0] in _OPEN or not question.endswith(("?", "？", "؟", ";", "か。")):
        return False
    foreign = [word for word in gist(question) if not any(_akin(word, other) for other in asked)]
    if len(foreign) == len(gist(question)):
        return False
    if words[0] not in _YES_OR_NO:
        return not _FRAME & set(words) - {"a", "an", "to", "s", "of", "image", "photo", "scene", "visible"}
    return "or" not in words and set(foreign) <= _LINKS | _NEGATIONS


def _words(text: str) -> list[str]:
    return [_DIGITS.get(word, word) for word in _WORD.findall(text.casefold())]


def _akin(word: str, other: str) -> bool:
    """Equal but for an ending: cat and cats, puppy and puppies, rote and roten."""
    short, long = sorted((word, other), key=len)
    stem = short[: max(3, len(short) - 2)]
    return short == long or (len(short) >= 3 and len(long) - len(short) <= 4 and long.startswith(stem))
