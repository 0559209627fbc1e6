from datetime import timedelta

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from activities.publish import publish

    import imageloop


@workflow.defn
class Listing:
    @workflow.run
    async def run(self, prompt: str) -> str:
        result = await imageloop.run_child(imageloop.Request(prompt=prompt, max_rounds=9))
        return await workflow.execute_activity(
            publish, result.best.image.uri, start_to_close_timeout=timedelta(seconds=30)
        )
