"""A refiner's prompt and negative prompt."""

import re
from typing import Any

from imageloop.domain.request import Prompt
from imageloop.prompting.replies.reading import MAX_FIELD, Unreadable, fields, values, whole_words
from imageloop.providers.base import Reply

_NAMES = ("positive_prompt", "refined_prompt", "sdxl_prompt", "improved_prompt", "final_prompt", "positive")
_NEGATIVE_NAMES = ("negative_prompt", "negativeprompt", "negative_prompts", "negative", "neg_prompt")
_NOTHING = re.compile(
    r"\W*+(?:none|null|n/?a|nothing|empty|todo|tbd|undefined"
    r"|(?:(?:insert|your|the|sdxl|refined|negative|positive) ){0,3}prompt(?: text| goes)?(?: here)?)?\W*+",
    re.I,
)
_REFUSAL = re.compile(
    r"(?:(?:i['’]m|i am) (?:so |very )?)?sorry(?:,| but| i\b)|i apologi[sz]e|as an ai\b|unfortunately,"
    r"|i(?: can(?:['’]t|not| not)| won['’]t| will not| must decline|(?:['’]m| am) (?:unable|not able))"
    r"(?: to)? (?:help|assist|comply|create|write|generate|provide|produce|fulfil|do th|make|process|th)"
    r"|(?:this|that|your) (?:request|content) (?:violates|is against|goes against|cannot|can['’]t)",
    re.I,
)


def read_prompt(reply: Reply, max_length: int | None = None, max_negative: int | None = None) -> Prompt:
    """The lengths are what the schema allowed each field."""
    found = fields(reply)
    prompts = {_text(value) for value in values(found, "prompt") or values(found, *_NAMES)} - {""}
    if not prompts:
        raise Unreadable("it was cut off" if reply.cut_off else "it held no prompt")
    if len(prompts) > 1:
        raise Unreadable("it held several different prompts")
    if _REFUSAL.match(prompt := prompts.pop()):
        raise Unreadable("it was a refusal")
    negative = _text((values(found, *_NEGATIVE_NAMES) or [""])[-1])
    return Prompt(prompt=whole_words(prompt, max_length), negative_prompt=whole_words(negative, max_negative))


def _text(value: Any) -> str:
    parts = value if isinstance(value, list) else [value]
    text = ", ".join(part for part in parts if isinstance(part, str) and part)[:MAX_FIELD]
    return "" if _NOTHING.fullmatch(text) else text
