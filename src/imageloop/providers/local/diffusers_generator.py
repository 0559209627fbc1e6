"""A diffusers model in this process. This side is async and light; `pipelines` blocks and imports torch."""

import asyncio
import json
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from imageloop.config.roles import Role
from imageloop.domain.setup import Editing
from imageloop.providers.base import Notes, Order, progress
from imageloop.providers.common import OptionalNotes
from imageloop.providers.families import Family, FamilyGenerator, around, family_of
from imageloop.providers.local.loading import Loader, in_background

if TYPE_CHECKING:
    from imageloop.providers.local.pipelines import Pipelines


class DrawingStopped(Exception):
    """Raised in the drawing thread, to leave the denoising loop."""


class Diffusers(FamilyGenerator):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self._loader: Loader[Pipelines] = Loader()
        self._thread = ThreadPoolExecutor(1, "diffusers")  # A pipeline draws one picture at a time.
        self._drawing: dict[str, Future[bytes]] = {}

    @cached_property
    def _name(self) -> str:
        """What tells its family: in a folder the pipeline's class, and on the hub the model's name."""
        return str(self._stored("model_index.json").get("_class_name", self.role.model))

    @cached_property
    def family(self) -> Family:
        family = family_of(self._name)
        denoiser = self._stored("unet/config.json") or self._stored("transformer/config.json")
        match denoiser.get("sample_size"):
            case int(latents) if latents < 128:  # Trained on less than a megapixel
                return replace(family, sizes=around(latents * 8))
        return family

    @property
    def assumed_editing(self) -> Editing:
        edits = self.family.edits
        if edits.instruction:  # Its one pipeline takes a picture, and there is none for a mask.
            return Editing(instruction=True)
        return Editing(mask=edits.mask or self.role.name == "editor")

    async def load(self) -> None:
        await self._model()

    async def has_job(self, order: Order) -> bool:
        return await asyncio.to_thread(LatentNotes(order.notes).read) is not None

    async def draw(self, order: Order) -> bytes:
        model, status, stop = await self._model(), progress(), threading.Event()

        def on_step(done: int, total: int) -> None:
            if stop.is_set():
                raise DrawingStopped
            status.step(done, total)

        drawing = self._drawing[order.job_id] = self._thread.submit(
            model.draw, order, on_step, instructed=self.editing.instruction
        )
        drawing.add_done_callback(lambda _: self._forget(order, drawing))
        picture = asyncio.wrap_future(drawing)
        try:
            while not (await asyncio.wait([picture], timeout=0.25))[0]:
                if not (drawing.running() or drawing.done()):
                    status.queued("waiting for the model")
            return picture.result()
        finally:
            stop.set()
            picture.cancel()

    async def abandon(self, order: Order) -> None:
        # A stopped thread writes no more checkpoints, but one may be on its way to the store.
        if drawing := self._drawing.get(order.job_id):
            drawing.add_done_callback(
                lambda _: threading.Thread(target=LatentNotes(order.notes).clear).start()
            )
        await asyncio.to_thread(LatentNotes(order.notes).clear)

    async def diagnose(self) -> str:
        return await in_background(self.role, lambda: _pipeline_class().describe(self.role))

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _forget(self, order: Order, drawing: Future[bytes]) -> None:
        if self._drawing.get(order.job_id) is drawing:
            del self._drawing[order.job_id]

    async def _model(self) -> "Pipelines":
        return await self._loader.get(self.role, lambda: _pipeline_class()(self.role, self.neighbours))

    def _stored(self, file: str) -> dict[str, Any]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((Path(self.role.model) / file).read_bytes()))
        return {}


def _pipeline_class() -> "type[Pipelines]":
    import diffusers
    import transformers

    for library in (diffusers, transformers):  # Their notices would break into the run's progress.
        library.utils.logging.set_verbosity_error()
        library.utils.logging.disable_progress_bar()
    from imageloop.providers.local.pipelines import Pipelines

    return Pipelines


NAME = "latents.safetensors"
PATIENCE_SECONDS = 5.0


class LatentNotes:
    """A drawing's checkpoint in the store, written while the next step is computed."""

    def __init__(self, notes: Notes) -> None:
        self.notes = OptionalNotes(notes)
        self.patience = PATIENCE_SECONDS
        self._thread = ThreadPoolExecutor(1, "latents")
        self._last: Future[bytes | None] | Future[None] | None = None

    def read(self) -> bytes | None:
        self._last = reading = self._thread.submit(self.notes.read, NAME)
        return reading.result() if self.settle() else None

    def write(self, checkpoint: bytes) -> None:
        """Waiting for the write before keeps the store at most one finished step behind."""
        if self.settle():
            self._last = self._thread.submit(self.notes.write, NAME, checkpoint)

    def clear(self) -> None:
        self._last = self._thread.submit(self.notes.delete, NAME)
        self.settle()

    def settle(self) -> bool:
        """Whether the last call is over. A store that hangs is waited for once, and not again."""
        if self._last and not wait([self._last], self.patience).done:  # type: ignore[misc]
            self.patience = 0
            return False
        return True
