"""ComfyUI. A job outlives the worker that sent it, so every try looks for it before it submits one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from pathlib import PureWindowsPath

from pydantic import BaseModel, SecretStr, ValidationError

from imageloop import pictures
from imageloop.errors import BadInput
from imageloop.providers.base import Generator, Order
from imageloop.providers.comfyui.graph import Graph, Nodes
from imageloop.providers.comfyui.server import JobFailed, Server
from imageloop.providers.common import OptionalNotes, meanwhile, not_on_offer, quoted
from imageloop.providers.errors import Busy, Down, ProviderError, Refused, Rejected
from imageloop.providers.progress import progress
from imageloop.roles import Role

POLL_SECONDS = 0.5
NOTE = "comfyui.json"
SPECIAL_CHECKPOINTS = ("refiner", "inpaint", "turbo", "lightning", "hyper", "lcm")


class Note(BaseModel):
    """Where the job went."""

    url: str
    prompt_id: str


class ComfyUI(Generator):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self.server = Server(role)

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.role)

    @property
    def ignores(self) -> frozenset[str]:
        with suppress(Rejected):  # `draw` reports a bad graph.
            return self.graph.ignores
        return frozenset()

    async def has_job(self, order: Order) -> bool:
        return await _read_note(order) is not None

    async def draw(self, order: Order) -> bytes:
        note = await _read_note(order)
        try:
            picture = await (self._join(order, note) if note else self._start(order))
        except JobFailed:
            await _delete_note(order)
            raise
        if not await _is_usable(picture):  # The caller will turn it down, and need a new job.
            await _delete_note(order)
        return picture

    async def abandon(self, order: Order) -> None:
        note = await _read_note(order)
        for url in {self.role.url, note.url if note else self.role.url}:
            with suppress(ProviderError):
                async with self._server_at(url) as server:
                    await server.cancel(order.job_id)

    async def diagnose(self) -> str:
        checkpoint = await self._checkpoint()
        if mistake := await self._mistake_in(self.graph.with_settings(checkpoint)):
            raise mistake
        if self.role.graph:
            return f"graph {self.role.graph.name}, whose nodes and files are all there"
        return f"checkpoint {quoted(self.role, checkpoint)}"

    async def close(self) -> None:
        await self.server.http.close()

    @asynccontextmanager
    async def _server_at(self, url: str) -> AsyncIterator[Server]:
        if url == self.role.url:
            yield self.server
            return
        other = Server(self.role.model_copy(update={"url": url, "api_key": SecretStr("")}))
        try:
            yield other
        finally:
            await other.http.close()

    async def _join(self, order: Order, note: Note) -> bytes:
        """Never submits: a new job is a new try, which the caller counts."""
        if note.url != self.role.url:
            with suppress(ProviderError):  # That server is gone, or wants a key that we don't have.
                async with self._server_at(note.url) as other:
                    return await _follow(other, order, note.prompt_id)
        return await _follow(self.server, order, note.prompt_id)

    async def _start(self, order: Order) -> bytes:
        # An earlier try may have left a job and no note, if the store was down.
        if queued := await self.server.queued(order.job_id):
            return await _follow(self.server, order, queued[0].prompt_id)
        if outcome := await self.server.outcome(order.job_id):
            with suppress(JobFailed):
                if await _is_usable(picture := await self.server.picture(order.job_id, outcome)):
                    return picture
        return await _follow(self.server, order, await self._submit(order))

    async def _submit(self, order: Order) -> str:
        nodes = self.graph.filled(order, await self._checkpoint())
        await _write_note(order, Note(url=self.role.url, prompt_id=order.job_id))
        submission = asyncio.create_task(self.server.submit(order.job_id, nodes))
        try:
            prompt_id = await asyncio.shield(submission)
        except asyncio.CancelledError:
            # Let it land, or `abandon` and the next try would look for the job too early.
            with suppress(TimeoutError, ProviderError):
                await asyncio.wait_for(submission, 5)
            raise
        except (Busy, Down) as error:
            if not (isinstance(error, Down) and error.billed):
                await _delete_note(order)
            raise
        except (Rejected, Refused) as error:  # ComfyUI has no policy: "nsfw" is in a file's name.
            await _delete_note(order)
            if isinstance(error, Rejected) and error.status != 400:
                raise
            with suppress(ProviderError):
                error = await self._mistake_in(nodes) or error
            raise Rejected(str(error), 400) from None
        if prompt_id != order.job_id:
            await _write_note(order, Note(url=self.role.url, prompt_id=prompt_id))
        return prompt_id

    async def _checkpoint(self) -> str | None:
        """None leaves a user's graph as it is."""
        wanted = self.role.model
        if self.role.graph and not wanted:
            return None
        offers = await self.server.checkpoints()
        if wanted in offers:
            return wanted
        for name in sorted(offers, key=_fitness, reverse=True):
            path = PureWindowsPath(name)  # Reads either kind of slash.
            if not wanted or wanted in (path.name, path.stem, path.as_posix()):
                return name
        raise not_on_offer(self.role, "MODEL", wanted, offers)

    async def _mistake_in(self, nodes: Nodes) -> Rejected | None:
        """The first node, file or sampler that the server lacks."""
        kinds = {node["class_type"] for node in nodes.values()}
        choices = {kind: await self.server.choices(kind) for kind in kinds}
        for node in nodes.values():
            if (offered := choices[node["class_type"]]) is None:
                lack = f"{self.role.label} has no node {quoted(self.role, node['class_type'], 80)}"
                return Rejected(f"{self.role.variable('GRAPH' if self.role.graph else 'URL')}: {lack}")
            for name, value in node["inputs"].items():
                if isinstance(value, str) and value not in offered.get(name, [value]):
                    ours = self.role.sampler and name in ("sampler_name", "scheduler")
                    return not_on_offer(
                        self.role, "SAMPLER" if ours else "GRAPH", value, map(str, offered[name])
                    )
        return None


