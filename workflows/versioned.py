"""The workflows for a versioned worker with no default behaviour. Temporal refuses these in any other.

They upgrade by themselves: a review can last for weeks, and each release replays what earlier ones began.
"""

from typing import Any

from temporalio import workflow
from temporalio.common import VersioningBehavior

from imageloop.domain import names
from imageloop.workflows.batch import ImageBatch
from imageloop.workflows.definitions import ImageLoop, PicturePiece, RecordFile, Webhook


@workflow.defn(name=names.WORKFLOW, versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class VersionedImageLoop(ImageLoop):
    @workflow.run
    async def run(self, raw: Any = None, *extra: Any) -> dict[str, Any]:
        return await super().run(raw, *extra)


@workflow.defn(name=names.BATCH_WORKFLOW, versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class VersionedImageBatch(ImageBatch):
    @workflow.run
    async def run(self, raw: Any = None, *extra: Any) -> dict[str, Any]:
        return await super().run(raw, *extra)


@workflow.defn(name=names.WEBHOOK_WORKFLOW, versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class VersionedWebhook(Webhook):
    @workflow.run
    async def run(self, delivery: dict[str, Any]) -> None:
        return await super().run(delivery)


@workflow.defn(name=names.PICTURE_WORKFLOW, versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class VersionedPicturePiece(PicturePiece):
    @workflow.run
    async def run(self, chunk: dict[str, Any]) -> bytes:
        return await super().run(chunk)


@workflow.defn(name=names.RECORD_WORKFLOW, versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class VersionedRecordFile(RecordFile):
    @workflow.run
    async def run(self, call: dict[str, Any]) -> Any:
        return await super().run(call)


VERSIONED: dict[type, type] = {
    each.__bases__[0]: each
    for each in (
        VersionedImageLoop,
        VersionedImageBatch,
        VersionedWebhook,
        VersionedPicturePiece,
        VersionedRecordFile,
    )
}
