"""A refiner and critic in this process, with the exact probability of each "yes"."""

import asyncio
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from statistics import fmean
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, TypeVar

from PIL.Image import Image as Picture

from imageloop.domain.text import one_line
from imageloop.prompting import wording
from imageloop.providers.base import Ask, ExactChat, Odds, Reply
from imageloop.providers.errors import Rejected
from imageloop.providers.local.loading import ONE_AT_A_TIME
from imageloop.providers.progress import progress

if TYPE_CHECKING:
    from imageloop.providers.local.chat_model import LocalModel

T = TypeVar("T")

EVEN_ODDS = 0.5
# Fitted with bench/critic.py. A threshold says nothing about any other model.
THRESHOLDS = {"smolvlm-256m-instruct": 0.25}


class _Shared:
    """One model for every role that names it: loaded once, and doing one call at a time."""

    def __init__(self, name: str, device: str | None) -> None:
        self.calls = ThreadPoolExecutor(1, thread_name_prefix="transformers")
        self.loaded: Future[LocalModel] = Future()
        self.loaded.set_running_or_notify_cancel()  # A caller that gives up can't cancel it for the others.
        # A daemon, so that Ctrl-C doesn't wait for a download.
        Thread(target=self._load, args=(name, device), daemon=True).start()

    def _load(self, name: str, device: str | None) -> None:
        try:
            with ONE_AT_A_TIME:
                from imageloop.providers.local.chat_model import LocalModel

                self.loaded.set_result(LocalModel(name, device))
        except Exception as error:
            self.loaded.set_exception(error)

    @property
    def failed(self) -> bool:
        return self.loaded.done() and self.loaded.exception() is not None


_models: dict[tuple[str, str | None], _Shared] = {}
_models_lock = Lock()


class TransformersChat(ExactChat):
    @property
    def threshold(self) -> float:
        return THRESHOLDS.get(self.role.model.rstrip("/").rpartition("/")[2].lower(), EVEN_ODDS)

    async def load(self) -> None:
        await self._loaded()

    async def diagnose(self) -> str:
        def look() -> str:
            from imageloop.providers.local import chat_model as local_model

            self._check_sight(local_model.sees(local_model.configuration(self.role.model)))
            device, dtype = local_model.hardware(self.role.device)
            return f"{self.role.model} on {device}, as {str(dtype).removeprefix('torch.')}"

        with self._explained("be loaded"):
            return await asyncio.to_thread(look)

    async def complete(self, ask: Ask) -> Reply:
        return await self._call(lambda model, stop: model.complete(ask, stop))

    async def odds(self, picture: Picture, questions: list[str]) -> Odds:
        rephrased = [wording.rephrased(question) for question in questions]
        asked = list(dict.fromkeys(text for phrasings, _ in rephrased for text in phrasings))
        answers, tokens = await self._call(lambda model, stop: model.log_odds(picture, asked, stop))
        log_odds = dict(zip(asked, answers, strict=True))
        means = [sign * fmean(log_odds[text] for text in phrasings) for phrasings, sign in rephrased]
        return Odds([(1 + math.tanh(mean / 2)) / 2 for mean in means], tokens)

    async def _loaded(self) -> _Shared:
        key = self.role.model, self.role.device
        with _models_lock:
            if key not in _models or _models[key].failed:
                _models[key] = _Shared(*key)
            shared = _models[key]
        with self._explained("be loaded"):
            if not shared.loaded.done():
                progress().note = f"loading {self.role.model} (a download, the first time)"
                await asyncio.wrap_future(shared.loaded)
                progress().note = ""
            self._check_sight(shared.loaded.result().sees)
        return shared

    async def _call(self, work: Callable[["LocalModel", Event], T]) -> T:
        shared, stop = await self._loaded(), Event()
        try:
            with self._explained("answer"):
                return await asyncio.wrap_future(shared.calls.submit(work, shared.loaded.result(), stop))
        finally:
            stop.set()  # Cancelling doesn't reach a thread.

    def _check_sight(self, sees: bool) -> None:
        if self.role.name == "critic" and not sees:
            raise ValueError("it reads only text, and a critic must see pictures")

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        """transformers and torch have no common error: a bad name, device or file each raise another kind."""
        role = self.role
        try:
            yield
        except Exception as error:
            if isinstance(error, ModuleNotFoundError):
                raise Rejected(
                    f"{role.label} needs {error.name}: install imageloop with its extra `local` "
                    "(pip install '.[local]')"
                ) from None
            raise Rejected(
                f"{role.label} could not {action}: {one_line(str(error), 160)} "
                f"(check {role.variable('MODEL')} and {role.variable('DEVICE')})"
            ) from None