def _fitness(checkpoint: str) -> tuple[bool, ...]:
    """With no MODEL set: a plain text-to-image model, an SDXL one, and the base model before its tunings."""
    name = checkpoint.lower()
    special = any(word in name for word in SPECIAL_CHECKPOINTS)
    return "refiner" not in name, "xl" in name, not special, "base" in name


async def _follow(server: Server, order: Order, prompt_id: str) -> bytes:
    """The job's picture, once it ends. Raises `JobFailed` if there will be none."""
    ended = asyncio.Event()
    with meanwhile(server.listen(order.job_id, ended)):
        while queued := await server.queued(order.job_id):
            prompt_id = queued[0].prompt_id
            if not queued[0].running:
                progress().queued("waiting in ComfyUI's queue")
            elif progress().fraction is None:
                progress().note = ""
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await ended.wait()
            ended.clear()
    if not (outcome := await server.outcome(prompt_id)):
        with suppress(Rejected):  # A proxy may hide other people's jobs.
            outcome = await server.recent_outcome(order.job_id)
    if not outcome:
        raise JobFailed(f"{server.role.label} forgot the job: it was restarted, or its queue was cleared")
    return await server.picture(order.job_id, outcome)


async def _is_usable(picture: bytes) -> bool:
    try:
        _, blank = await asyncio.to_thread(pictures.inspect, picture)
    except BadInput:
        return False
    return not blank


async def _read_note(order: Order) -> Note | None:
    stored = await asyncio.to_thread(OptionalNotes(order.notes).read, NOTE)
    with suppress(ValidationError):
        return Note.model_validate_json(stored or "")
    return None


async def _delete_note(order: Order) -> None:
    await asyncio.to_thread(OptionalNotes(order.notes).delete, NOTE)


async def _write_note(order: Order, note: Note) -> None:
    await asyncio.to_thread(OptionalNotes(order.notes).write, NOTE, note.model_dump_json().encode())
