"""A chat model turns the user's words, and what went wrong so far, into a prompt that suits the generator."""

import re

from imageloop.domain.events import Problem, Prompted
from imageloop.domain.messages import Refine
from imageloop.domain.request import Brief, Prompt
from imageloop.domain.text import one_line
from imageloop.prompting.ask import (
    MAX_LINE,
    TEXT,
    ask,
    brief_lines,
    line,
    list_of,
    object_of,
    refusal,
    text_of,
)
from imageloop.prompting.quotes import ASK_FOR_REPLACED, standing
from imageloop.prompting.refiner_replies import read_prompt
from imageloop.prompting.reply_fields import Unreadable, fields, strings
from imageloop.providers.base import Ask, Chat, Reply
from imageloop.providers.service import Service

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


CLIP_INSTRUCTIONS = (
    "Write a Stable Diffusion XL prompt in English, of up to {words} words: subject first, keeping every "
    "object, count, colour, position and quoted text, then style, setting and light. It can't read a "
    '"no", so name what is unwanted in the negative prompt alone. '
    'Reply in JSON: {{"prompt":"...","negative_prompt":"<a few things to keep out>"}}'
)
SENTENCES_INSTRUCTIONS = (
    "Write a prompt for an image model that reads plain English sentences, of up to {length} characters. "
    "Keep every detail that the user gives, with lettering exact and in quotes. Add no things of your own, "
    'and at most two sentences on setting, light and composition. Leave out the "Must not show" items, '
    'which are added later. Reply in JSON: {{"prompt":"..."}}'
)
EDIT = "Describe the finished picture, and invent nothing about the parts that stay."
CLIP_WORDS, CLIP_LENGTH = 55, 450  # The words that fill CLIP's tokens, and a bound in characters above that
FAR_TOO_LONG = 110  # CLIP tokens
SUBJECT_TOKENS = 45  # What a long style leaves for the subject, at the least


async def refine(service: Service[Chat], step: Refine) -> Prompted | Problem:
    brief, clip = _brief(step), step.prompt_style == "clip"
    drafts: list[tuple[Prompt, Brief]] = []

    def read(reply: Reply) -> None:
        length = CLIP_LENGTH if clip else None
        draft = read_prompt(reply, length, length, asked=" ".join(brief_lines(brief)))
        if not clip and len(draft.prompt) > _room(step):  # Sentences are never cut.
            raise Unreadable(f"the prompt must be under {_room(step)} characters")
        drafts.append((draft, standing(brief, strings(fields(reply), "replaced"))))
        if clip and len(drafts) == 1 and clip_tokens(draft.prompt) > FAR_TOO_LONG:  # Its subject may be last.
            raise Unreadable(f"the prompt must be under {CLIP_WORDS} words, with the subject first")

    answer = await ask(service, prompt_request(step, service.role.instructions), read)
    if answer.refused:
        return refusal(service, answer)
    if not drafts:
        return Problem(
            role="refiner",
            kind="unreadable",
            message=f"the reply of {service.role.label} could not be read: {answer.problem}",
            input_tokens=answer.input_tokens,
            output_tokens=answer.output_tokens,
        )
    draft, now = drafts[-1]
    negative = ", ".join(dict.fromkeys(one_line(each, MAX_LINE) for each in now.avoid))
    if clip:
        prompt, prompt_warnings = _fitted(draft.prompt, now)
        wanted_now = [each for each in brief.avoid if each not in now.avoid]
        negative, negative_warnings = _negative(negative, draft.negative_prompt, wanted_now)
        warnings = prompt_warnings + negative_warnings
    else:
        styled = _with_style(draft.prompt, now.style, ". Style: ")
        prompt, warnings = styled if len(styled) <= _room(step) else draft.prompt, []
    return Prompted(
        prompt=prompt,
        negative_prompt=negative,
        avoid=[each for each in step.brief.avoid if each in now.avoid] if step.changes else None,
        reason=step.reason,
        warnings=warnings,
        input_tokens=answer.input_tokens,
        output_tokens=answer.output_tokens,
    )


