"""Carries a picture to a client that can't reach the workers' store, in pieces that fit a payload."""

from typing import Any

from temporalio import workflow

from imageloop.domain.names import ACTIVITY_PREFIX, PICTURE_WORKFLOW
from imageloop.workflows import policies


@workflow.defn(name=PICTURE_WORKFLOW)
class PicturePiece:
    @workflow.run
    async def run(self, chunk: dict[str, Any]) -> bytes:
        piece: bytes = await workflow.execute_local_activity(
            f"{ACTIVITY_PREFIX}read_picture", chunk, **policies.PICTURE_PIECE
        )
        return piece
