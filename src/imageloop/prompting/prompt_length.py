"""Fitting a prompt into the 75 CLIP tokens that SDXL reads, with no tokenizer to download."""

import re

CLIP_TOKENS = 75

_PIECES = re.compile(r"[a-zA-Z]+|\S")
_CLAUSE_ENDS = re.compile(r"[,;.!?](?=\s)|[，；。]")


def clip_tokens(text: str) -> int:
    """An estimate that errs a little high on English prompts. A string of rare names costs more."""
    return sum(map(_cost, _PIECES.findall(text)))


def _cost(piece: str) -> int:
    if piece.isascii():
        return 1 + (len(piece) - 1) // 7
    return len(piece.encode(errors="replace"))  # At worst, each byte is a token.


def cut(text: str, tokens: int = CLIP_TOKENS) -> str:
    """The start of `text` that fits: whole clauses, unless that wastes half of the room."""
    spent = 0
    for piece in _PIECES.finditer(text):
        if (spent := spent + _cost(piece[0])) > tokens:
            end = piece.start()
            break
    else:
        return text
    clauses = [mark.start() for mark in _CLAUSE_ENDS.finditer(text[: end + 2]) if mark.start() <= end]
    for stop in (*clauses[-1:], text.rfind(" ", 0, end + 1)):
        if stop > end // 2:
            return text[:stop].rstrip(" ,;")
    return text[:end].rstrip(" ,;") or text[: max(tokens, 0)]
