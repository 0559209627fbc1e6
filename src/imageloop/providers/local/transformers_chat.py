"""A refiner and critic in this process, with the exact probability of each "yes"."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import TYPE_CHECKING, TypeVar

from PIL.Image import Image as Picture

from imageloop.config.roles import Role
from imageloop.providers.base import Ask, ExactChat, Odds, Reply
from imageloop.providers.local.loading import Loader, explained, in_background

if TYPE_CHECKING:
    from imageloop.providers.local.chat_model import LocalModel

T = TypeVar("T")

EVEN_ODDS = 0.5
# Fitted with bench/critic.py. A threshold says nothing about any other model.
THRESHOLDS = {"smolvlm-256m-instruct": 0.25}


class _Shared:
    """One model for every role that names it, doing one call at a time."""

    def __init__(self) -> None:
        self.loader: Loader[LocalModel] = Loader()
        self.calls = ThreadPoolExecutor(1, thread_name_prefix="transformers")


_models: dict[tuple[str, str | None], _Shared] = {}


class TransformersChat(ExactChat):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self._shared = _models.setdefault((role.model, role.device), _Shared())

    @property
    def threshold(self) -> float:
        return THRESHOLDS.get(self.role.model.rstrip("/").rpartition("/")[2].lower(), EVEN_ODDS)

    async def load(self) -> None:
        await self._model()

    async def diagnose(self) -> str:
        def look() -> str:
            from imageloop.providers.local import chat_model

            self._check_sight(chat_model.sees(chat_model.configuration(self.role.model)))
            device, dtype = chat_model.hardware(self.role.device)
            return f"{self.role.model} on {device}, as {str(dtype).removeprefix('torch.')}"

        with explained(self.role, "be loaded"):
            return await in_background(self.role, look)

    async def complete(self, ask: Ask) -> Reply:
        return await self._call(lambda model, stop: model.complete(ask, stop))

    async def odds(self, picture: Picture, questions: list[str]) -> Odds:
        answers, tokens = await self._call(lambda model, stop: model.log_odds(picture, questions, stop))
        return Odds([(1 + math.tanh(log_odds / 2)) / 2 for log_odds in answers], tokens)

    async def _model(self) -> "LocalModel":
        def load() -> "LocalModel":
            from imageloop.providers.local.chat_model import LocalModel

            return LocalModel(self.role.model, self.role.device)

        with explained(self.role, "be loaded"):
            model = await self._shared.loader.get(self.role, load)
            self._check_sight(model.sees)
        return model

    async def _call(self, work: Callable[["LocalModel", Event], T]) -> T:
        model, stop = await self._model(), Event()
        try:
            with explained(self.role, "answer"):
                return await asyncio.wrap_future(self._shared.calls.submit(work, model, stop))
        finally:
            stop.set()  # Cancelling doesn't reach a thread.

    def _check_sight(self, sees: bool) -> None:
        if self.role.name == "critic" and not sees:
            raise ValueError("it reads only text, and a critic must see pictures")
