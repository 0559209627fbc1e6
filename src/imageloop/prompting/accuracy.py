"""How well a critic's verdicts agree with labels that say which pictures are right."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, groupby
from statistics import NormalDist

from imageloop.domain.verdicts import Verdict

Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Share:
    part: int
    whole: int

    @property
    def value(self) -> float:
        return self.part / self.whole if self.whole else math.nan

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, which holds for few pictures too, and near 0 and 1."""
        middle, whole = self.part + Z**2 / 2, self.whole + Z**2
        reach = Z * math.sqrt(self.part * (self.whole - self.part) / (self.whole or 1) + Z**2 / 4)
        return max(0, (middle - reach) / whole), min(1, (middle + reach) / whole)

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.value:.3f} ({low:.2f} to {high:.2f})" if self.whole else "unknown"


@dataclass(frozen=True)
class Mark:
    """One labelled picture."""

    value: float | None  # The highest threshold at which it is accepted. None if it has no score.
    right: bool
    accepted: bool

    @classmethod
    def of(cls, verdict: Verdict, right: bool) -> "Mark":
        lowest = min((check.probability or 0 for check in verdict.checks), default=verdict.score)
        return cls(None if verdict.score is None else lowest, right, verdict.accepted)


@dataclass(frozen=True)
class Accuracy:
    precision: Share  # Of the accepted pictures, those that are right
    recall: Share  # Of the right pictures, those that are accepted


def accuracy(marks: Sequence[Mark]) -> Accuracy:
    hits = sum(mark.accepted and mark.right for mark in marks)
    accepted, right = sum(mark.accepted for mark in marks), sum(mark.right for mark in marks)
    return Accuracy(Share(hits, accepted), Share(hits, right))


def threshold_for(marks: Sequence[Mark], precision: float) -> tuple[float, Accuracy] | None:
    """The threshold that accepts the most right pictures at this precision, if any reaches it."""
    scored = sorted(((mark.value, mark.right) for mark in marks if mark.value is not None), reverse=True)
    steps = [(value, [right for _, right in same]) for value, same in groupby(scored, lambda each: each[0])]
    all_right, hits, accepted = sum(mark.right for mark in marks), 0, 0
    best: tuple[float, Accuracy] | None = None
    for number, (value, rights) in enumerate(steps, 1):
        hits, accepted = hits + sum(rights), accepted + len(rights)
        if any(rights) and hits / accepted >= precision:
            below = steps[number][0] if number < len(steps) else 0
            best = _round_number(below, value), Accuracy(Share(hits, accepted), Share(hits, all_right))
    return best


def _round_number(low: float, high: float) -> float:
    """A short number above `low` and at most `high`, so that typing it gives the promised verdicts."""
    middle = (low + high) / 2
    if not low < middle < high:
        return high
    return next(short for digits in count(1) if low < (short := round(middle, digits)) <= high)


def report(marks: Sequence[Mark], wanted: float) -> list[str]:
    found = accuracy(marks)
    precision, recall = found.precision, found.recall
    lines = [
        f"precision {precision}: {precision.part} of {precision.whole} accepted pictures are right",
        f"recall {recall}: {recall.part} of {recall.whole} right pictures are accepted",
    ]
    if fitted := threshold_for(marks, wanted):
        threshold, then = fitted
        lines.append(
            f"For precision {wanted:g}, --threshold {threshold} gives precision {then.precision} "
            f"and recall {then.recall} on these pictures. Expect less on others."
        )
    else:
        lines.append(f"No threshold reaches precision {wanted:g} on these pictures.")
    return [*lines, f"The ranges are 95% intervals, from {len(marks)} labelled and judged pictures."]
