"""What each part of the client needs: the store, and Temporal, which is reached only on first use."""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Self

from imageloop.client.deployment import choose
from imageloop.domain.messages import Manifest
from imageloop.errors import Unavailable
from imageloop.settings import Settings, load_settings
from imageloop.storage import open_store
from imageloop.storage.runs import Archive

if TYPE_CHECKING:
    import temporalio.client

    from imageloop.client.temporal_runs import TemporalRuns
    from imageloop.client.visibility import VisibleRuns


class BaseClient:
    def __init__(
        self,
        settings: Settings | None = None,
        *,
        temporal: "temporalio.client.Client | None" = None,
        task_queue: str | None = None,
    ) -> None:
        self.settings = settings or load_settings()
        self.archive = Archive(open_store(self.settings))
        self.deployment = choose(self.settings, temporal)
        self.queue = task_queue
        self._cluster: TemporalRuns | None = None
        self._visible: VisibleRuns | None = None
        self._connecting = asyncio.Lock()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def cluster(self, *, metrics: str | None = None) -> "TemporalRuns":
        """Temporal, reached on first use. The first call may say where the SDK serves its `metrics`."""
        async with self._connecting:
            if not self._cluster:
                temporal = await self._stack.enter_async_context(self.deployment.connect(metrics))
                from imageloop.client.temporal_runs import TemporalRuns

                self._cluster = TemporalRuns(temporal, self.deployment)
            return self._cluster

    async def visible_runs(self) -> "VisibleRuns":
        runs = await self.cluster()
        from imageloop.client.visibility import VisibleRuns

        self._visible = self._visible or VisibleRuns(runs)
        return self._visible

    async def manifest(self, run_id: str) -> Manifest | None:
        """A finished run as it was stored; None too while the store is down, since Temporal may know it."""
        with suppress(Unavailable):
            manifest = await asyncio.to_thread(self.archive.manifest, run_id)
            if manifest and await self.shares_store():
                return manifest
        return None

    async def shares_store(self) -> bool:
        """Whether the workers keep their runs in this client's store."""
        return await asyncio.to_thread(self.deployment.shares_store, self.archive)
