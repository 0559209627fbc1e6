"""How a check is put to an in-process model. The wordings were chosen with bench/critic.py."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from imageloop.domain.checks import Question

YES_OR_NO = "Answer yes or no."


@dataclass(frozen=True)
class Phrasing:
    texts: list[str]
    turned_round: bool = False  # They ask the opposite of the check.

    def probability(self, yes: Mapping[str, float]) -> float:
        """At the mean of their log-odds."""
        pro = math.prod(yes[text] for text in self.texts) ** (1 / len(self.texts))
        contra = math.prod(1 - yes[text] for text in self.texts) ** (1 / len(self.texts))
        return float((contra if self.turned_round else pro) / (pro + contra)) if pro + contra else 0.5


def for_small_model(check: Question, preamble: list[str]) -> Phrasing:
    texts, turned_round = [f"{check.question} {YES_OR_NO}"], False
    if check.kind == "object" and check.subject:
        texts += _is_it_there(check.subject)
    elif check.kind == "absent" and check.subject and not check.object:
        texts, turned_round = _is_it_there(check.subject), True  # It would read "free of a cat" as "a cat".
    return Phrasing(["\n".join([*preamble, text]) for text in texts], turned_round)


def _is_it_there(subject: str) -> list[str]:
    """A refiner's subject is a bare noun. What a user avoids may also have an article, or be a plural."""
    first, *_, last = subject.casefold().split() * 2
    plural = last.endswith("s") and not last.endswith(("ss", "us"))
    if not plural and first not in ("a", "an", "the", "any"):
        subject = f"{'an' if first[0] in 'aeiou' else 'a'} {subject}"
    verb = "Are" if plural and first not in ("a", "an") else "Is"
    return [f"{verb} there {subject} in the image?", f"Can you see {subject} in this picture? {YES_OR_NO}"]
