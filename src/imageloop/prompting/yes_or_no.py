"""Putting checks to a critic, in the way that suits it, for the probability of each "yes"."""

import asyncio
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from weakref import WeakSet

from imageloop.domain.checks import Question
from imageloop.pictures import Reduced, side_by_side
from imageloop.prompting.ask import MAX_CALLS, ask, line, object_of, one_of, text_of
from imageloop.prompting.critic_replies import MAX_SEEN, read_answers, read_seen
from imageloop.prompting.reply_fields import Unreadable
from imageloop.providers.base import Ask, Chat, ExactChat, Reply
from imageloop.providers.service import Service

YES_OR_NO = "Answer yes or no."
MOST_HELP = 1  # In log-odds. A cat is there, but that must not outvote "no" to "Is there a black cat?".
SUREST = 1e-12  # Keeps log-odds finite.


@dataclass(frozen=True)
class Phrasing:
    whole: str | None  # The check's own question
    of_subject: Sequence[str] = ()  # Whether its subject is there. With no `whole`, it must not be.

    @property
    def texts(self) -> list[str]:
        return [*filter(None, [self.whole]), *self.of_subject]

    def probability(self, yes: Mapping[str, float]) -> float:
        """At the mean of the texts' log-odds."""
        if self.whole and not self.of_subject:
            return yes[self.whole]
        odds = [math.log((yes[text] + SUREST) / (1 - yes[text] + SUREST)) for text in self.texts]
        mean = min(fmean(odds), odds[0] + MOST_HELP) if self.whole else -fmean(odds)
        return 1 / (1 + math.exp(-mean))


def for_small_model(check: Question, preamble: list[str]) -> Phrasing:
    whole, *of_subject = [
        "\n".join([*preamble, text])
        for text in (f"{check.question} {YES_OR_NO}", *(_is_it_there(check.subject) if check.subject else []))
    ]
    if check.kind == "absent" and of_subject and not check.object:
        return Phrasing(None, of_subject)  # It would read "free of a cat" as "a cat".
    return Phrasing(whole, of_subject if check.kind == "object" else ())


def _is_it_there(subject: str) -> list[str]:
    """A refiner's subject is a bare noun. What a user avoids may also have an article, or be a plural."""
    words = subject.casefold().split(" ")
    first, last = words[0], words[-1]
    plural = last.endswith("s") and not last.endswith(("ss", "us"))
    if not plural and first not in ("a", "an", "the", "any"):
        subject = f"{'an' if first.startswith(tuple('aeiou')) else 'a'} {subject}"
    verb = "Are" if plural and first not in ("a", "an") else "Is"
    return [f"{verb} there {subject} in the image?", f"Can you see {subject} in this picture? {YES_OR_NO}"]


INSTRUCTIONS = 'Answer about the picture, in JSON: {{"{first}":"<yes, or no: what is there>",...}}'
ONE_ANSWER = 'Answer "yes", or "no: " and what is there.'

_poor_at_lists: WeakSet[Chat] = WeakSet()  # Critics that failed at their last list, and then answered singly


@dataclass
class Answers:
    """What a critic has said of one picture."""

    yes: dict[Question, float] = field(default_factory=dict)
    seen: dict[Question, str] = field(default_factory=dict)  # What was there instead
    opposites: Collection[Question] = ()  # To these "no" is right, so it needs no reason.
    problem: str = ""  # Why a check has no answer
    input_tokens: int = 0
    output_tokens: int = 0

    def against(self, check: Question, opposite: Question | None) -> float | None:
        """How much more it believes a check than its opposite. Saying yes to everything earns nothing."""
        yes, contrary = self.yes.get(check), self.yes.get(opposite) if opposite else 0
        return None if yes is None or contrary is None else max(yes - contrary, 0)


@dataclass(frozen=True)
class Shown:
    """What goes with some questions."""

    pictures: list[Reduced]  # The first is the one to judge.
    lines: list[str]  # They come before the questions.


async def ask_checks(service: Service[Chat], shown: Shown, checks: Sequence[Question], said: Answers) -> None:
    chat = service.provider
    if not checks or said.problem:
        return
    if isinstance(chat, ExactChat):
        return await _read_odds(service, chat, shown, checks, said)
    if len(checks) > 1:
        await _ask_together(service, shown, checks, said, calls=1 if chat in _poor_at_lists else MAX_CALLS)
        _poor_at_lists.discard(chat)
    unanswered = [check for check in checks if check not in said.yes]
    for check in unanswered:
        await _ask_together(service, shown, [check], said, one_word=len(checks) > 1)
        if said.problem:
            return  # The picture can have no score now, so nothing more is bought.
    if len(unanswered) > 1:
        _poor_at_lists.add(chat)


async def _ask_together(
    service: Service[Chat],
    shown: Shown,
    checks: Sequence[Question],
    said: Answers,
    *,
    one_word: bool = False,
    calls: int = MAX_CALLS,
) -> None:
    """`one_word` is for a critic that has failed at a list: it is not asked what it saw."""
    # OVH writes keys in alphabetical order, where q10 would come before q2.
    keys = {f"q{number:0{len(str(len(checks)))}}": check for number, check in enumerate(checks, 1)}
    asked = [text for key, check in keys.items() for text in line(key, check.question)]
    if len(checks) > 1:
        lines = [INSTRUCTIONS.format(first=min(keys)), *shown.lines, *asked]
    else:
        lines = [*shown.lines, *asked, YES_OR_NO if one_word else ONE_ANSWER]
    answers = {
        key: one_of("yes", "no") if one_word or check in said.opposites else text_of(MAX_SEEN)
        for key, check in keys.items()
    }

    def read(reply: Reply) -> None:
        for number, probability in read_answers(reply, len(keys)).items():
            check = checks[number - 1]
            said.yes[check] = min(probability, said.yes.get(check, 1.0))  # Asking again undoes no "no".
        said.seen |= {checks[number - 1]: words for number, words in read_seen(reply, len(keys)).items()}
        if missing := [key for key, check in keys.items() if check not in said.yes]:
            raise Unreadable(f'it gave no "yes" or "no" for {", ".join(missing)}')

    text, cap = "\n".join(lines), 60 + 36 * len(keys)
    answer = await ask(
        service,
        Ask("answers", text, object_of(**answers), cap, shown.pictures, logprobs=True),
        read,
        calls,
    )
    said.problem = answer.problem
    said.input_tokens += answer.input_tokens
    said.output_tokens += answer.output_tokens


async def _read_odds(
    service: Service[Chat], chat: ExactChat, shown: Shown, checks: Sequence[Question], said: Answers
) -> None:
    picture = await asyncio.to_thread(side_by_side, shown.pictures)
    phrasings = {check: for_small_model(check, shown.lines) for check in checks}
    if service.role.kind == "function":  # Only an edit's purpose is added, as its question needs that.
        for check in checks:
            lines = shown.lines[-2:] if check.kind == "preserved" else []
            phrasings[check] = Phrasing("\n".join([*lines, check.question]))
    asked = list(dict.fromkeys(text for phrasing in phrasings.values() for text in phrasing.texts))
    odds = await service.call(lambda _: chat.odds(picture, asked))
    yes = {text: each if 0 <= each <= 1 else math.nan for text, each in zip(asked, odds.yes, strict=True)}
    said.input_tokens += odds.input_tokens
    for check, phrasing in phrasings.items():
        if math.isnan(probability := phrasing.probability(yes)):
            said.problem = "a probability was not a number from 0 to 1"
        else:
            said.yes[check] = probability
