"""SDXL in this process. This side is async and light; `sdxl_pipeline` blocks and imports torch."""

import asyncio
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from imageloop.providers.base import Generator, Order
from imageloop.providers.local.latent_notes import LatentNotes
from imageloop.providers.local.loading import Loader, in_background
from imageloop.providers.progress import progress
from imageloop.roles import Role

if TYPE_CHECKING:
    from imageloop.providers.local.sdxl_pipeline import Sdxl


class Stopped(Exception):
    """Raised in the drawing thread, to leave the denoising loop."""


class DiffusersSdxl(Generator):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self._loader: Loader[Sdxl] = Loader()
        self._thread = ThreadPoolExecutor(1, "sdxl")  # A pipeline draws one picture at a time.
        self._drawing: dict[str, Future[bytes]] = {}

    async def load(self) -> None:
        await self._model()

    async def has_job(self, order: Order) -> bool:
        return await asyncio.to_thread(LatentNotes(order.notes).read) is not None

    async def draw(self, order: Order) -> bytes:
        model, status, stop = await self._model(), progress(), threading.Event()

        def on_step(done: int, total: int) -> None:
            if stop.is_set():
                raise Stopped
            status.step(done, total)

        drawing = self._drawing[order.job_id] = self._thread.submit(model.draw, order, on_step)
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

    async def _model(self) -> "Sdxl":
        return await self._loader.get(self.role, lambda: _pipeline_class()(self.role))


def _pipeline_class() -> "type[Sdxl]":
    import diffusers
    import transformers

    for library in (diffusers, transformers):  # Their notices would break into the run's progress.
        library.utils.logging.set_verbosity_error()
        library.utils.logging.disable_progress_bar()
    from imageloop.providers.local.sdxl_pipeline import Sdxl

    return Sdxl
