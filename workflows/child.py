"""For a user's own workflow."""

from typing import Any

from temporalio import workflow

from imageloop.domain.names import WORKFLOW
from imageloop.domain.request import Request
from imageloop.domain.result import Status
from imageloop.domain.text import markdown_text


async def run_child(request: Request, **options: Any) -> Status:
    """Run the loop as a child workflow. `options` are those of `execute_child_workflow`, such as `id`."""
    options.setdefault("static_summary", markdown_text(request.prompt, 80))
    raw = request.model_dump(mode="json", exclude_defaults=True)
    result = await workflow.execute_child_workflow(WORKFLOW, raw, **options)
    return Status.model_validate(result)
