"""An object detector in this process, and one box for each thing from its many guesses."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from PIL.Image import Image as Picture

from imageloop.config.roles import Role
from imageloop.domain.request import Region
from imageloop.domain.result import Box
from imageloop.providers.base import Locator
from imageloop.providers.local.loading import Loader, explained, in_background

if TYPE_CHECKING:
    from imageloop.providers.local.detector_model import ListDetector, WordsDetector


class Detector(Locator):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self._loader: Loader[ListDetector | WordsDetector] = Loader()
        self._calls = ThreadPoolExecutor(1, thread_name_prefix="locator")

    async def load(self) -> None:
        await self._model()

    async def diagnose(self) -> str:
        def look() -> str:
            from imageloop.providers.local import chat_model, detector_model

            kind = detector_model.detector_class(chat_model.configuration(self.role.model))
            finds = "whatever is named" if kind is detector_model.WordsDetector else "the things on its list"
            return f"{self.role.model} on {chat_model.hardware(self.role.device)[0]}; it finds {finds}"

        with explained(self.role, "be loaded"):
            return await in_background(self.role, look)

    async def locate(self, picture: Picture, labels: list[str]) -> dict[str, list[Box]]:
        model = await self._model()
        with explained(self.role, "answer"):
            return await asyncio.wrap_future(self._calls.submit(model.locate, picture, labels))

    async def _model(self) -> "ListDetector | WordsDetector":
        def load() -> "ListDetector | WordsDetector":
            from imageloop.providers.local import detector_model

            return detector_model.load(self.role.model, self.role.device)

        with explained(self.role, "be loaded"):
            return await self._loader.get(self.role, load)


Detection = tuple[float, Sequence[float]]  # A score, and left, top, right and bottom in pixels

FAINT = 0.1  # Lower scores are noise.
SAME_THING = 0.8  # The share of the smaller box that lies in the larger
MOST_BOXES = 24


def boxes_of(label: str, found: list[Detection], size: tuple[int, int], sure: float) -> list[Box]:
    """Those that reach `sure`, and half the best score. With none, the best guess can still be placed."""
    boxes: list[Box] = []
    for score, corners in sorted(found, reverse=True):
        if boxes and (score < max(sure, boxes[0].score / 2) or len(boxes) == MOST_BOXES):
            break
        left, top, right, bottom = (
            round(min(max(pixel / side, 0), 1), 3) for pixel, side in zip(corners, size * 2, strict=True)
        )
        if left < right and top < bottom:
            region = Region(left=left, top=top, right=right, bottom=bottom)
            if all(_overlap(region, box.region) < SAME_THING for box in boxes):
                boxes.append(Box(label=label, score=round(score, 3), region=region))
    return boxes


def _overlap(one: Region, other: Region) -> float:
    width = min(one.right, other.right) - max(one.left, other.left)
    height = min(one.bottom, other.bottom) - max(one.top, other.top)
    smaller = min((each.right - each.left) * (each.bottom - each.top) for each in (one, other))
    return max(width, 0) * max(height, 0) / smaller
