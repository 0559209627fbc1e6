"""A verdict for each of many picture files, a few at once, with no Temporal."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from imageloop.domain.events import Listed, Problem
from imageloop.domain.request import Brief, Request
from imageloop.domain.result import Box
from imageloop.domain.verdicts import Verdict, verdict
from imageloop.errors import BadInput
from imageloop.pictures import shrink
from imageloop.pictures.uploads import read_picture_file
from imageloop.prompting.accuracy import Mark
from imageloop.prompting.ask import Answer
from imageloop.prompting.checklist import checklist, no_checks_warning, write_checks
from imageloop.prompting.comparing import Others, list_features, no_features_warning
from imageloop.prompting.critic import NOTHING_ELSE, critique
from imageloop.prompting.refiner_replies import Written
from imageloop.providers.base import Chat, Locator
from imageloop.providers.errors import ProviderError, Refused
from imageloop.providers.service import Service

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
