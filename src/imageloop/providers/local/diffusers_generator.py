"""SDXL in this process. This side is async and light; `sdxl_pipeline` blocks and imports torch."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

from imageloop.providers.base import Generator, Order
from imageloop.providers.common import quoted
from imageloop.providers.errors import Rejected
from imageloop.providers.local.latent_notes import LatentNotes
from imageloop.providers.local.loading import ONE_AT_A_TIME
from imageloop.providers.progress import progress
from imageloop.roles import Role

if TYPE_CHECKING:
    from imageloop.providers.local.sdxl_pipeline import Sdxl

T = TypeVar("T")


class Stopped(Exception):
    """Raised in the drawing thread, to leave the denoising loop."""


class DiffusersSdxl(Generator):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self._loading: Future[Sdxl] | None = None
        self._thread = ThreadPoolExecutor(1, "sdxl")  # A pipeline draws one picture at a time.
        self._drawing: dict[str, Future[bytes]] = {}

    async def load(self) -> None:
        await self._model()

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
        return await asyncio.wrap_future(_in_background(lambda: _pipeline_class().describe(self.role)))

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _forget(self, order: Order, drawing: Future[bytes]) -> None:
        if self._drawing.get(order.job_id) is drawing:
            del self._drawing[order.job_id]

    async def _model(self) -> "Sdxl":
        if self._loading is None or (self._loading.done() and self._loading.exception()):
            self._loading = _in_background(lambda: _pipeline_class()(self.role))
        loading = self._loading
        if not loading.done():
            progress().note = f"loading {quoted(self.role, self.role.model, 80)} (the first time, a download)"
            await asyncio.wrap_future(loading)
            progress().note = ""
        return loading.result()


def _pipeline_class() -> "type[Sdxl]":
    try:
        import diffusers
        import transformers

        for library in (diffusers, transformers):  # Their notices would break into the run's progress.
            library.utils.logging.set_verbosity_error()
            library.utils.logging.disable_progress_bar()
        from imageloop.providers.local.sdxl_pipeline import Sdxl
    except ImportError as error:
        raise Rejected(
            f"kind diffusers needs the `local` extra ({error.name or 'a library'} can't be imported): "
            'in the imageloop folder, run pip install ".[local]"'
        ) from None
    return Sdxl


def _in_background(load: Callable[[], T]) -> Future[T]:
    """No cancelled caller can cancel this, and a download that nobody awaits doesn't hold up an exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            with ONE_AT_A_TIME:
                future.set_result(load())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="sdxl-load", daemon=True).start()
    return future
