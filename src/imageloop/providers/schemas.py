"""What a hosted model takes, by its service's own schema, and an order in those fields."""

import asyncio
import re
import time
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from imageloop.domain.setup import Editing
from imageloop.pictures import data_url
from imageloop.providers.base import Order
from imageloop.providers.common import given
from imageloop.providers.errors import ProviderError, Rejected
from imageloop.providers.hosted import Hosted, nearest_ratio
from imageloop.providers.prompt_syntax import without_tags

# The names that services give to one thing
PICTURES = ("image_urls", "image_input", "input_images", "images", "image_url", "input_image", "image")
MASKS, STRENGTHS = ("mask_url", "mask_image_url", "mask"), ("strength", "prompt_strength")
STEPS, GUIDANCES = ("num_inference_steps", "steps"), ("guidance_scale", "guidance", "cfg")
WHOLE_STRENGTH = 0.5  # The services' own would keep little of a picture that has no mask.
PATIENCE_SECONDS, ASK_AGAIN_SECONDS = 10, 60


@dataclass(frozen=True)
class Route:
    """One way to call a model."""

    name: str  # As the service wants it said
    fields: dict[str, list[Any]]  # Each with its choices, if it has a list of them
    lists: frozenset[str] = frozenset()  # The fields that take several values
    required: frozenset[str] = frozenset()

    @classmethod
    def from_openapi(cls, name: str, inputs: dict[str, Any], schemas: dict[str, Any]) -> "Route":
        def forms(field: dict[str, Any]) -> list[dict[str, Any]]:
            found = [field, *field.get("anyOf", []), *field.get("allOf", [])]
            return [schemas.get(each.get("$ref", "").rpartition("/")[2], each) for each in found]

        fields = {key: forms(field) for key, field in inputs["properties"].items()}
        return cls(
            name,
            {
                key: [choice for form in each for choice in form.get("enum", [])]
                for key, each in fields.items()
            },
            frozenset(
                key for key, each in fields.items() if any(form.get("type") == "array" for form in each)
            ),
            frozenset(inputs.get("required", [])),
        )

    def field(self, names: tuple[str, ...]) -> str:
        return next((name for name in names if name in self.fields), "")

    def choices(self, field: str, pattern: str) -> list[str]:
        return [each for each in self.fields.get(field, []) if re.fullmatch(pattern, str(each))]

    @property
    def editing(self) -> Editing:
        """One that has a strength, or one picture and a mask, repaints. Any other follows words."""
        if not (picture := self.field(PICTURES)):
            return Editing()
        if picture in self.lists and not self.field(STRENGTHS):
            return Editing(instruction=True, references=True)
        mask = bool(self.field(MASKS))
        return Editing(mask=mask, instruction=not (mask or self.field(STRENGTHS)))

    def suits(self, order: Order) -> bool:
        """Whether it has a field for each of the order's pictures, and needs no other."""
        wanted = {PICTURES: order.pictures, MASKS: order.mask}
        return all(
            self.field(names) if picture else self.field(names) not in self.required
            for names, picture in wanted.items()
        )


# By kind, URL and model. A command, its worker and its pages all ask, so the process remembers.
LEARNT: dict[tuple[str, str, str], list[Route]] = {}
_FAILED_AT: dict[tuple[str, str, str], float] = {}


class Described(Hosted):
    """A model whose service says what it takes. Until that is known, the table stands in."""

    @abstractmethod
    async def read_routes(self) -> list[Route]: ...

    @cached_property
    def _key(self) -> tuple[str, str, str]:
        return self.role.kind, self.role.url, self.role.model

    @property
    def routes(self) -> list[Route]:
        return LEARNT.get(self._key, [])

    async def look_up(self) -> list[Route]:
        if self._key not in LEARNT:
            try:
                LEARNT[self._key] = await self.read_routes()
            except ProviderError as error:
                error.billed = False
                raise
        return self.routes

    async def learn(self) -> None:
        if time.time() - _FAILED_AT.get(self._key, 0) > ASK_AGAIN_SECONDS:
            try:
                await asyncio.wait_for(self.look_up(), PATIENCE_SECONDS)
            except (ProviderError, TimeoutError):
                _FAILED_AT[self._key] = time.time()

    @property
    def ignores(self) -> frozenset[str]:
        if not self.routes:
            return super().ignores
        return frozenset({"seed", "negative_prompt"} - self.routes[0].fields.keys())

    @property
    def assumed_editing(self) -> Editing:
        found = [route.editing for route in self.routes] or [self.family.edits]
        if any(each.instruction for each in found):
            return Editing(instruction=True, references=any(each.references for each in found))
        return Editing(mask=any(each.mask for each in found) and bool(self.routes or self.repaints))

    @property
    def repaints(self) -> bool:
        """Whether it is known to, with no schema."""
        return False

    @property
    def assumed_transparency(self) -> bool:
        if not self.routes:
            return self.family.transparent
        return all(route.choices("background", "transparent") for route in self.routes)

    def route_for(self, order: Order, routes: list[Route]) -> Route:
        suited = [route for route in routes if route.suits(order)]
        if order.pictures:
            suited.sort(key=lambda route: route.editing.instruction != self.editing.instruction)
        if not suited:
            lacks = "can't take these pictures" if order.pictures else "only edits pictures"
            raise Rejected(f"{self.role.variable('MODEL')}: {self.role.model} {lacks}")
        return suited[0]

    def inputs(self, order: Order, route: Route) -> dict[str, Any]:
        """The order, in the fields that this route has."""
        role, (prompt, negative) = self.role, map(without_tags, self.prompts(order))
        wanted = {
            "prompt": prompt,
            "negative_prompt": negative,
            "seed": order.seed,
            "scheduler": role.sampler,
            "background": "transparent" if order.transparent else None,
            "output_format": "png" if order.transparent else None,
            route.field(STEPS): role.steps,
            route.field(GUIDANCES): role.guidance,
        }
        if ratios := route.choices("aspect_ratio", r"[1-9][\d.]*:[1-9][\d.]*"):
            # It heeds a size only in a mode of its own.
            wanted["aspect_ratio"] = nearest_ratio(order, ratios)
        elif sizes := route.choices("image_size", r"[1-9]\d*x[1-9]\d*"):
            wanted["image_size"] = nearest_ratio(order, sizes)
        else:
            size = {"width": order.width, "height": order.height}
            wanted |= size | {"image_size": size}
        if links := [data_url(each) for each in order.pictures]:
            wanted[route.field(PICTURES)] = links if route.field(PICTURES) in route.lists else links[0]
            wanted[route.field(MASKS)] = order.mask and data_url(order.mask)
            wanted[route.field(STRENGTHS)] = None if order.mask else WHOLE_STRENGTH
        return {name: value for name, value in given(**wanted).items() if name in route.fields}
