"""Checks that pixels decide: transparency, hex colours and lettering. Which there are, and what is found."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher

from imageloop.domain.checks import QUOTED, TRANSPARENT, Question, asks_for_transparency, is_denied
from imageloop.domain.request import Brief
from imageloop.domain.result import Box
from imageloop.domain.text import one_line
from imageloop.pictures import measuring, shrink
from imageloop.pictures.measuring import Finding
from imageloop.prompting.plain_checks import avoid
from imageloop.prompting.quotes import bare, clauses, is_in, word_spans
from imageloop.providers.local import lettering
from imageloop.providers.local.lettering import Line

BACKGROUND = "background"
READING_SIDE = 1536
MOST = 12  # Of colours, and of texts

# Three digits are a colour only if they are the same, or are called one: "#100" and "seat #14C" are not.
_HEX = re.compile(
    r"(?<![\w&/])#(?:[0-9a-f]{6}|([0-9a-f])\1\1|[0-9a-f]{3}(?=[ -](?:background|backdrop|bg|colou?r)))"
    r"(?![0-9a-z])",
    re.I,
)
_MAYBE_HEX = re.compile(r"(?<![\w&/])#(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{3}\b", re.I)
_ONLY_COLOUR = re.compile(r"(?:(?:the|an?|any|colou?r) )*(#(?:[0-9a-f]{3}){1,2})( background)?", re.I)
_NO_BACKGROUND = re.compile(r"\b(?:no|without(?: an?y?)?|remove the) background\b(?! (?!and\b)\w)", re.I)
_FILLING = re.compile(
    r"background|backdrop|\bbg\b|opaque|flatten"
    r"|\b(?:on|onto|against|over) (?:\w+ ){0,2}(?:white|gr[ae]y|cream|paper|#)",
    re.I,
)
_NUMBERED = re.compile(r"\b(?:number|no\.?|order|issue|ticket|invoice|room|serial|hashtag) ?$", re.I)
_BEHIND = re.compile(r"\b(?:background|backdrop|bg)\b", re.I)
_EITHER = re.compile(r"#\w+(?:, #\w+)*,? n?or #\w+", re.I)  # No one of them has to be there.
_AS_IT_IS = re.compile(r"\b(?:the|this|my|from) #\w+", re.I)  # In an instruction
_WRITING = re.compile(
    r"\b(?:say(?:s|ing)?|read(?:s|ing)?|spell\w*|writ\w+|print\w+|letter\w*|text|words?|(?:sub)?title[ds]?"
    r"|headline|heading|tagline|slogan|caption\w*|label\w*|sign|banner|logo)\b",
    re.I,
)
# After these it is lettering, whatever a refiner makes of it. Somebody may be reading "Moby Dick".
_SAYING = re.compile(
    r"\b(?:say(?:s|ing)?|reads|(?:sign|banner|label|poster|text) reading|spell\w*(?: out)?|written|lettering"
    r"|text|words?|headline|heading|tagline|slogan|caption\w*|label\w*|sign|banner)[:,]? ?$",
    re.I,
)
_NAMING = re.compile(r"\b(?:style of|like|inspired by|from|as in)(?: the \w+)? $", re.I)


def with_measured(brief: Brief, written: list[Question], steering: Sequence[str]) -> list[Question]:
    """The refiner's checks, with measured ones in place of those that no critic could answer."""
    wishes = [it for it in written if it.kind not in ("absent", "lettering")]
    clear = [it for it in wishes if it.kind == "transparent" or asks_for_transparency(it.question)]
    checks = [it for it in written if it not in clear]
    if clear or brief.wants_transparency:
        quote = next((it.quote for it in clear if it.kind == "transparent"), "")
        checks.append(TRANSPARENT.updated(quote=quote))

    said = [brief.prompt, *brief.must, brief.style, *brief.checks, *brief.changes]
    checks = [_with_text(it, said) if it.kind == "lettering" else it for it in checks]
    checks = [_as_colour(it, said) or it for it in checks]
    checks = [
        avoid(it.quote)
        if it.kind == "absent" and _ONLY_COLOUR.fullmatch(it.quote) and it.quote in brief.avoid
        else it
        for it in checks
    ]
    if not (brief.changes or brief.has_image):
        asked = [*_texts([brief.prompt, *brief.must]), *_colours(said)]
    else:
        # An instruction may name the old and then the new. What else stands, the refiner has said.
        latest = brief.changes[-1:] or [brief.prompt]
        musts = [] if brief.changes else brief.must
        new = [*_texts(latest)[-1:], *_colours([_AS_IT_IS.sub("the", latest[0])])[-1:]]
        unwritten = [each for each in new if not any(it.text and it.kind == each.kind for it in checks)]
        is_removal = re.search(r"\b(?:remove|erase|delete|keep|leave)\b", latest[0], re.I)
        asked = [*([] if is_removal else unwritten), *_texts(musts), *_colours(musts)]
    known = [it.text for it in checks if it.text]
    quotes = [it.quote for it in written]
    certain = [text for words in said for at, text in _quotations(words) if _SAYING.search(words[:at])]
    for check in asked:
        # Other words in quotation marks may be a name, which the refiner has then quoted for another check.
        as_name = [] if check.text in certain else [*quotes, *steering]
        is_taken = check.kind == "lettering" and is_in(check.quote, *as_name, " ".join(known))
        if not is_taken and bare(check.text or "") not in map(bare, known):
            checks.append(check)
    return checks


