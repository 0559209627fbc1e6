"""A verdict for each of many picture files, with no Temporal; and how well they agree with labels."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, groupby
from pathlib import Path
from statistics import NormalDist

from imageloop.domain.events import Listed, Problem
from imageloop.domain.request import Brief, Request
from imageloop.domain.result import Box
from imageloop.domain.verdicts import Verdict, verdict
from imageloop.errors import BadInput
from imageloop.pictures import shrink
from imageloop.pictures.uploads import read_picture_file
from imageloop.prompting.ask import Answer
from imageloop.prompting.checklist import checklist, no_checks_warning, write_checks
from imageloop.prompting.comparing import Others, list_features, no_features_warning
from imageloop.prompting.critic import NOTHING_ELSE, critique
from imageloop.prompting.refiner_replies import Written
from imageloop.providers.base import Chat, Locator
from imageloop.providers.errors import ProviderError, Refused
from imageloop.providers.service import Service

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


AT_ONCE = 4  # For a critic with no limit of its own
UNJUDGED = Verdict(score=None, accepted=False, feedback="", checks=[])


@dataclass(frozen=True)
class Case:
    file: str  # As the user wrote it
    path: Path
    request: Request
    right: bool | None = None  # The user's label


@dataclass(frozen=True)
class FileVerdict:
    case: Case
    verdict: Verdict = UNJUDGED
    boxes: list[Box] = field(default_factory=list)
    error: str = ""
    warnings: list[str] = field(default_factory=list)

    @property
    def standing(self) -> str:
        return "not judged" if self.error else "accepted" if self.verdict.accepted else "not accepted"

    @property
    def mark(self) -> Mark | None:
        """A picture that could not be judged says nothing of the critic."""
        return None if self.error or self.case.right is None else Mark.of(self.verdict, self.case.right)


class FileJudge:
    def __init__(
        self,
        critic: Service[Chat],
        refiner: Service[Chat] | None,
        locator: Service[Locator] | None = None,
        others: Others = NOTHING_ELSE,
    ) -> None:
        """Every picture is compared with the same `others`."""
        self.critic, self.refiner, self.locator, self.others = critic, refiner, locator, others
        self.checks: dict[str, asyncio.Task[Listed]] = {}
        self.features: asyncio.Task[Answer[list[str]]] | None = None

    async def each(self, cases: Iterable[Case]) -> AsyncGenerator[FileVerdict]:
        """A few at once, and in order. A failure of the critic itself is raised."""
        under_way: deque[asyncio.Task[FileVerdict]] = deque()
        try:
            for case in cases:
                under_way.append(asyncio.create_task(self.one(case)))
                if len(under_way) >= (self.critic.role.concurrency or AT_ONCE):
                    yield await under_way.popleft()
            while under_way:
                yield await under_way.popleft()
        finally:
            for task in under_way:
                task.cancel()
            await asyncio.gather(*under_way, return_exceptions=True)

    async def one(self, case: Case) -> FileVerdict:
        request, listed, warnings = case.request, Listed(questions=[]), []
        others = replace(self.others, words=request.prompt, purpose=request.prompt)
        brief = request.brief.updated(
            has_image=bool(others.source),
            has_references=bool(others.references),
            has_style_references=bool(others.style_references),
        )
        try:
            picture = await asyncio.to_thread(read_picture_file, case.path)
            await asyncio.to_thread(shrink, picture, 64)  # A damaged file must not take a turn at the critic.
            if request.strategy == "checklist":
                listed = await self._checks(brief)
            if others.references:
                self.features = self.features or asyncio.create_task(
                    list_features(self.critic, others.references)
                )
                features = await self.features
                others = replace(others, features=features.value or [])
                warnings = no_features_warning(features)
            judged = await critique(
                self.critic, picture, brief=brief, checks=listed.typed, others=others, locator=self.locator
            )
        except (BadInput, Refused) as error:
            return FileVerdict(case, error=str(error))
        ruling = verdict(judged, listed.typed, request.threshold_for(1))
        return FileVerdict(case, ruling, judged.boxes, warnings=listed.warnings + warnings + judged.warnings)

    def _checks(self, brief: Brief) -> asyncio.Task[Listed]:
        key = brief.model_dump_json()
        if key not in self.checks:
            self.checks[key] = asyncio.create_task(self._write_checks(brief))
        return self.checks[key]

    async def _write_checks(self, brief: Brief) -> Listed:
        try:
            listed = await write_checks(self.refiner, brief)
        except ProviderError as error:
            listed = Problem(role="refiner", kind="failed", message=str(error))
        if isinstance(listed, Problem):  # Judging draws nothing, so even a refusal needn't stop it.
            warnings = [no_checks_warning(listed.message)]
            return checklist(brief, Written([])).updated(warnings=warnings)
        return listed
