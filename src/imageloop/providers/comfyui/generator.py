"""ComfyUI. A job outlives the worker that sent it, so every try looks for it before it submits one."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cached_property
from pathlib import PureWindowsPath

from pydantic import SecretStr

from imageloop import pictures
from imageloop.config.roles import Role
from imageloop.domain.setup import Editing
from imageloop.errors import BadInput
from imageloop.providers.base import Order
from imageloop.providers.comfyui.graph import STANDARD, Graph, repainting
from imageloop.providers.comfyui.nodes import BadGraph, Nodes, read
from imageloop.providers.comfyui.server import ComfyServer
from imageloop.providers.common import meanwhile, not_on_offer, quoted, strength
from imageloop.providers.errors import Busy, Down, ProviderError, Refused, Rejected
from imageloop.providers.families import Family, FamilyGenerator, family_of
from imageloop.providers.jobs import Job, JobFailed, JobGenerator, Pending

POLL_SECONDS = 0.5
SPECIAL_CHECKPOINTS = ("refiner", "inpaint", "turbo", "lightning", "hyper", "lcm")


class ComfyUI(JobGenerator, FamilyGenerator):
    service_name, finds_own_jobs = "ComfyUI", True

    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self.server, self.poll_seconds = ComfyServer(role), POLL_SECONDS

    @cached_property
    def graph(self) -> Graph:
        """A bad one is reported by `draw` and `diagnose`, and the properties below pass over it."""
        return Graph(self.role, read(self.role.graph) if self.role.graph else STANDARD)

    @property
    def family(self) -> Family:
        with suppress(BadGraph):
            if self.role.graph:
                return self.graph.family
        return Family(family_of(self.role.model).sizes)

    @property
    def assumed_editing(self) -> Editing:
        with suppress(BadGraph):
            return self.graph.editing if self.role.graph else Editing(mask=True)
        return Editing(mask=self.role.name == "editor")  # So that an edit fails with the real reason

    @property
    def warnings(self) -> list[str]:
        with suppress(BadGraph):
            return self.graph.warnings
        return []

    async def submit(self, order: Order) -> Job:
        job = Job(url=self.role.url, id=order.job_id)
        if await self._is_there(order):
            return job
        with self._blaming_the_graph():
            graph = self.graph
            if order.image and not self.role.graph:
                graph = Graph(self.role, repainting(strength(self.role, order)))
            files = await asyncio.to_thread(graph.loaders.files, order)
        uploads = {node: await self.server.upload(png) for node, png in files.items()}
        nodes = graph.filled(order, await self._checkpoint(), uploads)
        await self.note(order, job)  # First, in case the reply never comes.
        try:
            return Job(url=job.url, id=await self.server.submit(order.job_id, nodes))
        except (Busy, Down) as error:
            if not error.billed:
                await self.forget(order)
            raise
        except (Rejected, Refused) as error:  # ComfyUI has no policy: "nsfw" is in a file's name.
            await self.forget(order)
            if isinstance(error, Rejected) and error.status != 400:
                raise
            with suppress(ProviderError):
                error = await self._mistake_in(graph, nodes) or error
            raise Rejected(str(error), 400) from None

    async def follow(self, order: Order, job: Job, news: asyncio.Event | None = None) -> bytes:
        if job.url != self.role.url:
            with suppress(ProviderError):  # That server is gone, or wants a key that we don't have.
                async with self._at(job.url) as other:
                    return await other.follow(order, job)
        with meanwhile(self.server.listen(order.job_id, ended := asyncio.Event())):
            return await super().follow(order, job, ended)

    async def poll(self, order: Order, job: Job) -> Pending | None:
        queued = await self.server.queued(order.job_id)
        return Pending(queued=not queued[0].running, place=queued[0].place) if queued else None

    async def collect(self, order: Order, job: Job) -> bytes:
        if not (outcome := await self.server.outcome(job.id)):
            with suppress(Rejected):  # A proxy may hide other people's jobs.
                outcome = await self.server.recent_outcome(order.job_id)
        if not outcome:
            raise JobFailed(f"{self.role.label} forgot the job: it was restarted, or its queue was cleared")
        picture = await self.server.picture(order.job_id, outcome)
        if not await _is_usable(picture):  # The caller will turn it down, and need a new job.
            await self.forget(order)
        return picture

    async def cancel(self, order: Order, job: Job) -> None:
        async with self._at(job.url) as there:
            await there.server.cancel(order.job_id)

    async def abandon(self, order: Order) -> None:
        await super().abandon(order)
        with suppress(ProviderError):  # A job may have no note, if the store was down.
            await self.server.cancel(order.job_id)

    async def diagnose(self) -> str:
        with self._blaming_the_graph():
            graph = self.graph
        checkpoint = await self._checkpoint()
        if mistake := await self._mistake_in(graph, graph.with_settings(checkpoint)):
            raise mistake
        found = [
            f"graph {self.role.graph.name}, whose nodes and files are all there"
            if self.role.graph
            else f"checkpoint {quoted(self.role, checkpoint)}"
        ]
        if graph.sizing.canvases and (fixed := graph.sizing.obstacle):
            found.append(f"{graph.wiring.label(fixed)} fixes its size, so any other is cut from that")
        return "; ".join(found)

    async def close(self) -> None:
        await self.server.http.close()

    @contextmanager
    def _blaming_the_graph(self) -> Iterator[None]:
        try:
            yield
        except BadGraph as error:
            raise Rejected(f"{self.role.variable('GRAPH')}: {error}") from None

    @asynccontextmanager
    async def _at(self, url: str) -> AsyncIterator["ComfyUI"]:
        """Another machine's server, which gets no key of ours."""
        if url == self.role.url:
            yield self
            return
        other = ComfyUI(self.role.model_copy(update={"url": url, "api_key": SecretStr("")}))
        try:
            yield other
        finally:
            await other.close()

    async def _is_there(self, order: Order) -> bool:
        """An earlier try may have left a job and no note, if the store was down."""
        if await self.server.queued(order.job_id):
            return True
        if outcome := await self.server.outcome(order.job_id):
            with suppress(JobFailed):
                return await _is_usable(await self.server.picture(order.job_id, outcome))
        return False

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

    async def _mistake_in(self, graph: Graph, nodes: Nodes) -> Rejected | None:
        """The first node, file or sampler that the server lacks."""
        kinds = {node["class_type"] for node in nodes.values()}
        choices = {kind: await self.server.choices(kind) for kind in kinds}
        for number, node in nodes.items():
            if (offered := choices[node["class_type"]]) is None:
                lack = f"{self.role.label} has no node {quoted(self.role, node['class_type'], 80)}"
                return Rejected(f"{self.role.variable('GRAPH' if self.role.graph else 'URL')}: {lack}")
            for name, value in node["inputs"].items():
                uploaded = name == "image" and number in graph.loaders.marked
                if isinstance(value, str) and value not in offered.get(name, [value]) and not uploaded:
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


async def _is_usable(picture: bytes) -> bool:
    try:
        _, blank = await asyncio.to_thread(pictures.inspect, picture)
    except BadInput:
        return False
    return not blank
