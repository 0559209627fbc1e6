"""AUTOMATIC1111 and Forge. One call blocks until the picture is done; the other routes are optional."""

import asyncio
from base64 import b64encode
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from imageloop.config.roles import Role
from imageloop.domain.setup import Editing
from imageloop.providers.base import Order, progress
from imageloop.providers.common import (
    DEFAULT_STEPS,
    from_base64,
    given,
    meanwhile,
    not_on_offer,
    quoted,
    reading,
    strength,
)
from imageloop.providers.errors import Flaky, ProviderError, Rejected
from imageloop.providers.families import Family, FamilyGenerator
from imageloop.providers.http import Http
from imageloop.providers.prompt_syntax import for_a1111
from imageloop.providers.sizes import ANY

POLL_SECONDS = 1.0
NEARLY_DONE = 0.9


class Task(BaseModel):
    """What the server says of our task id."""

    active: bool = False
    queued: bool = False
    progress: float | None = None


class ServerState(BaseModel):
    """Of whichever job runs, or ran last."""

    interrupted: bool = False
    skipped: bool = False
    job_count: int = 0
    sampling_step: int = 0
    sampling_steps: int = 0

    @property
    def cut_short(self) -> bool:
        return self.interrupted or self.skipped


@dataclass
class Watch:
    began: bool = False
    cut_short: bool = False


class Automatic1111(FamilyGenerator):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self.http = Http(role, basic_auth=True)

    @property
    def family(self) -> Family:
        return Family(ANY) if self.role.sandbox else super().family

    @property
    def assumed_editing(self) -> Editing:
        """The sandbox speaks this protocol, with three fields more."""
        return Editing(mask=True, instruction=self.role.sandbox, references=self.role.sandbox)

    @property
    def assumed_transparency(self) -> bool:
        return self.role.sandbox

    async def draw(self, order: Order) -> bytes:
        body, watch = await self._body(order), Watch()
        with meanwhile(self._watch(order, watch)):
            reply = await self._api("POST", "img2img" if order.image else "txt2img", json=body)
        # An interrupted job answers 200 too. Its flag stays up until the next job begins.
        if watch.began and not watch.cut_short:
            last = await self._state()
            watch.cut_short = last.cut_short and last.job_count == 0
        if watch.cut_short:
            raise Flaky(f"{self.role.label} was interrupted before the picture was finished")
        with reading(self.role, "picture"):
            return from_base64(reply["images"][0])

    async def abandon(self, order: Order) -> None:
        await self._interrupt(await self._task(order))

    async def diagnose(self) -> str:
        await self._choices()
        options = await self._api("GET", "options", timeout=15)
        with reading(self.role, "options"):
            loaded = options.get("sd_model_checkpoint")
        return f"checkpoint {quoted(self.role, self.role.model or loaded or 'not loaded yet')}"

    async def close(self) -> None:
        await self.http.close()

    async def _api(self, method: str, route: str, **options: Any) -> Any:
        try:
            return await self.http.json(method, self.role.endpoint(f"/sdapi/v1/{route}"), **options)
        except Rejected as error:
            if error.status == 404:
                raise Rejected(f"{error}, and that the server was started with --api", 404) from None
            raise

    async def _body(self, order: Order) -> dict[str, Any]:
        choices, extra = await self._choices(), self.role.extra
        body = choices | {
            "prompt": for_a1111(order.prompt),
            "negative_prompt": for_a1111(order.negative_prompt),
            "seed": order.seed,
            "width": order.width,
            "height": order.height,
        }
        if order.image:
            body |= {
                "init_images": [b64encode(order.image).decode()],
                "denoising_strength": strength(self.role, order),
            }
        if order.mask:
            # The API's defaults would blank the masked part first, and repaint it without its surroundings.
            body |= {"mask": b64encode(order.mask).decode(), "inpainting_fill": 1, "inpaint_full_res": False}
        if self.role.sandbox:
            references = [b64encode(each).decode() for each in order.references]
            body |= {"instruction": order.instruction, "references": references}
            body |= {"transparent": True} if order.transparent else {}
        body |= extra | {"force_task_id": order.job_id}
        if self.role.model and isinstance(extra.get("override_settings"), dict):
            body["override_settings"] = choices["override_settings"] | extra["override_settings"]
        return body

    async def _choices(self) -> dict[str, Any]:
        """Names are checked here, because the server would draw with a substitute and say nothing."""
        role = self.role
        return given(
            steps=role.steps or self.family.steps or DEFAULT_STEPS,
            cfg_scale=self.family.cfg if role.guidance is None else role.guidance,
            sampler_name=await self._sampler(role.sampler) if role.sampler else None,
            override_settings={"sd_model_checkpoint": await self._checkpoint()} if role.model else None,
        )

    async def _checkpoint(self) -> str:
        if (models := await self._list("sd-models")) is None:
            return self.role.model
        with reading(self.role, "list of checkpoints"):
            for model in models:
                title = str(model["title"])  # "file.safetensors [hash]"
                if self.role.model in (title, title.split(" [")[0], model["model_name"], model.get("hash")):
                    return title
            raise not_on_offer(self.role, "MODEL", self.role.model, [model["model_name"] for model in models])

    async def _sampler(self, wanted: str) -> str:
        if (samplers := await self._list("samplers")) is None:
            return wanted
        with reading(self.role, "list of samplers"):
            # Since 1.9 the schedule is listed apart, but may still follow the name: "DPM++ 2M Karras".
            endings = ["", *(f" {schedule['label']}" for schedule in await self._list("schedulers") or [])]
            for sampler in samplers:
                for name in (sampler["name"], *sampler.get("aliases", [])):
                    for ending in endings:
                        if wanted.lower() == f"{name}{ending}".lower():
                            return f"{sampler['name']}{ending}"
            raise not_on_offer(self.role, "SAMPLER", wanted, [sampler["name"] for sampler in samplers])

    async def _list(self, route: str) -> Any:
        try:
            return await self._api("GET", route)
        except Rejected as error:
            if error.status == 404:
                return None
            raise

    async def _watch(self, order: Order, watch: Watch) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            watch.began = True
            task = await self._task(order)
            if task.active and task.queued:
                # We wait behind an earlier try of our own, whose picture nobody can collect.
                await self._interrupt(task)
            elif task.queued:
                progress().queued("waiting in the server's queue")
            elif task.active:
                state = await self._state()
                watch.cut_short |= state.cut_short
                if state.sampling_steps:
                    progress().step(state.sampling_step, state.sampling_steps)

    async def _interrupt(self, task: Task) -> None:
        # This stops whatever runs, so leave a job that may give way to a stranger's before the call lands.
        if task.active and (task.progress or 0) < NEARLY_DONE:
            await self._optional("POST", "/sdapi/v1/interrupt")

    async def _task(self, order: Order) -> Task:
        question = {"id_task": order.job_id, "live_preview": False}
        try:
            return Task.model_validate(await self._optional("POST", "/internal/progress", json=question))
        except ValidationError:
            return Task()

    async def _state(self) -> ServerState:
        reply = await self._optional("GET", "/sdapi/v1/progress?skip_current_image=true")
        try:
            return ServerState.model_validate(reply["state"])
        except (ValidationError, LookupError, TypeError):
            return ServerState()

    async def _optional(self, method: str, path: str, **options: Any) -> Any:
        try:
            return await self.http.json(method, self.role.endpoint(path), timeout=5, **options)
        except ProviderError:
            return None
