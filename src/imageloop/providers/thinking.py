"""Telling a model's reasoning from its answer."""

import re

_NAME = r"(?:\w{1,12}[:_])?(?:think(?:ing)?|thoughts?|reason(?:ing)?|analysis|reflection|scratchpad)"
_OPENS = rf"<\|?{_NAME}\|?>|\[{_NAME}\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis"
_CLOSES = rf"<\|?/{_NAME}\|?>|\[/{_NAME}\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final|assistantfinal"
_JSON_STRING = r':\s*+"(?:\\.|[^"\\\n])*+"\s*+[,}]'  # A tag inside one is only text.
_TAGS = re.compile(rf"(?P<opens>{_OPENS})|(?P<closes>{_CLOSES})|{_JSON_STRING}", re.I)
_MARKERS = re.compile(r"</?(?:answer|output|response)>|<\|\w{1,20}\|>|\ufeff")


def shows_thinking(text: str) -> bool:
    return any(tag.lastgroup for tag in _TAGS.finditer(text))


def without_thinking(text: str) -> str:
    """Either tag may be missing: a chat template can hold the first, and a token cap can take the second."""
    kept: list[str] = []
    start: int | None = 0  # None within a thought
    for tag in _TAGS.finditer(text):
        if tag["opens"] and start is not None:
            kept.append(text[start : tag.start()])
            start = None
        elif tag["closes"]:
            if start is not None:
                kept.clear()
            start = tag.end()
    return _MARKERS.sub("", "\n".join(kept if start is None else [*kept, text[start:]]))