def unmeasured(brief: Brief, checks: Sequence[Question]) -> list[str]:
    """Warnings, for words that may or may not mean something that pixels can decide."""
    words = QUOTED.sub("", "\n".join([brief.prompt, *brief.must, brief.style, *brief.changes]))
    warnings = [
        f"{code} is not measured; if it is a colour, write {_in_full(code)}"
        for code in dict.fromkeys(_MAYBE_HEX.findall(words))
        if all(it.text != _in_full(code) for it in checks)
    ][:MOST]
    if (found := _NO_BACKGROUND.search(words)) and all(it.kind != "transparent" for it in checks):
        warnings.append(
            f'"{found[0]}" may pass with a plain one; for a cut-out, say "transparent background"'
        )
    return warnings


def lost_transparency(picture: bytes, source: bytes, words: Sequence[str]) -> Finding:
    """An edit's miss that no critic sees, as both pictures look white to it. Blocks."""
    if any(map(_FILLING.search, words)) or not measuring.is_flattened(picture, source):
        return Finding(None)
    return Finding(False, "the background is no longer transparent")


def _quotations(text: str) -> list[tuple[int, str]]:
    return [(found.start(), found[1] or found[2]) for found in QUOTED.finditer(text)]


def _with_text(check: Question, said: list[str]) -> Question:
    """Lettering is compared with the user's own spelling, or with none."""
    quoted = [text for _, text in _quotations(check.question)]
    offered = [check.text or "", *(quoted if len(quoted) == 1 else [])]
    text = next((text for text in offered if is_in(text, *said)), None)
    theirs = [it for words in said for _, it in _quotations(words) if text and bare(it) == bare(text)]
    return check.updated(text=theirs[0] if theirs and text not in theirs else text)


def _texts(said: Sequence[str]) -> list[Question]:
    return [
        Question(
            kind="lettering", quote=text, text=text, question=f'Does it show the text "{one_line(text)}"?'
        )
        for words in said
        for at, text in _quotations(words)
        if _WRITING.search(words[:at]) and not _NAMING.search(words[:at]) and not is_denied(words, at)
    ][:MOST]


def _codes(words: str) -> list[str]:
    words = QUOTED.sub(lambda found: "" if _WRITING.search(words[: found.start()]) else found[0], words)
    words = _EITHER.sub("", words)
    return [
        found[0]
        for found in _HEX.finditer(words)
        if not is_denied(words, found.start()) and not _NUMBERED.search(words[: found.start()])
    ]


def _in_full(code: str) -> str:
    return (code if len(code) == 7 else "#" + "".join(2 * digit for digit in code[1:])).upper()


def _as_colour(check: Question, said: list[str]) -> Question | None:
    """A written check that asks for one of the user's hex codes."""
    theirs = {_in_full(code) for words in said for code in _codes(words)}
    codes = set(map(_in_full, _codes(check.question))) & theirs
    if len(codes) != 1 or check.kind not in ("attribute", "object", "style", None):
        return None
    behind = _BEHIND.search(check.subject or ("" if check.kind == "object" else check.question))
    if _BEHIND.search(check.question) and not behind:  # Such as a fox on that background: two facts
        return None
    subject = BACKGROUND if behind else check.subject
    return check.updated(kind="colour", text=codes.pop(), subject=subject)


def _colours(said: Sequence[str]) -> list[Question]:
    checks = []
    for words in said:
        wanted = _codes(words)
        for clause in clauses(words):
            codes = [found[0] for found in _HEX.finditer(clause) if found[0] in wanted]
            # A gradient's colours each fill only a part of the background.
            behind = len(codes) == 1 and _BEHIND.search(clause) and "gradient" not in words.lower()
            for code in map(_in_full, codes):
                question = (
                    f"Is the background {code}?"
                    if behind
                    else f'Is {code} used as "{one_line(words, 200)}" asks?'
                )
                subject = BACKGROUND if behind else None
                checks.append(
                    Question(kind="colour", quote=code, question=question, subject=subject, text=code)
                )
    return checks[:MOST]


