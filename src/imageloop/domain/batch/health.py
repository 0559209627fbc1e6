"""What a batch's latest rows say about the services, and so how many pictures it may risk."""

from dataclasses import dataclass, field
from typing import NamedTuple

from imageloop.domain.batch.outcomes import RunReport
from imageloop.domain.run import Run
from imageloop.domain.setup import RoleName, draws
from imageloop.domain.verdicts import no_verdict

PICTURES_AT_RISK = 32  # That may be drawn before anything is known to judge them
FAILED_ROWS = 10  # In succession
UNJUDGED_ROWS = 4


class Trouble(NamedTuple):
    role: RoleName
    cause: str
    refused: bool = False  # The critic works, but won't look at these pictures.


@dataclass
class Health:
    has_seen_a_verdict: bool = False
    good_rows: int = 0  # Since the last trouble
    troubles: list[Trouble] = field(default_factory=list)  # Since the last good row
    wasted: int = 0  # Their pictures

    def hear(self, report: RunReport, *, critic_failed: bool) -> None:
        """`critic_failed` says that the batch last stopped for its critic."""
        if not report.starts or report.status.stop_reason in ("cancelled", "refused"):
            return
        run, drawn = Run(report.status.id, report.events), report.status.usage.images
        if trouble := _trouble(run):
            # A few odd pictures fail each time that they are judged again. That says nothing of the critic.
            if drawn or trouble.role != "critic" or (critic_failed and not self.has_seen_a_verdict):
                self.good_rows, self.wasted = 0, self.wasted + drawn
                self.troubles.append(trouble)
        elif run.best and run.best.score is not None:
            self.has_seen_a_verdict, self.good_rows = True, self.good_rows + 1
            self.troubles, self.wasted = [], 0

    @property
    def pictures_to_risk(self) -> int:
        if len(self.troubles) >= FAILED_ROWS or self.critic_failures >= UNJUDGED_ROWS:
            return 0
        return PICTURES_AT_RISK * (1 + 2 * self.good_rows) - self.wasted

    @property
    def critic_failures(self) -> int:
        return sum(trouble.role == "critic" and not trouble.refused for trouble in self.troubles)


def _trouble(run: Run) -> Trouble | None:
    """What may befall any row. A refused prompt is this row's own, and a fallback's picture is no loss."""
    if "critic" in run.failures:
        return Trouble("critic", run.failures["critic"])
    if run.best and run.best.score is None and (why := no_verdict(run.events)):
        return Trouble("critic", why.message, why.kind == "refused")
    failed = list(filter(draws, run.failures))
    if failed and run.ended and run.ended.stop_reason == "generator_failed":
        return Trouble(failed[0], "; then ".join(run.failures[role] for role in failed))
    return Trouble("refiner", run.failures["refiner"]) if "refiner" in run.failures else None
