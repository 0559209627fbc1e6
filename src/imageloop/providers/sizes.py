"""The sizes that a model draws well, and the nearest of them to what a user wants."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from imageloop.domain.request import Size


@dataclass(frozen=True)
class Sizes:
    step: int = 64  # Each side is a multiple of it.
    min_area: int = 1024 * 1024 * 7 // 8
    max_area: int = 1024 * 1024
    max_side: int = 2048
    max_ratio: float = 3
    choices: tuple[Size, ...] = ()  # Where there are any, it draws only these.

    def nearest(self, width: int, height: int) -> Size:
        """Its shape counts most, as the rest is cut off. Then the smallest that needs no enlarging."""
        shape = min(max(width / height, 1 / self.max_ratio), self.max_ratio)

        def distance(size: Size) -> float:
            scale = math.log(min(size[0] / width, size[1] / height))
            return 4 * abs(math.log(size[0] / size[1] * height / width)) + max(-scale, scale / 2)

        return min(self.choices or self._around(shape), key=distance)

    def _around(self, shape: float) -> Iterator[Size]:
        """For each width, the heights within the limits that come nearest to this shape."""
        step = self.step
        for width in range(step, self.max_side + 1, step):
            lowest = math.ceil(max(self.min_area / width, width / self.max_ratio) / step)
            highest = math.floor(min(self.max_area / width, width * self.max_ratio, self.max_side) / step)
            if lowest <= highest:
                for rounded in (math.floor, math.ceil):
                    yield width, step * min(max(rounded(width / shape / step), lowest), highest)


SDXL = Sizes()
ANY = Sizes(step=8, min_area=64 * 64, max_area=4096 * 4096, max_side=4096, max_ratio=64)
