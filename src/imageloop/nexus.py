"""The loop as a Nexus operation, for callers in other namespaces. It takes a request, and gives a result."""

from typing import Any

import nexusrpc
from nexusrpc.handler import service_handler
from temporalio import nexus

from imageloop.domain.model import parse
from imageloop.domain.names import WORKFLOW
from imageloop.domain.request import Request
from imageloop.domain.text import markdown_text
from imageloop.errors import BadInput


@nexusrpc.service(name=WORKFLOW)
class ImageLoopService:
    run: nexusrpc.Operation[dict[str, Any], dict[str, Any]]


@service_handler(service=ImageLoopService)
class ImageLoopHandler:
    @nexus.workflow_run_operation
    async def run(
        self, context: nexus.WorkflowRunOperationContext, raw: dict[str, Any]
    ) -> nexus.WorkflowHandle[dict[str, Any]]:
        # The server's HTTP port has a route that skips endpoints, and their rules.
        if not nexus.info().endpoint:
            raise nexusrpc.HandlerError(
                "call it through a Nexus endpoint", type=nexusrpc.HandlerErrorType.UNAUTHORIZED
            )
        try:
            request = parse(Request, raw)
        except BadInput as error:
            raise nexusrpc.HandlerError(str(error), type=nexusrpc.HandlerErrorType.BAD_REQUEST) from None
        # Named after the call, so that a repeat of it attaches instead of paying again.
        return await context.start_workflow(
            WORKFLOW, raw, id=f"nexus-{context.request_id}", static_summary=markdown_text(request.prompt, 80)
        )
