"""The yes/no questions that a run's pictures are judged by. "Yes" always passes."""

from typing import Annotated

from pydantic import BaseModel, Field

from imageloop.domain.events import Listed
from imageloop.domain.request import Brief
from imageloop.domain.text import one_line
from imageloop.prompting import vetting, wording
from imageloop.prompting.ask import MAX_LINE, ask, schema_of
from imageloop.prompting.replies import Unreadable, fields
from imageloop.providers.base import Ask, Chat, Reply
from imageloop.providers.service import Service

MAX_WRITTEN = 8
MAX_LENGTH = 80

# No example: a weak model would echo it.
INSTRUCTIONS = (
    "List short yes/no questions to check a picture against the request: one for each object, count, "
    'colour, position and lettering it names. "Yes" must mean correct. Use only its words and language. '
    'Add and repeat nothing. JSON: {"questions": [...]}'
)


class ChecksReply(BaseModel):
    questions: list[Annotated[str, Field(max_length=MAX_LENGTH)]] = Field(max_length=MAX_WRITTEN)


def plain_checks(brief: Brief) -> list[str]:
    """The whole request, then each `must`, then each `avoid`."""
    wanted = [wording.shows(one_line(phrase, MAX_LINE)) for phrase in (brief.prompt, *brief.must)]
    unwanted = [wording.free_of(one_line(phrase)) for phrase in brief.avoid]
    return list(dict.fromkeys(wanted + unwanted))


async def write_checks(service: Service[Chat] | None, brief: Brief) -> Listed:
    """The plain checks, then small ones. An unusable reply costs a warning; a `ProviderError` is raised."""
    request = one_line(brief.prompt, MAX_LINE)
    written = await _ask_for_checks(service, request) if service else Listed(questions=[])
    plain, things = plain_checks(brief), wording.things_listed(request)
    small = written.questions + [
        wording.shows(thing)
        for thing in things
        if not any(vetting.is_only_about(question, thing, things) for question in written.questions)
    ]
    return written.model_copy(update={"questions": plain + _new(small, plain)[:MAX_WRITTEN]})


async def _ask_for_checks(service: Service[Chat], request: str) -> Listed:
    question = Ask("checks", f"{INSTRUCTIONS}\nRequest: {request}", schema_of(ChecksReply), max_tokens=256)
    answer = await ask(service, question, _read)
    offered = answer.value or []
    usable = [text for text in offered if len(text) <= MAX_LENGTH and vetting.is_fair(text, request)]
    problem = answer.problem or ("none of its questions fit the request" if offered and not usable else "")
    return Listed(
        questions=usable,
        warnings=[no_checks_warning(problem)] if problem else [],
        input_tokens=answer.input_tokens,
        output_tokens=answer.output_tokens,
    )


def _read(reply: Reply) -> list[str]:
    questions = fields(reply).get("questions")
    if not isinstance(questions, list):
        raise Unreadable('"questions" must be a list of yes/no questions')
    return [one_line(question) for question in questions[: 4 * MAX_WRITTEN] if isinstance(question, str)]


def _new(questions: list[str], asked: list[str]) -> list[str]:
    """Those that ask what nothing before them has, in whatever words."""
    by_gist = {vetting.gist(question): question for question in asked}
    known = len(by_gist)
    for question in questions:
        by_gist.setdefault(vetting.gist(question), question)
    return list(by_gist.values())[known:]


def no_checks_warning(problem: str) -> str:
    return one_line(f"the refiner wrote no checks, so only those that need no model are used: {problem}")
