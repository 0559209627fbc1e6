"""A vision model judges a picture against the user's own words."""

import asyncio
import math
import re
from collections.abc import Sequence
from typing import Any, Literal

from PIL.Image import Image as Picture
from pydantic import BaseModel, Field, create_model

from imageloop.domain.events import Judged
from imageloop.domain.request import Brief, Strategy
from imageloop.domain.verdicts import checklist_score
from imageloop.pictures import shrink
from imageloop.prompting import wording
from imageloop.prompting.ask import ask, brief_lines, line, schema_of
from imageloop.prompting.replies import Unreadable, read_answers, read_score
from imageloop.providers.base import Ask, Chat, ExactChat, Reply
from imageloop.providers.service import Service

SCORE_INSTRUCTIONS = (
    "Judge how well the picture shows the request. Anything missing, wrong or deformed scores under 0.5. "
    'Reply in JSON: {"feedback":"<what to fix, in 20 words>","score":<number from 0 to 1>}'
)
ANSWERS_INSTRUCTIONS = 'Answer each question about the picture, in JSON: {{"{first}":"<yes or no>",...}}'
FEEDBACK_LENGTH = 160
CLASSIC_THRESHOLD = 0.8
REMOTE_THRESHOLD = 0.5
SIDE = 448
LETTERING_SIDE = 768

_LETTERING = re.compile(
    r"""["“”„«»「『]|(?<!\w)['‘]\w[^'’]{0,80}['’](?!\w)|[字]|\b(?:signs?|signage|says?|saying|reads|text|words?"""
    r"|letters?|lettering|written|spell(?:s|ed|ing|t)?|caption(?:ed)?|label(?:l?ed)?|logo|headline|slogan"
    r"|titled?|typography|inscription|inscribed)\b",
    re.I,
)
# A check may quote the user's words whole, and those outer quotes ask for no lettering.
_QUOTING = re.compile(r'[^"]*\b(?:image show|image free of) "(.*)"\?', re.S)


class ScoreReply(BaseModel):
    # Feedback comes first, here and in the alphabet, so that the model looks before it scores.
    feedback: str = Field(max_length=FEEDBACK_LENGTH)
    score: float


def default_threshold(chat: Chat, strategy: Strategy) -> float:
    if strategy == "classic":
        return CLASSIC_THRESHOLD
    if chat.role.threshold is not None:
        return chat.role.threshold
    return chat.threshold if isinstance(chat, ExactChat) else REMOTE_THRESHOLD


async def critique(
    service: Service[Chat], picture: bytes, *, brief: Brief | None = None, questions: Sequence[str] = ()
) -> Judged:
    """A probability for each of `questions`; with none, one score against `brief`."""
    words = [quoting[1] if (quoting := _QUOTING.fullmatch(text)) else text for text in questions]
    words += [brief.prompt, *brief.must] if brief else []
    side = service.role.picture_side or (LETTERING_SIDE if any(map(_LETTERING.search, words)) else SIDE)
    small = await asyncio.to_thread(shrink, picture, side)
    if questions and isinstance(service.provider, ExactChat):
        return await _read_odds(service, service.provider, small, list(questions))
    if questions:
        return await _ask_questions(service, small, questions)
    if brief is None:
        raise ValueError("a critique needs a brief or questions")
    return await _ask_score(service, small, brief)


async def _ask_score(service: Service[Chat], picture: Picture, brief: Brief) -> Judged:
    schema = schema_of(ScoreReply)
    text = "\n".join([SCORE_INSTRUCTIONS, *brief_lines(brief)])
    answer = await ask(
        service, Ask("score", text, schema, 250, picture), lambda reply: read_score(reply, FEEDBACK_LENGTH)
    )
    return Judged(
        score=answer.value.score if answer.value else None,
        feedback=answer.value.feedback if answer.value else "",
        default_threshold=default_threshold(service.provider, "classic"),
        warnings=_unread(service, answer.problem),
        input_tokens=answer.input_tokens,
        output_tokens=answer.output_tokens,
    )


async def _ask_questions(service: Service[Chat], picture: Picture, questions: Sequence[str]) -> Judged:
    # OVH writes keys in alphabetical order, where q10 would come before q2.
    keys = {number: f"q{number:0{len(str(len(questions)))}}" for number in range(1, len(questions) + 1)}
    lines = [ANSWERS_INSTRUCTIONS.format(first=keys[1])]
    for key, question in zip(keys.values(), questions, strict=True):
        lines += line(key, question)
    answers: dict[str, Any] = dict.fromkeys(keys.values(), Literal["yes", "no"])
    schema = schema_of(create_model("AnswersReply", **answers))
    heard: dict[int, float] = {}

    def read(reply: Reply) -> None:
        for number, probability in read_answers(reply, len(keys)).items():
            heard[number] = min(probability, heard.get(number, 1.0))  # Asking again undoes no "no".
        if missing := [key for number, key in keys.items() if number not in heard]:
            raise Unreadable(f'it gave no "yes" or "no" for {", ".join(missing)}')

    question_list = Ask("answers", "\n".join(lines), schema, 60 + 12 * len(keys), picture, logprobs=True)
    answer = await ask(service, question_list, read)
    probabilities = [heard.get(number) for number in keys]
    return Judged(
        score=checklist_score(probabilities),
        probabilities=probabilities,
        default_threshold=default_threshold(service.provider, "checklist"),
        warnings=_unread(service, answer.problem),
        input_tokens=answer.input_tokens,
        output_tokens=answer.output_tokens,
    )


async def _read_odds(
    service: Service[Chat], chat: ExactChat, picture: Picture, questions: list[str]
) -> Judged:
    rephrased = [wording.rephrased(question) for question in questions]
    asked = list(dict.fromkeys(text for phrasings, _ in rephrased for text in phrasings))
    odds = await service.call(lambda _: chat.odds(picture, asked))
    yes = dict(zip(asked, odds.yes, strict=True))
    probabilities = [_mean_odds([yes[text] for text in phrasings], sign) for phrasings, sign in rephrased]
    return Judged(
        score=checklist_score(probabilities),
        probabilities=probabilities,
        default_threshold=default_threshold(chat, "checklist"),
        warnings=_unread(service, "a probability was not a number" if None in probabilities else ""),
        input_tokens=odds.input_tokens,
    )


def _mean_odds(probabilities: list[float], sign: int) -> float | None:
    """The probability at the mean of their log-odds, turned round if `sign` is negative."""
    yes = math.prod(probabilities) ** (1 / len(probabilities))
    no = math.prod(1 - each for each in probabilities) ** (1 / len(probabilities))
    return float((yes if sign > 0 else no) / (yes + no)) if yes + no > 0 else None  # An overflow gives NaN.


def _unread(service: Service[Chat], problem: str) -> list[str]:
    if not problem:
        return []
    return [f"a picture has no score, as the reply of {service.role.label} could not be read: {problem}"]
