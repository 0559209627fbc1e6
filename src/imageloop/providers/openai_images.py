"""`POST /images/generations`, as OpenAI, Together and LocalAI each speak it."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpx
from pydantic import SecretStr

from imageloop.providers.base import Generator, Order
from imageloop.providers.common import from_base64, given, not_on_offer, reading
from imageloop.providers.errors import Flaky, ProviderError, Rejected
from imageloop.providers.http import Http
from imageloop.providers.model_list import list_models
from imageloop.providers.prompt_syntax import for_images_api
from imageloop.roles import Role

TOGETHER_HOSTS = (".together.ai", ".together.xyz")
DRAWS = re.compile("image|diffusion|sdxl|flux|dall", re.IGNORECASE)


class OpenAIImages(Generator):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self.http = Http(role)
        self.downloads = Http(role.model_copy(update={"api_key": SecretStr("")}))
        host = urlsplit(role.url).hostname or ""
        # OpenAI's own dialect is the subset that every server takes.
        self.dialect = role.dialect or ("together" if host.endswith(TOGETHER_HOSTS) else "openai")

    @property
    def ignores(self) -> frozenset[str]:
        return frozenset({"seed", "negative_prompt"} if self.dialect == "openai" else ())

    async def draw(self, order: Order) -> bytes:
        body = given(model=self.role.model, n=1, **self._fields(order))
        try:
            reply = await self.http.json("POST", f"{self.role.url}/images/generations", json=body)
        except (Rejected, Flaky) as error:
            if self._may_blame_model(error) and (unknown := await self._unknown_model()):
                raise unknown from None
            raise
        with reading(self.role, "picture"):
            picture = reply["data"][0]
            if picture.get("b64_json"):
                return from_base64(picture["b64_json"])
            link = urljoin(self.role.url, picture["url"].strip())
        return await self._download(link)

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

    async def close(self) -> None:
        await self.http.close()
        await self.downloads.close()

    def _fields(self, order: Order) -> dict[str, Any]:
        prompt, negative = for_images_api(order.prompt), for_images_api(order.negative_prompt)
        size = f"{order.width}x{order.height}"
        match self.dialect:
            case "together":
                return {
                    "prompt": prompt,
                    "negative_prompt": negative,
                    "width": order.width,
                    "height": order.height,
                    "seed": order.seed,
                    "steps": self.role.steps,
                    "guidance_scale": self.role.guidance,
                    "response_format": "base64",
                }
            case "localai":
                return {
                    "prompt": f"{prompt}|{negative}" if negative else prompt,
                    "size": size,
                    "seed": order.seed % 2**31,  # Its back ends take a signed 32-bit number.
                    "step": self.role.steps,
                    "response_format": "b64_json",
                }
            case _:
                return {"prompt": prompt, "size": size}

    async def _download(self, link: str) -> bytes:
        try:
            return await self.downloads.send("GET", link)
        except (ProviderError, httpx.InvalidURL):
            # Each new try is paid for, so this is no outage to wait out. The link's host is not quoted.
            raise Flaky(f"{self.role.label} sent a link to a picture that can't be downloaded") from None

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
