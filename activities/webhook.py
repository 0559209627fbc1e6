"""Delivering a run's result, signed as Standard Webhooks describes."""

import json
from datetime import UTC, datetime

import httpx
from standardwebhooks import Webhook
from temporalio import activity
from temporalio.exceptions import ApplicationError

from imageloop.activities.resources import Resources
from imageloop.config.callbacks import check_callback, signing_key
from imageloop.config.roles import may_use_proxy
from imageloop.domain.messages import WebhookCall
from imageloop.domain.names import with_urls
from imageloop.errors import ImageLoopError
from imageloop.providers.http import tls


async def deliver(resources: Resources, delivery: WebhookCall) -> None:
    settings = resources.settings
    try:
        check_callback(settings, delivery.url)  # The list may have changed since the run began.
    except ImageLoopError as error:
        raise ApplicationError(str(error)) from None
    result = with_urls(delivery.result, settings.public_url or "")
    body = json.dumps(result.model_dump(mode="json"))
    message_id, now = str(activity.info().workflow_id), datetime.now(UTC)
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(signing_key(settings)).sign(message_id, now, body),
    }
    try:
        async with (
            httpx.AsyncClient(verify=tls(), trust_env=may_use_proxy(delivery.url), timeout=10) as client,
            client.stream("POST", delivery.url, content=body, headers=headers) as response,
        ):
            status = response.status_code
    except httpx.HTTPError as error:
        raise ApplicationError(f"the receiver can't be reached ({type(error).__name__})") from None
    if not 200 <= status < 300:
        raise ApplicationError(f"the receiver answered {status}", non_retryable=status == 410)
