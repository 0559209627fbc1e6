"""The images API, as OpenAI, Together, LocalAI and xAI each speak it."""

import asyncio
import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from PIL import Image as Pillow

from imageloop import pictures
from imageloop.config.roles import Role
from imageloop.domain.setup import Editing
from imageloop.pictures import data_url
from imageloop.providers.base import Order
from imageloop.providers.common import from_base64, given, list_models, not_on_offer, reading
from imageloop.providers.errors import Flaky, ProviderError, Rejected
from imageloop.providers.families import NO_SEED, Family
from imageloop.providers.hosted import RATIOS, Hosted, nearest_ratio
from imageloop.providers.http import Http
from imageloop.providers.prompt_syntax import for_images_api
from imageloop.providers.sizes import SDXL

TOGETHER_HOSTS, OPENAI_HOSTS = (".together.ai", ".together.xyz"), (".openai.com", ".azure.com")
DRAWS = re.compile("image|diffusion|sdxl|flux|dall", re.IGNORECASE)
DOWNLOAD_PAUSES = (0.5, 2, 5)  # Seconds. The picture is paid for, and the next try would buy another.


class OpenAIImages(Hosted):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self.http, self.host = Http(role), urlsplit(role.url).hostname or ""
        # OpenAI's own dialect is the subset that nearly every server takes.
        usual = "xai" if self.host.endswith(".x.ai") or role.model.startswith("grok-") else "openai"
        self.dialect = role.dialect or ("together" if self.host.endswith(TOGETHER_HOSTS) else usual)
        if self.dialect == "localai":
            self.unknown = Family(SDXL)

    @property
    def ignores(self) -> frozenset[str]:
        return NO_SEED if self.dialect in ("openai", "xai") else super().ignores

    @property
    def assumed_editing(self) -> Editing:
        edits = self.family.edits
        if self.dialect == "together":
            return Editing(instruction=edits.instruction, references=edits.references)
        if self.dialect != "openai":
            return Editing()
        # Another server may lack the route, so it edits only if the user says that it does.
        told = self.role.name == "editor"
        if edits.instruction and (told or self.role.dialect or self.host.endswith(OPENAI_HOSTS)):
            return edits
        return Editing(instruction=told)

    @property
    def assumed_transparency(self) -> bool:
        return self.dialect == "openai" and self.family.transparent

    async def draw(self, order: Order) -> bytes:
        route = "generations"
        body = given(model=self.role.model, n=1, **self._fields(order)) | self.role.extra
        request: dict[str, Any] = {"json": body}
        if self.dialect != "together" and order.pictures:
            route, request = "edits", await asyncio.to_thread(_form, body, order)
        try:
            reply = await self.http.json("POST", self.role.endpoint(f"/images/{route}"), **request)
        except (Rejected, Flaky) as error:
            if self._may_blame_model(error) and (unknown := await self._unknown_model()):
                raise unknown from None
            raise
        with reading(self.role, "picture"):
            picture = reply["data"][0]
            if picture.get("b64_json"):
                return from_base64(picture["b64_json"])
            link = picture["url"].strip()
        for pause in DOWNLOAD_PAUSES:
            with suppress(Flaky):
                return await self.http.download(link)
            await asyncio.sleep(pause)
        return await self.http.download(link)

    async def diagnose(self) -> str:
        try:
            models = await list_models(self.http)
        except Rejected as error:
            if error.status != 404:
                raise
            models = {}
        if not models:
            return (
                f"answers, but lists no models, so the URL and model are unchecked ({self.dialect} dialect)"
            )
        if self.role.model not in models:
            raise self._not_among(models)
        return f"model {self.role.model} ({self.dialect} dialect)"

    def _fields(self, order: Order) -> dict[str, Any]:
        prompt, negative = map(for_images_api, self.prompts(order))
        size = f"{order.width}x{order.height}"
        match self.dialect:
            case "together":
                links = [data_url(each) for each in order.pictures]
                return {
                    "image_url": links[0] if links and not self.editing.references else None,
                    "reference_images": links if links and self.editing.references else None,
                    "prompt": prompt,
                    "negative_prompt": negative,
                    "width": order.width,
                    "height": order.height,
                    "seed": order.seed,
                    "steps": self.role.steps,
                    "guidance_scale": self.role.guidance,
                    "response_format": "base64",
                }
            case "xai":
                shape = nearest_ratio(order, RATIOS[1:])
                return {"prompt": prompt, "aspect_ratio": shape, "response_format": "b64_json"}
            case "localai":
                return {
                    "prompt": f"{prompt}|{negative}" if negative else prompt,
                    "size": size,
                    "seed": order.seed % 2**31,  # Its back ends take a signed 32-bit number.
                    "step": self.role.steps,
                    "response_format": "b64_json",
                }
            case _:
                return {
                    "prompt": prompt,
                    "size": size,
                    "background": "transparent" if order.transparent else None,
                }

    def _may_blame_model(self, error: Rejected | Flaky) -> bool:
        if isinstance(error, Rejected):
            return error.status in (400, 404, 422)
        return self.dialect == "localai"  # It answers 500 when it can't load a model.

    async def _unknown_model(self) -> Rejected | None:
        with suppress(ProviderError):
            models = await list_models(self.http)
            if models and self.role.model not in models:
                return self._not_among(models)
        return None

    def _not_among(self, models: dict[str, dict[str, Any]]) -> Rejected:
        drawing_first = sorted(
            models, key=lambda name: (not DRAWS.search(f"{name} {models[name].get('type')}"), name)
        )
        return not_on_offer(self.role, "MODEL", self.role.model, drawing_first)


def _form(body: dict[str, Any], order: Order) -> dict[str, Any]:
    """An edit as a multipart form. Blocks."""
    sources = order.pictures
    field = "image[]" if len(sources) > 1 else "image"
    files = [(field, (f"{number}.png", each, "image/png")) for number, each in enumerate(sources)]
    if order.mask:  # Only what is fully transparent is repainted.
        grey = pictures.decode(order.mask).convert("L")
        mask = Pillow.new("RGBA", grey.size)
        mask.putalpha(grey.point(lambda value: 0 if value else 255))
        files.append(("mask", ("mask.png", pictures.to_png(mask), "image/png")))
    fields = {name: value if isinstance(value, str) else json.dumps(value) for name, value in body.items()}
    return {"data": fields, "files": files}
