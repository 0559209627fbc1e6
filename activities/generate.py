"""One picture: drawn, decoded, checked and stored."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import dataclass

from imageloop import pictures
from imageloop.activities.paid_step import CountedService, paid_step
from imageloop.activities.resources import Resources
from imageloop.activities.storing import step_key, with_store
from imageloop.domain.events import Drawn, Event, Problem
from imageloop.domain.messages import Draw
from imageloop.errors import BadInput, ImageLoopError
from imageloop.prompting.prompt_length import CLIP_TOKENS, clip_tokens
from imageloop.providers.base import Generator, Order
from imageloop.providers.errors import Flaky
from imageloop.providers.http import error_text
from imageloop.storage import Store


@dataclass(frozen=True)
class StoredNotes:
    store: Store
    key: str

    def read(self, name: str) -> bytes | None:
        return self.store.get(f"{self.key}.{name}.note")

    def write(self, name: str, data: bytes) -> None:
        self.store.put(f"{self.key}.{name}.note", data)

    def delete(self, name: str) -> None:
        self.store.delete(f"{self.key}.{name}.note")


async def generate(resources: Resources, step: Draw) -> Event:
    store, generator = resources.archive.store, resources.services.generator
    order = Order(
        job_id=str(uuid.uuid5(uuid.NAMESPACE_URL, step_key())),
        prompt=step.prompt.prompt,
        negative_prompt=step.prompt.negative_prompt,
        seed=step.seed,
        width=step.width,
        height=step.height,
        notes=StoredNotes(store, step_key()),
    )

    async def abandon() -> None:
        if generator:
            with suppress(ImageLoopError, TimeoutError):
                async with asyncio.timeout(5):
                    await generator.provider.abandon(order)

    return await paid_step(
        resources, "generator", generator, step, lambda service: _draw(service, order, step, store), abandon
    )


async def _draw(
    service: CountedService[Generator], order: Order, step: Draw, store: Store
) -> Drawn | Problem:
    role = service.role
    service.has_job = lambda: service.provider.has_job(order)
    data = await service.call(lambda generator: generator.draw(order))
    try:
        image, blank = await asyncio.to_thread(pictures.inspect, data)
    except BadInput as error:
        said = f": {error_text(role, data)}" if data[:100].lstrip()[:1] in (b"{", b"<") else ""
        raise Flaky(f"{role.label} sent a bad picture ({error}){said}") from None
    if blank:
        return Problem(role="generator", kind="blank", message=f"{role.label} sent a blank picture")
    await with_store(store.put, image.uri, data)

    ignored = [name for name in step.asked_for if name in service.provider.ignores]
    warnings = [f"{name} has no effect: {role.label} doesn't take it" for name in ignored]
    if role.kind != "openai" and clip_tokens(order.prompt) > CLIP_TOKENS:
        warnings.append(
            f"The prompt is longer than the {CLIP_TOKENS} tokens that SDXL reads; its end may be lost."
        )
    return Drawn(seed=order.seed, image=image, warnings=warnings)
