"""Carries a picture to a client that can't reach the workers' store, in pieces that fit a payload."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from imageloop.domain.messages import Chunk
from imageloop.domain.names import PICTURE_WORKFLOW


@workflow.defn(name=PICTURE_WORKFLOW)
class PicturePiece:
    @workflow.run
    async def main(self, chunk: Chunk) -> bytes:
        piece: bytes = await workflow.execute_local_activity(
            "read_picture",
            chunk,
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=RetryPolicy(maximum_attempts=3),
        )
        return piece
