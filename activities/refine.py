"""The refiner's two activities: the prompt, and the checks."""

from imageloop.activities.paid.step import paid_step
from imageloop.activities.resources import Resources
from imageloop.domain.events import Event
from imageloop.domain.messages import ListChecks, Refine
from imageloop.prompting import refiner
from imageloop.prompting.checklist import write_checks


async def refine(resources: Resources, step: Refine) -> Event:
    """Turn the user's words, and what went wrong so far, into a prompt."""
    return await paid_step(
        resources, resources.services.refiner, step, lambda service: refiner.refine(service, step)
    )


async def checks(resources: Resources, step: ListChecks) -> Event:
    """Write the questions that the run's pictures are judged by."""
    return await paid_step(
        resources,
        resources.services.refiner,
        step,
        lambda service: write_checks(service if step.ask_model else None, step.brief),
    )
