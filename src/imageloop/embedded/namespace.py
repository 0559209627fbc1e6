"""Setting up the embedded server's namespace. Its own flags for this would add a second to a first start."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest, ListSearchAttributesRequest
from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from imageloop.domain.names import BATCH_ATTRIBUTE, OUTCOME_ATTRIBUTE
from imageloop.errors import Unavailable

RETENTION = timedelta(days=30)  # The server's own is a day.
ATTRIBUTES = dict.fromkeys((OUTCOME_ATTRIBUTE, BATCH_ATTRIBUTE), IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD)


async def _has_search_attributes(client: Client) -> bool:
    with suppress(RPCError):
        request = ListSearchAttributesRequest(namespace=client.namespace)
        found = await client.operator_service.list_search_attributes(request, retry=True)
        return set(ATTRIBUTES) <= set(found.custom_attributes)
    return False


async def set_up(client: Client) -> None:
    """It returns only once the search attributes are there: a run that sets an unknown one is stuck."""
    update = UpdateNamespaceRequest(namespace=client.namespace)
    update.config.workflow_execution_retention_ttl.FromTimedelta(RETENTION)
    add = AddSearchAttributesRequest(namespace=client.namespace, search_attributes=ATTRIBUTES)
    for _ in range(100):
        if await _has_search_attributes(client):
            return
        try:
            await client.workflow_service.update_namespace(update, retry=True)
            await client.operator_service.add_search_attributes(add, retry=True)
        except RPCError:  # The server is still starting, or another command is doing the same.
            await asyncio.sleep(0.1)
    raise Unavailable("the embedded Temporal server doesn't take imageloop's search attributes")
