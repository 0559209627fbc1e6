"""The Python client: starting and steering runs. Its bases read them, and move pictures."""

import asyncio
import secrets
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from imageloop import sandbox
from imageloop.client.pictures import PicturesClient
from imageloop.client.reading import ReadingClient
from imageloop.domain.model import parse
from imageloop.domain.names import TASK_QUEUE
from imageloop.domain.request import Named, Request, Review
from imageloop.domain.result import Status
from imageloop.domain.setup import Setup
from imageloop.errors import BadInput, Conflict, NotFound, Unavailable
from imageloop.roles import ROLES
from imageloop.storage import setups

if TYPE_CHECKING:
    pass


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


class Client(ReadingClient, PicturesClient):
    """`async with Client() as client`. It reaches `TEMPORAL_ADDRESS`, or this machine's `imageloop serve`.

    Given `temporal`, your own Temporal client, it uses that, with its converter and codec.
    `task_queue` is where runs start; by default `imageloop`.
    """

    async def run(self, prompt: str, *, id: str | None = None, **options: Any) -> Status:
        """Start a run and wait for its result."""
        return await self.result(await self.start(prompt, id=id, **options))

    async def start(self, prompt: str, *, id: str | None = None, **options: Any) -> str:
        """Start a run and return its id. The same id and request again attach to that run.

        `image`, `mask` and `references` may be paths or bytes, as well as the uris of stored pictures.
        """
        return await self.submit(
            parse(Request, await self.with_uploads({"prompt": prompt, **options})), id=id
        )

    async def submit(self, request: Request, *, id: str | None = None, batch: str | None = None) -> str:
        run_id = new_id() if id is None else parse(Named, {"id": id}).id
        if id and (manifest := await self.manifest(run_id)):
            if manifest.request != request:
                raise Conflict.other_request(run_id)
            return run_id
        queue = self.queue or await self._service_queue()
        if (request.pictures or request.rerun) and await self.shares_store():
            source = request.rerun.id if request.rerun else None
            with suppress(Unavailable):  # The run may wait long for a worker, and `prune` come first.
                await asyncio.to_thread(self.archive.hold, request.pictures, by=run_id, source=source)
        await (await self.cluster()).start(run_id, request, queue, batch)
        return run_id

    async def cancel(self, run_id: str) -> None:
        """Ask a run to stop. What it has made stays readable. A run that has ended is left as it is."""
        if not await self.manifest(run_id):
            try:
                await (await self.cluster()).cancel(run_id)
            except NotFound as error:
                await self._stored(run_id, error)

    async def review(self, run_id: str, review: Review) -> None:
        if await self.manifest(run_id):
            raise Conflict(f"run {run_id} is not waiting for a review")
        await (await self.cluster()).review(run_id, review)

    async def rerun_request(
        self, run_id: str, from_round: int | None = None, *, change: str | None = None, **changes: Any
    ) -> Request:
        """The request for a run that keeps this one's rounds before `from_round`; by default, all of them.

        `change` is asked of the best kept picture, as a reviewer would.
        """
        status = await self.status(run_id)
        if status.state == "running":
            raise Conflict(f"run {run_id} is still open; cancel it or let it end first")
        starts = [event for event in await self.events_so_far(run_id) if event.type == "started"]
        if not starts:
            raise Conflict(f"run {run_id} never got as far as a round")
        before, following = starts[-1].request, len(status.rounds) + 1
        from_round = following if from_round is None else from_round
        if not 1 <= from_round <= following:
            raise BadInput(f"from_round: must be from 1 to {following}")
        kept = before.model_dump(exclude_defaults=True) | {"max_rounds": max(before.max_rounds, from_round)}
        if changes.get("strategy") == "classic":
            kept.pop("candidates", None)
        changes = await self.with_uploads(changes)
        review = None if change is None else {"action": "change", "changes": change}
        return parse(
            Request, kept | changes | {"rerun": {"id": run_id, "from_round": from_round, "change": review}}
        )

    async def setup(self) -> Setup | None:
        """What the models for this client's runs can do and cost; None if only far-away workers know."""
        queue, own = self.queue or TASK_QUEUE, self.deployment.worker_settings
        if own and (queue != TASK_QUEUE or not await asyncio.to_thread(self.deployment.is_served, queue)):
            from imageloop.providers.capabilities import describe

            return await asyncio.to_thread(describe, own)
        found = await asyncio.to_thread(setups.published, self.archive.store, queue)
        return found if await self.shares_store() else None

    def is_sandbox_trial(self, result: Status) -> bool:
        """Whether the sandbox drew this result, while a new run would have real models."""
        settings = self.deployment.worker_settings
        if not settings or sandbox.NOTE not in result.warnings:
            return False
        return not any(settings.role(name).sandbox for name in ROLES)

    async def _service_queue(self) -> str:
        if not await asyncio.to_thread(self.deployment.is_served, TASK_QUEUE):
            raise Unavailable(
                "nothing would work on this run: start `imageloop serve`, or set TEMPORAL_ADDRESS"
            )
        return TASK_QUEUE
