from temporalio import activity


@activity.defn
async def publish(uri: str) -> str:
    return f"published {uri}"
