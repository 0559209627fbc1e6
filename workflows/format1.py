"""Runs that began in format 1 keep its order of steps, so that they replay and go on after an upgrade."""

from collections.abc import Callable
from contextlib import suppress

from temporalio import workflow

from imageloop.domain.names import ACTIVITY_PREFIX
from imageloop.domain.run import Run

VERDICT_SECONDS = 3


def applies() -> bool:
    return not workflow.patched("format-2")


def activity_name(name: str) -> str:
    return name if applies() else ACTIVITY_PREFIX + name


async def waited_for_a_verdict(run: Run, judging: Callable[[], bool]) -> bool:
    """For a simple request, a second picture waited for the first one's verdict."""
    if not (
        applies() and judging() and run.played == 1 and len(run.checks) <= 2 and run.request.seed is None
    ):
        return False
    with suppress(TimeoutError):
        await workflow.wait_condition(
            lambda: not judging(), timeout=VERDICT_SECONDS, timeout_summary="a verdict"
        )
    return True