def findings(
    picture: bytes, checks: Sequence[Question], boxes: Mapping[str, list[Box]], *, critic_reads: bool
) -> dict[Question, Finding]:
    """Blocks."""
    found = {}
    for check in checks:
        if check.kind == "transparent":
            found[check] = measuring.transparency(picture)
        elif check.kind == "colour" and check.text:
            if check.subject == BACKGROUND and "gradient" not in check.question.lower():
                found[check] = measuring.background(picture, check.text)
            else:
                regions = [box.region for box in boxes.get(check.subject or "", [])]
                finding = measuring.colour(picture, check.text, regions=regions)
                # The colour may be on another thing. The critic can tell that.
                found[check] = Finding(None) if finding.passed else finding
        elif check.kind == "absent" and (unwanted := _ONLY_COLOUR.fullmatch(check.subject or "")):
            code = _in_full(unwanted[1])
            there = (measuring.background if unwanted[2] else measuring.colour)(picture, code).passed
            found[check] = Finding(None if there is None else not there, code)
    texts = {
        it: it.text for it in checks if it.kind == "lettering" and it.text and lettering.can_read(it.text)
    }
    lines = lettering.read(shrink(picture, READING_SIDE)) if texts else []
    return found | {check: spelt(text, lines, alone=not critic_reads) for check, text in texts.items()}


# Lettering as it was read, against what was asked for. Case, spacing and punctuation are set aside.
ALIKE = 0.6  # From this share of letters in common, a reading is a try at the text, and no other lettering.
MOST_LINES = 100
SIGNS = ("Sc", "Sm")  # Unicode's categories for currency and mathematics
# Punctuation that changes a number: a decimal point, and per cent
_POINT = re.compile(r"(?<=\d)[.,](?=\d\d?(?!\d))")
_KEPT = re.compile(rf"({_POINT.pattern}|[%％])")


def spelt(wanted: str, lines: Sequence[Line], *, alone: bool) -> Finding:
    """`alone` if no critic can be trusted to read. Otherwise only a misspelling is final."""
    letters = _letters(wanted)
    readings = dict.fromkeys(
        each for order in _orders(lines[:MOST_LINES]) for each in _readings(order, wanted)
    )
    if any(_letters(each) == letters for each in readings):
        return Finding(True if alone else None)
    matcher, best, nearest = SequenceMatcher(None, b=letters, autojunk=False), ALIKE, ""
    for reading in readings:
        matcher.set_seq1(_letters(reading))
        if matcher.quick_ratio() > best and matcher.ratio() > best:
            best, nearest = matcher.ratio(), reading
    if not nearest and not alone:
        return Finding(None)
    nearest = nearest or " ".join(line.text for line in lines)
    return Finding(False, f'reads "{one_line(nearest, 120)}"' if nearest else "no lettering")


def _letters(text: str) -> str:
    """Without pictographs, such as a heart, which no reader knows."""
    text = "".join(each for each in text if unicodedata.category(each) != "So" and each != "\ufe0f")
    parts = _KEPT.split(text)
    return "".join(("." if part in ".," else "%") if at % 2 else bare(part) for at, part in enumerate(parts))


def _spans(text: str) -> list[tuple[int, int]]:
    """Of each word, whole number, and sign such as $ or +."""
    signs = [
        (at, at + 1) for at, each in enumerate(text) if each in "%％" or unicodedata.category(each) in SIGNS
    ]
    return sorted({*word_spans(_POINT.sub("0", text)), *signs})


def _orders(lines: Sequence[Line]) -> Iterator[str]:
    """Row by row, and then each column on its own: a sign beside another must not break into its words."""
    yield " ".join(line.text for line in lines)
    left = list(lines)
    while left:
        column = [left.pop(0)]
        while below := next((line for line in left if _is_under(line, column[-1])), None):
            column.append(below)
            left.remove(below)
        yield " ".join(line.text for line in column)


def _is_under(line: Line, above: Line) -> bool:
    return line.left < above.right and above.left < line.right and line.top > (above.top + above.bottom) / 2


def _readings(text: str, wanted: str) -> Iterator[str]:
    """Each run of whole words of about the wanted length. A word that is doubled is not cut in two."""
    spans, length = _spans(text), len(_letters(wanted))
    words = [_letters(text[start:end]) for start, end in spans]

    def doubled(at: int) -> bool:
        return 0 < at < len(words) and words[at - 1] == words[at] != ""

    for first in range(len(words)):
        letters = 0
        for last in range(first, len(words)):
            letters += len(words[last])
            if letters > 2 * length:
                break
            if 2 * letters >= length and not doubled(first) and not doubled(last + 1):
                yield text[spans[first][0] : spans[last][1]]
