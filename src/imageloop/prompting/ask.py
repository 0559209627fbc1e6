"""Asking a chat model until its reply can be read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from imageloop.domain.events import Problem
from imageloop.domain.request import Brief
from imageloop.domain.text import one_line
from imageloop.prompting.reply_fields import Declined, Unreadable
from imageloop.providers.base import Ask, Chat, Reply
from imageloop.providers.service import Service

T = TypeVar("T")

Schema = dict[str, Any]
TEXT: Schema = {"type": "string"}
MAX_CALLS = 3
MAX_LINE = 12_000  # Above anything that a legal request holds.
CHANGES = "Each change replaces whatever it contradicts in the lines above it. All else still stands."
EDIT = "The picture is an edit of the user's own, so the request may be an instruction: its outcome counts."


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T | None  # None if every reply was unreadable
    problem: str  # Why the last one was
    input_tokens: int
    output_tokens: int
    refused: bool = False


async def ask(
    service: Service[Chat], ask: Ask, read: Callable[[Reply], T], calls: int = MAX_CALLS
) -> Answer[T]:
    """When `read` raises `Unreadable`, the model is told why and asked again."""
    asking, problem = ask, ""
    input_tokens = output_tokens = 0
    for number in range(1, calls + 1):
        reply = await service.complete(asking)
        input_tokens += reply.input_tokens
        output_tokens += reply.output_tokens
        try:
            return Answer(read(reply), "", input_tokens, output_tokens)
        except Declined as error:
            return Answer(None, str(error), input_tokens, output_tokens, refused=True)
        except Unreadable as error:
            problem = one_line(str(error), 200)
        # The number makes each try differ: at temperature 0 the same words would get the same reply.
        again = f"Your reply {number} could not be used: {problem}. Send only the JSON object, and be brief."
        asking = replace(ask, text=f"{ask.text}\n{again}")
    return Answer(None, problem, input_tokens, output_tokens)


def refusal(service: Service[Chat], answer: Answer[Any]) -> Problem:
    return Problem(
        role=service.role.name,
        kind="refused",
        message=f"{service.role.who} refused on policy",
        reason=answer.problem,
        input_tokens=answer.input_tokens,
        output_tokens=answer.output_tokens,
    )


def object_of(**fields: Schema) -> Schema:
    """A reply's JSON schema as strict servers want it: every field required, and no other allowed."""
    return {"properties": fields, "required": [*fields], "type": "object", "additionalProperties": False}


def text_of(most: int) -> Schema:
    return {"maxLength": most, "type": "string"}


def list_of(item: Schema, most: int | None = None) -> Schema:
    return {"items": item, **({"maxItems": most} if most else {}), "type": "array"}


def one_of(*choices: str) -> Schema:
    return {"enum": [*choices], "type": "string"}


def or_null(field: Schema) -> Schema:
    return {"anyOf": [field, {"type": "null"}]}


def line(label: str, *texts: str) -> list[str]:
    """One labelled line, or none if there is nothing to say. No text can start a line of its own."""
    said = one_line("; ".join(texts), MAX_LINE)
    return [f"{label}: {said}"] if said else []


def brief_lines(brief: Brief) -> list[str]:
    lines = line("Request", brief.prompt) + line("Must show", *brief.must)
    lines += line("Must not show", *brief.avoid) + line("Style", brief.style)
    for number, change in enumerate(brief.changes, 1):
        lines += line(f"Change {number}", change)
    if brief.changes:
        lines.append(CHANGES)
    if brief.has_image:
        lines.append(EDIT)
    return lines
