"""How a check is put to an in-process model. The wordings were chosen with bench/critic.py."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from imageloop.domain.checks import Question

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
