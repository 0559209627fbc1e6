"""What the generators share that call a service for a model by name."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from imageloop.domain.request import sides_of
from imageloop.providers.base import Order
from imageloop.providers.errors import Down, Expired, Flaky, Rejected
from imageloop.providers.families import MODERN, Family, FamilyGenerator, family_of
from imageloop.providers.http import Http
from imageloop.providers.jobs import JobGenerator, JobUnknown

CALL_SECONDS = 30
RATIOS = ["21:9", "16:9", "3:2", "4:3", "1:1", "3:4", "2:3", "9:16"]  # Where a service doesn't list its own


class Hosted(FamilyGenerator):
    http: Http
    unknown = MODERN  # The family of a model whose name says nothing

    @property
    def family(self) -> Family:
        unknown = Family(self.unknown.sizes) if self.role.prompt_style == "clip" else self.unknown
        family = family_of(self.role.model, unknown) if self.role.model else unknown
        return replace(family, sizes=family.hosted_sizes or family.sizes)

    def prompts(self, order: Order) -> tuple[str, str]:
        """What to draw or to change, and the negative prompt if the model takes one."""
        words = order.instruction if order.image and self.editing.instruction else ""
        words = words or order.prompt
        if order.references and order.image:
            words += "\nChange the first picture. The others show what its subject or style must look like."
        elif order.references:
            words += "\nMake a new picture. The given pictures show what its subject or style must look like."
        return words, "" if "negative_prompt" in self.ignores else order.negative_prompt

    async def close(self) -> None:
        await self.http.close()


class HostedQueue(Hosted, JobGenerator):
    """The service keeps a job and its picture, so a failure to get at them is waited out and uses no try."""

    def keeps_job(self, order: Order) -> bool:
        return True

    async def ask_about_job(self, url: str) -> Any:
        try:
            return await self.http.json("GET", url, timeout=CALL_SECONDS)
        except (Flaky, Down) as error:
            raise Down(str(error)) from None
        except Rejected as error:
            if error.status in (404, 410):
                raise JobUnknown(f"{self.role.label} no longer knows the job") from None
            raise

    async def download(self, link: str) -> bytes:
        try:
            return await self.http.download(link)
        except Flaky as error:
            raise (JobUnknown if isinstance(error, Expired) else Down)(str(error)) from None


def nearest_ratio(order: Order, ratios: Iterable[str]) -> str:
    """For models that take a shape, such as "16:9", and choose the size themselves."""

    def distance(ratio: str) -> float:
        width, height = sides_of(ratio)
        return abs(math.log(width / height * order.height / order.width))

    return min(ratios, key=distance)