def prompt_request(step: Refine, house_rules: str = "") -> Ask:
    brief = _brief(step)
    words = [*line("House rules", house_rules), *brief_lines(brief)]
    if step.prompt_style == "clip":
        instructions, max_tokens = CLIP_INSTRUCTIONS.format(words=CLIP_WORDS), 400
        reply = dict.fromkeys(["prompt", "negative_prompt"], text_of(CLIP_LENGTH))
    else:
        instructions = SENTENCES_INSTRUCTIONS.format(length=_room(step))
        reply, max_tokens = {"prompt": TEXT}, 400 + len("".join(words).encode()) // 2
    lines = [instructions, *words]
    if brief.has_image:
        lines.append(EDIT)
    if brief.changes:
        lines.append(f"Leave out what was replaced. {ASK_FOR_REPLACED}")
        reply["replaced"], max_tokens = list_of(TEXT), max_tokens + 300
    for attempt in step.earlier[-2:]:
        lines += line("Tried", attempt.prompt.prompt) + line("Wrong", one_line(attempt.wrong))
    lines += line("Rewrite because", one_line(step.reason))
    return Ask("prompt", "\n".join(lines), object_of(**reply), max_tokens, temperature=0.5, seed=step.seed)


def _brief(step: Refine) -> Brief:
    """To the prompts, the user's negative prompt is more to avoid, and a change may overrule it too."""
    avoid = [*_parts(step.negative_prompt), *step.brief.avoid]
    return step.brief.updated(style=step.style, changes=step.changes, avoid=avoid)


def _room(step: Refine) -> int:
    """`avoid` may be added to the prompt in words."""
    in_words = len(f" Do not show: {'; '.join(step.brief.avoid)}.") if step.brief.avoid else 0
    return max(step.prompt_length - in_words, step.prompt_length // 2)


def _fitted(written: str, brief: Brief) -> tuple[str, list[str]]:
    """The prompt with the user's style, within what SDXL reads."""
    whole = _with_style(written, brief.style)
    if clip_tokens(whole) <= CLIP_TOKENS:
        return whole, []
    if clip_tokens(written) > FAR_TOO_LONG:
        written = _subject_first(written, brief.prompt)
    room = max(CLIP_TOKENS - clip_tokens(brief.style) - bool(brief.style), SUBJECT_TOKENS)
    prompt = _with_style(cut(written, room), brief.style)
    warnings = [f"the refined prompt was cut to the {CLIP_TOKENS} tokens that SDXL reads"]
    if clip_tokens(prompt) > CLIP_TOKENS:
        warnings = [f"style is long: SDXL reads {CLIP_TOKENS} tokens, so the prompt and the style were cut"]
        prompt = cut(prompt)
    return prompt, warnings


def _with_style(prompt: str, style: str, joint: str = ", ") -> str:
    missing = [part for part in _parts(style) if not _mentions(prompt, part)]
    return prompt.rstrip(" .,;") + joint + ", ".join(missing) if missing else prompt


def _subject_first(prompt: str, request: str) -> str:
    """The clause that has the most of the user's words moves to the front."""
    asked = set(re.findall(r"\w{3,}", request.lower())) - {"the", "and", "with"}
    clauses = re.split(r"[,;.] ", prompt)
    subject = max(clauses, key=lambda clause: len(asked.intersection(re.findall(r"\w+", clause.lower()))))
    clauses.remove(subject)
    return ", ".join([subject.rstrip("."), *clauses])


def _negative(negative: str, written: str, wanted_now: list[str]) -> tuple[str, list[str]]:
    """All of the user's own words, then as many of the model's as fit."""
    if clip_tokens(negative) > CLIP_TOKENS:
        return negative, [f"negative_prompt and avoid are long: SDXL reads their first {CLIP_TOKENS} tokens"]
    for part in _parts(written):
        longer = f"{negative}, {part}" if negative else part
        is_new = part.lower() not in _parts(negative.lower())
        is_wanted = any(_mentions(each, part) for each in wanted_now)
        if is_new and not is_wanted and clip_tokens(longer) <= CLIP_TOKENS:
            negative = longer
    return negative, []


def _parts(text: str) -> list[str]:
    return [part for part in one_line(text, MAX_LINE).rstrip(",").split(", ") if part]


def _mentions(text: str, phrase: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text, re.I))
