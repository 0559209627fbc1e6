"""Asking a chat model until its reply can be read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from imageloop.domain.request import Brief
from imageloop.domain.text import one_line
from imageloop.prompting.replies import Unreadable
from imageloop.providers.base import Ask, Chat, Reply
from imageloop.providers.service import Service

T = TypeVar("T")

MAX_CALLS = 3
MAX_LINE = 12_000  # Above anything that a legal request holds.


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T | None  # None if every reply was unreadable
    problem: str  # Why the last one was
    input_tokens: int
    output_tokens: int


async def ask(service: Service[Chat], ask: Ask, read: Callable[[Reply], T]) -> Answer[T]:
    """When `read` raises `Unreadable`, the model is told why and asked again."""
    asking, problem = ask, ""
    input_tokens = output_tokens = 0
    for number in range(1, MAX_CALLS + 1):
        reply = await service.complete(asking)
        input_tokens += reply.input_tokens
        output_tokens += reply.output_tokens
        try:
            return Answer(read(reply), "", input_tokens, output_tokens)
        except Unreadable as error:
            problem = one_line(str(error), 200)
        # The number makes each try differ: at temperature 0 the same words would get the same reply.
        again = f"Your reply {number} could not be used: {problem}. Send only the JSON object, and be brief."
        asking = replace(ask, text=f"{ask.text}\n{again}")
    return Answer(None, problem, input_tokens, output_tokens)


def schema_of(reply: type[BaseModel]) -> dict[str, Any]:
    """As strict servers want it: closed to other fields. Titles would only cost tokens."""
    schema = reply.model_json_schema()
    for part in (schema, *schema["properties"].values()):
        del part["title"]
    return schema | {"additionalProperties": False}


def line(label: str, *texts: str) -> list[str]:
    """One labelled line, or none if there is nothing to say. No text can start a line of its own."""
    said = one_line("; ".join(texts), MAX_LINE)
    return [f"{label}: {said}"] if said else []


def brief_lines(brief: Brief) -> list[str]:
    return (
        line("Request", brief.prompt) + line("Must show", *brief.must) + line("Must not show", *brief.avoid)
    )
