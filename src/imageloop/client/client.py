"""The Python client: starting, steering and reading runs, and moving pictures."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from imageloop.client.deployment import choose
from imageloop.client.listing import page_of_runs
from imageloop.config.roles import ROLES
from imageloop.config.settings import Settings, load_settings
from imageloop.domain.batch.record import Batch
from imageloop.domain.events import Event
from imageloop.domain.listing import Page, Search
from imageloop.domain.messages import Manifest
from imageloop.domain.model import parse
from imageloop.domain.names import TASK_QUEUE
from imageloop.domain.phrases import SANDBOX_NOTE
from imageloop.domain.request import PICTURE_URI, Named, Request, Review
from imageloop.domain.result import Image, Status
from imageloop.domain.setup import Setup
from imageloop.errors import BadInput, Conflict, NotFound, RunFailed, Unavailable
from imageloop.storage import open_store, setups
from imageloop.storage.batches import Records
from imageloop.storage.files import write_file
from imageloop.storage.runs import Archive

if TYPE_CHECKING:
    import temporalio.client

    from imageloop.client.temporal_runs import TemporalRuns
    from imageloop.client.visibility import VisibleRuns


GATEWAY_KEY = "gateway-url"


def new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


class Client:
    """`async with Client() as client`. It reaches `TEMPORAL_ADDRESS`, or this machine's `imageloop serve`.

    Given `temporal`, your own Temporal client, it uses that, with its converter and codec.
    `task_queue` is where runs start; by default `imageloop`.
    """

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
        self.folder_pictures: set[str] = set()  # What a batch's folder names, which outlives `prune`
        self._cluster: TemporalRuns | None = None
        self._visible: VisibleRuns | None = None
        self._records: Records | None = None
        self._connecting = asyncio.Lock()
        self.closing = AsyncExitStack()  # What is closed with it

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.closing.aclose()

    async def cluster(self, *, metrics: str | None = None) -> "TemporalRuns":
        """Temporal, reached on first use. The first call may say where the SDK serves its `metrics`."""
        async with self._connecting:
            if not self._cluster:
                temporal = await self.closing.enter_async_context(self.deployment.connect(metrics))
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

    async def gateway_url(self) -> str:
        """Where the pages are, or were when they were last served."""
        last = await asyncio.to_thread(self.archive.store.get, GATEWAY_KEY)
        return self.settings.public_url or (last or b"http://127.0.0.1:8000").decode(errors="replace")

    # Starting and steering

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

    async def submit(self, request: Request, *, id: str | None = None) -> str:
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
        await (await self.cluster()).start(run_id, request, queue)
        return run_id

    async def check(self, request: Request) -> None:
        """Refuse now what the workers would refuse, as far as this machine can tell."""
        if setup := await self.setup():
            setup.check(request)
        if request.pictures and await self.shares_store():
            from imageloop.pictures.uploads import check_pictures

            await asyncio.to_thread(check_pictures, self.archive.picture, request)

    async def cancel(self, run_id: str) -> None:
        """Ask a run to stop. What it has made stays readable. A run that has ended is left as it is."""
        if not await self.manifest(run_id):
            try:
                await (await self.cluster()).cancel(run_id)
            except NotFound as error:
                await self._stored(run_id, error)

    async def delete(self, *run_ids: str, user: str | None = None) -> list[str]:
        """Remove these runs, or all of this user's, with all that is stored of them. It returns their ids."""
        from imageloop.client.pruning import delete

        return sorted(run.id for run in (await delete(self, run_ids, user)).runs)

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
        if not settings or SANDBOX_NOTE not in result.warnings:
            return False
        return not any(settings.role(name).sandbox for name in ROLES)

    async def _service_queue(self) -> str:
        if not await asyncio.to_thread(self.deployment.is_served, TASK_QUEUE):
            raise Unavailable(
                "nothing would work on this run: start `imageloop serve`, or set TEMPORAL_ADDRESS"
            )
        return TASK_QUEUE

    # Reading. A finished run comes from the store, and any other from Temporal.

    async def status(self, run_id: str) -> Status:
        """The result so far. It needs no worker."""
        if manifest := await self.manifest(run_id):
            return manifest.result
        try:
            return await (await self.cluster()).status(run_id)
        except (NotFound, Unavailable) as error:
            return (await self._stored(run_id, error)).result

    async def ending(self, run_id: str) -> Status:
        """Wait for the run to end, however it does."""
        if manifest := await self.manifest(run_id):
            return manifest.result
        try:
            result = await (await self.cluster()).result(run_id)
        except (NotFound, Unavailable) as error:
            return (await self._stored(run_id, error)).result
        return manifest.result if (manifest := await self.manifest(run_id)) else result

    async def result(self, run_id: str) -> Status:
        """Wait for the result. A run that ends without one raises `RunFailed`."""
        result = await self.ending(run_id)
        if result.state == "failed":
            raise RunFailed(result.error)
        return result

    async def events(self, run_id: str) -> AsyncIterator[Event]:
        """Every event from the run's start, as it happens. The last is of type `ended`."""
        if not (manifest := await self.manifest(run_id)):
            try:
                async for event in (await self.cluster()).follow(run_id):
                    yield event
                return
            except (NotFound, Unavailable) as error:
                manifest = await self._stored(run_id, error)
        for event in manifest.events:
            yield event

    async def events_so_far(self, run_id: str) -> list[Event]:
        if manifest := await self.manifest(run_id):
            return manifest.events
        try:
            return (await (await self.cluster()).read(run_id)).events
        except (NotFound, Unavailable) as error:
            return (await self._stored(run_id, error)).events

    async def awaits_review(self, run_id: str, event: Event) -> bool:
        """Whether this event is a call for review that nobody has answered."""
        if event.type != "review" or await self.manifest(run_id):
            return False
        reader = await (await self.cluster()).read(run_id)
        return reader.events[-1] == event and not reader.unread

    async def has_no_worker(self, status: Status) -> bool:
        """Whether no worker will come. One that is far behind looks like none, until it asks for more."""
        if not status.waiting_for_worker:
            return False
        runs = await self.cluster()
        return runs.temporal.embedded or not await runs.pollers((await runs.describe(status.id)).task_queue)

    async def runs(
        self,
        limit: int = 20,
        after: str | None = None,
        *,
        q: str | None = None,
        state: str | None = None,
        batch: str | None = None,
        user: str | None = None,
        metadata: Mapping[str, str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Page:
        """A page of runs: open ones, then ended ones, newest first. Pass its `next` as `after` for more.

        `q` is words of the prompt, id or metadata. `state` is a run's state, `accepted`, `not-accepted`
        or `waiting` (for a review). The dates bound a run's end, or an open run's start.
        `user` and `metadata` must match exactly.
        """
        exact = {"batch": batch or None, "user": user, "metadata": metadata or {}}
        search = Search.model_validate({"q": q or "", "since": since, "until": until} | exact)
        return await page_of_runs(self, search, state, limit, after)

    async def _stored(self, run_id: str, otherwise: Exception) -> Manifest:
        """When Temporal can't tell: whatever this store has under the id, even a failure."""
        for failed in (False, True):
            with suppress(Unavailable):
                if manifest := await asyncio.to_thread(self.archive.manifest, run_id, failed=failed):
                    return manifest
        raise otherwise

    # Batches' records

    async def records(self) -> Records:
        """The workers' own, even where this machine doesn't have their store."""
        if not self._records:
            if await self.shares_store():
                self._records = Records(self.archive.store)
            else:
                from imageloop.client.through_workers import WorkersFiles

                self._records = Records(WorkersFiles(await self.cluster(), self.queue or TASK_QUEUE))
        return self._records

    async def batch(self, batch_id: str) -> Batch:
        return await asyncio.to_thread((await self.records()).get, batch_id)

    async def update_batch(
        self, batch_id: str, change: Callable[[Batch], Batch], missing: Batch | None = None
    ) -> Batch:
        return await asyncio.to_thread((await self.records()).update, batch_id, change, missing)

    # Pictures

    async def picture(self, image: Image | str) -> bytes:
        """A picture's bytes, by its reference or its `uri`."""
        uri = image if isinstance(image, str) else image.uri
        try:
            return await asyncio.to_thread(self.archive.picture, uri)
        except (NotFound, Unavailable):
            if not self.deployment.has_far_workers or not PICTURE_URI.fullmatch(uri):
                raise
        from imageloop.client.through_workers import picture

        return await picture(await self.cluster(), uri, self.queue or TASK_QUEUE)

    async def save(self, result: Status, path: str | Path, *, replace: bool = True) -> Path:
        """Write the result's best picture to a file, converted if the file's extension names another type.

        Without `replace`, another file of that name stays, and this one gets a longer name.
        """
        from imageloop.pictures import converted

        if not result.best:
            raise NotFound(f"run {result.id} has no picture")
        path, image = Path(path), result.best.image
        data = await asyncio.to_thread(converted, await self.picture(image), image.media_type, path.suffix)
        if not replace and path.is_file() and await asyncio.to_thread(path.read_bytes) != data:
            path = path.with_stem(f"{path.stem}-{image.sha256[:8]}")
        try:
            await asyncio.to_thread(write_file, path, data)
        except Unavailable as error:
            raise Unavailable(f"{error}; the picture is kept in run {result.id}") from None
        return path

    async def upload(self, picture: bytes | str | os.PathLike[str]) -> Image:
        """Store your own picture, with no metadata. Its `uri` goes into `image`, `mask` or `references`."""
        from imageloop.pictures.uploads import prepared, read_picture_file

        if not await self.shares_store():
            raise BadInput(
                "this machine doesn't have the workers' store; set IMAGELOOP_STORE, or use POST /v1/pictures"
            )
        if not isinstance(picture, bytes):
            picture = await asyncio.to_thread(read_picture_file, Path(picture))
        data, image = await asyncio.to_thread(
            prepared,
            picture,
            lambda uri: uri in self.folder_pictures or bool(self.archive.store.modified(uri)),
        )
        await asyncio.to_thread(self.archive.keep_picture, image.uri, data)
        return image

    async def with_uploads(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """A request's fields, with each picture that is a path or bytes uploaded. Only for a local caller."""

        async def uri(field: str, picture: Any) -> Any:
            if isinstance(picture, Image):
                return picture.uri
            if not isinstance(picture, bytes | str | os.PathLike) or (
                isinstance(picture, str) and PICTURE_URI.fullmatch(picture)
            ):
                return picture
            try:
                return (await self.upload(picture)).uri
            except BadInput as error:
                raise BadInput(f"{field}: {error}") from None

        found = dict(fields)
        for field in [name for name in ("image", "mask") if name in fields]:
            found[field] = await uri(field, fields[field])
        for field in ("references", "style_references"):
            if isinstance(several := fields.get(field), list | tuple):
                found[field] = [await uri(field, each) for each in several]
        return found
