"""A chat model turns the user's words, and what went wrong so far, into an SDXL prompt."""

import re

from pydantic import BaseModel, Field

from imageloop.domain.events import Problem, Prompted
from imageloop.domain.messages import Refine
from imageloop.domain.request import Prompt
from imageloop.domain.text import one_line
from imageloop.prompting.ask import MAX_LINE, ask, brief_lines, line, schema_of
from imageloop.prompting.prompt_length import CLIP_TOKENS, clip_tokens, cut
from imageloop.prompting.replies import Unreadable, read_prompt
from imageloop.providers.base import Ask, Chat, Reply
from imageloop.providers.service import Service

INSTRUCTIONS = (
    "Write a Stable Diffusion XL prompt in English, under {length} characters: subject first, keeping every "
    "object, count, colour, position and quoted text, then setting and light. "
    'Reply in JSON: {{"prompt":"...","negative_prompt":"<a few things to keep out>"}}'
)
NEGATIVE_LENGTH = 40
FAR_TOO_LONG = 110  # CLIP tokens
SUBJECT_TOKENS = 45  # What a long style leaves for the subject, at the least


async def refine(service: Service[Chat], step: Refine) -> Prompted | Problem:
    wanted = "".join([step.brief.prompt, *step.brief.must, step.style, *step.changes])
    length = min(max(len(wanted) + 110, 140), 300)
    drafts: list[Prompt] = []

    def read(reply: Reply) -> None:
        drafts.append(read_prompt(reply, length, NEGATIVE_LENGTH))
        if len(drafts) == 1 and clip_tokens(drafts[0].prompt) > FAR_TOO_LONG:  # Its subject may come last.
            raise Unreadable(f"the prompt must be under {length} characters, with the subject first")

    answer = await ask(service, _question(step, length), read)
    if not drafts:
        return Problem(
            role="refiner",
            kind="unreadable",
            message=f"the reply of {service.role.label} could not be read: {answer.problem}",
            input_tokens=answer.input_tokens,
            output_tokens=answer.output_tokens,
        )
    prompt, prompt_warnings = _fitted(drafts[-1].prompt, step)
    negative, negative_warnings = _negative(drafts[-1].negative_prompt, step)
    return Prompted(
        prompt=prompt,
        negative_prompt=negative,
        reason=step.reason,
        warnings=prompt_warnings + negative_warnings,
        input_tokens=answer.input_tokens,
        output_tokens=answer.output_tokens,
    )


def _question(step: Refine, length: int) -> Ask:
    brief = step.brief.model_copy(update={"style": step.style, "changes": step.changes})
    lines = [INSTRUCTIONS.format(length=length), *brief_lines(brief)]
    for attempt in step.earlier[-2:]:
        lines += line("Tried", one_line(attempt.prompt.prompt)) + line("Wrong", one_line(attempt.wrong))
    lines += line("Rewrite because", one_line(step.reason))

    class PromptReply(BaseModel):
        prompt: str = Field(max_length=length)
        negative_prompt: str = Field(max_length=NEGATIVE_LENGTH)

    schema = schema_of(PromptReply)
    return Ask("prompt", "\n".join(lines), schema, max_tokens=300, temperature=0.5, seed=step.seed)


def _fitted(written: str, step: Refine) -> tuple[str, list[str]]:
    """The prompt with the user's style, within what SDXL reads."""
    whole = _with_style(written, step.style)
    if clip_tokens(whole) <= CLIP_TOKENS:
        return whole, []
    if clip_tokens(written) > FAR_TOO_LONG:
        written = _subject_first(written, step.brief.prompt)
    room = max(CLIP_TOKENS - clip_tokens(step.style) - bool(step.style), SUBJECT_TOKENS)
    prompt = _with_style(cut(written, room), step.style)
    warnings = [f"the refined prompt was cut to the {CLIP_TOKENS} tokens that SDXL reads"]
    if clip_tokens(prompt) > CLIP_TOKENS:
        warnings = [f"style is long: SDXL reads {CLIP_TOKENS} tokens, so the prompt and the style were cut"]
        prompt = cut(prompt)
    return prompt, warnings


def _with_style(prompt: str, style: str) -> str:
    missing = [part for part in _parts(style) if not _mentions(prompt, part)]
    return ", ".join([prompt.rstrip(" .,;"), *missing]) if missing else prompt


def _subject_first(prompt: str, request: str) -> str:
    """The clause that has the most of the user's words moves to the front."""
    asked = set(re.findall(r"\w{3,}", request.lower())) - {"the", "and", "with"}
    clauses = re.split(r"[,;.] ", prompt)
    subject = max(clauses, key=lambda clause: len(asked.intersection(re.findall(r"\w+", clause.lower()))))
    clauses.remove(subject)
    return ", ".join([subject.rstrip("."), *clauses])


def _negative(written: str, step: Refine) -> tuple[str, list[str]]:
    """All of the user's own words, then as many of the model's as fit."""
    own = [one_line(text, MAX_LINE) for text in (step.negative_prompt, *step.brief.avoid)]
    negative = ", ".join(dict.fromkeys(filter(None, own)))
    if clip_tokens(negative) > CLIP_TOKENS:
        return negative, [f"negative_prompt and avoid are long: SDXL reads their first {CLIP_TOKENS} tokens"]
    for part in _parts(written):
        longer = f"{negative}, {part}" if negative else part
        if part.lower() not in _parts(negative.lower()) and clip_tokens(longer) <= CLIP_TOKENS:
            negative = longer
    return negative, []


def _parts(text: str) -> list[str]:
    return [part for part in one_line(text, MAX_LINE).rstrip(",").split(", ") if part]


def _mentions(text: str, phrase: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(phrase)}(?!\w)", text, re.I))
