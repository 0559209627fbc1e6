"""The webhook is a child that outlives its run, so a dead receiver neither fails nor delays the result."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from imageloop.domain.messages import Delivery
from imageloop.domain.result import Status

ONE_TRY = timedelta(seconds=15)
KEEP_TRYING = timedelta(days=3)
BACKOFF = RetryPolicy(maximum_interval=timedelta(minutes=10))


@workflow.defn(name="ImageLoopWebhook")
class Webhook:
    @workflow.run
    async def main(self, delivery: Delivery) -> None:
        await workflow.execute_activity(
            "deliver",
            delivery,
            start_to_close_timeout=ONE_TRY,
            schedule_to_close_timeout=KEEP_TRYING,
            retry_policy=BACKOFF,
        )


def webhook_id(execution: str) -> str:
    return f"imageloop-webhook-{execution}"


async def send_webhook(url: str, result: Status) -> None:
    await workflow.start_child_workflow(
        Webhook.main,
        Delivery(url=url, result=result),
        id=webhook_id(workflow.info().run_id),
        parent_close_policy=workflow.ParentClosePolicy.ABANDON,
        static_summary="webhook",
    )
