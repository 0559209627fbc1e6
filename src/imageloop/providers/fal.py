"""fal's queue. A model is a path, and editing is a path below it."""

import asyncio
import re
import uuid
from contextlib import suppress
from urllib.parse import quote, urljoin

from imageloop.config.roles import FAL_URL, Role, origin
from imageloop.domain.setup import Editing
from imageloop.providers.base import Order
from imageloop.providers.common import quoted, reading
from imageloop.providers.errors import Down, Rejected, Withheld
from imageloop.providers.families import COMPARES
from imageloop.providers.hosted import CALL_SECONDS, RATIOS, HostedQueue
from imageloop.providers.http import Http
from imageloop.providers.jobs import Job, JobFailed, Pending
from imageloop.providers.schemas import Described, Route

SCHEMAS_HOST, SCHEMAS_PATH = "https://fal.ai", "/api/openapi/queue/openapi.json?endpoint_id="
PATHS = ("/text-to-image", "/edit", "/image-to-image", "/inpainting")


class Fal(Described, HostedQueue):
    service_name = "fal"

    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self.http = Http(role, credentials={"Authorization": f"Key {role.key}"} if role.key else None)
        self.named = role.model.strip("/")  # With or without one of its paths
        self.model = re.sub(f"({'|'.join(PATHS)})$", "", self.named)

    async def read_routes(self) -> list[Route]:
        names = dict.fromkeys([self.named, self.model, *(self.model + path for path in PATHS)])
        return [route for route in await asyncio.gather(*map(self._read_route, names)) if route]

    async def _read_route(self, name: str) -> Route | None:
        host = SCHEMAS_HOST if origin(self.role.url) == origin(FAL_URL) else self.role.url
        try:
            api = await self.http.json("GET", urljoin(host, SCHEMAS_PATH + quote(name)), timeout=CALL_SECONDS)
        except Rejected:
            return None
        with suppress(LookupError, TypeError, AttributeError):
            body = api["paths"][f"/{name}"]["post"]["requestBody"]["content"]["application/json"]["schema"]
            schemas = api["components"]["schemas"]
            return Route.from_openapi(name, schemas[body["$ref"].rpartition("/")[2]], schemas)
        return None

    @property
    def repaints(self) -> bool:
        return self.family.routes[1] == "/image-to-image"

    @property
    def assumed_editing(self) -> Editing:
        named_so = self.named.endswith("/edit") and not self.routes
        return COMPARES if named_so else super().assumed_editing

    def _usual_routes(self) -> list[Route]:
        """For a model with no schema to be had: fal's usual paths and fields."""
        family, editing = self.family, self.editing
        names = {"prompt", "seed", "negative_prompt", "num_inference_steps", "guidance_scale"} - self.ignores
        fields: dict[str, list[str]] = {name: [] for name in names}
        if family.by_ratio:
            fields["aspect_ratio"] = RATIOS
        else:
            fields["image_size"] = [f"{width}x{height}" for width, height in family.sizes.choices]
        if self.transparency:
            fields |= {"background": [], "output_format": []}

        def route(name: str, *more: str) -> Route:
            return Route(
                name, fields | {each: [] for each in more}, frozenset({"image_urls"}), frozenset(more)
            )

        draw, edit = (self.model + path for path in family.routes)
        if self.named.endswith("/text-to-image") or not editing.possible:
            draw = self.named if self.named != self.model else draw
        routes = [route(draw), route(f"{self.model}/inpainting", "image_url", "mask_url")]
        if not editing.instruction:
            return [*routes, route(f"{self.model}/image-to-image", "image_url", "strength")]
        return [*routes, route(edit, "image_urls" if editing.references else "image_url")]

    async def submit(self, order: Order) -> Job:
        route = self.route_for(order, self.routes or self._usual_routes())
        body = self.inputs(order, route) | self.role.extra
        reply = await self.http.json("POST", self.role.endpoint(f"/{route.name}"), json=body)
        with reading(self.role, "job id"):  # The links leave out a model's sub-path, so they are kept.
            links = {name: reply[f"{name}_url"] for name in ("status", "response", "cancel")}
            return Job(url=self.role.url, id=reply["request_id"], links=links)

    async def poll(self, order: Order, job: Job) -> Pending | None:
        status = await self.ask_about_job(job.links["status"])
        with reading(self.role, "status"):
            if status["status"] == "IN_QUEUE":
                ahead = status.get("queue_position")
                return Pending(queued=True, place=None if ahead is None else ahead + 1)
            if status["status"] != "COMPLETED":
                return Pending()
            error = status.get("error")
        if error:
            with suppress(Down):  # The result's status tells a refusal or a wrong field from bad luck.
                await self.ask_about_job(job.links["response"])
            raise JobFailed(f"{self.role.label} failed the job: {quoted(self.role, error)}")
        return None

    async def collect(self, order: Order, job: Job) -> bytes:
        result = await self.ask_about_job(job.links["response"])
        with reading(self.role, "picture"):
            if any(result.get("has_nsfw_concepts") or ()):
                raise Withheld(f"{self.role.label} withheld the picture: its safety checker flagged it")
            link = str((result.get("images") or [result["image"]])[0]["url"])
        return await self.download(link)

    async def cancel(self, order: Order, job: Job) -> None:
        await self.http.send("PUT", job.links["cancel"], timeout=CALL_SECONDS)

    async def diagnose(self) -> str:
        """Asking after a job that never was draws nothing, yet meets the check of the key."""
        app = "/".join(self.model.split("/")[:2])
        try:
            await self.http.send(
                "GET", self.role.endpoint(f"/{app}/requests/{uuid.uuid4()}/status"), timeout=15
            )
        except Rejected as error:
            if error.status not in (400, 404, 422):
                raise
        if self.routes:
            return f"has the model {self.model}, and doesn't turn the key away"
        return f"doesn't turn the key away; only a drawing can tell if it has the model {self.model}"
