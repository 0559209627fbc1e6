"""What the generators share that call a service for a model by name."""

import math
from base64 import b64encode
from collections.abc import Iterable
from typing import Any

from imageloop.domain.request import sides_of
from imageloop.providers.base import Order
from imageloop.providers.errors import Down, Flaky, Rejected
from imageloop.providers.families import Family, FamilyGenerator, family_of
from imageloop.providers.hosted_models import HOSTED_FAMILIES, UNKNOWN
from imageloop.providers.http import Http
from imageloop.providers.jobs import JobGenerator, JobUnknown

CALL_SECONDS = 30


class Hosted(FamilyGenerator):
    http: Http
    unknown = UNKNOWN  # The family of a model whose name says nothing

    @property
    def family(self) -> Family:
        unknown = Family(self.unknown.sizes) if self.role.prompt_style == "clip" else self.unknown
        return family_of(self.role.model, unknown, HOSTED_FAMILIES) if self.role.model else unknown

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
    async def ask_about_job(self, url: str) -> Any:
        try:
            return await self.http.json("GET", url, timeout=CALL_SECONDS)
        except Rejected as error:
            if error.status in (404, 410):
                raise JobUnknown(f"{self.role.label} no longer knows the job") from None
            raise

    async def download(self, link: str) -> bytes:
        """The job keeps its picture, so a failure is waited out and uses up no try."""
        try:
            return await self.http.download(link)
        except Flaky as error:
            raise Down(str(error)) from None


def data_url(png: bytes) -> str:
    return f"data:image/png;base64,{b64encode(png).decode()}"


def nearest_ratio(order: Order, ratios: Iterable[str]) -> str:
    """For models that take a shape, such as "16:9", and choose the size themselves."""

    def distance(ratio: str) -> float:
        width, height = sides_of(ratio)
        return abs(math.log(width / height * order.height / order.width))

    return min(ratios, key=distance)
