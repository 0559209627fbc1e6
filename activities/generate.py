"""One picture: drawn or edited, decoded, fitted and stored."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import dataclass

from imageloop import pictures
from imageloop.activities.canvas import Canvas
from imageloop.activities.paid.counted_service import CountedService
from imageloop.activities.paid.step import paid_step
from imageloop.activities.resources import Resources
from imageloop.activities.storing import step_key, with_store
from imageloop.domain.events import Drawn, Event, Problem
from imageloop.domain.messages import Draw
from imageloop.domain.text import clip
from imageloop.errors import BadInput, ImageLoopError
from imageloop.prompting.refiner import CLIP_TOKENS, clip_tokens
from imageloop.providers.base import Generator, Order
from imageloop.providers.errors import Flaky, Rejected, Withheld
from imageloop.providers.http import error_text
from imageloop.storage import Store
from imageloop.storage.runs import Archive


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
    archive, service = resources.archive, resources.services.generators.get(step.by)
    order = Order(
        job_id=str(uuid.uuid5(uuid.NAMESPACE_URL, step_key())),
        prompt=step.prompt.prompt,
        negative_prompt=step.prompt.negative_prompt,
        seed=step.seed,
        width=step.width,
        height=step.height,
        transparent=step.transparent,
        replaceable=step.replaceable,
        notes=StoredNotes(archive.store, step_key()),
    )

    async def abandon() -> None:
        if service:
            with suppress(ImageLoopError, TimeoutError):
                async with asyncio.timeout(5):
                    await service.provider.abandon(order)

    return await paid_step(resources, service, step, lambda it: _draw(it, order, step, archive), abandon)


async def _draw(
    service: CountedService[Generator], order: Order, step: Draw, archive: Archive
) -> Drawn | Problem:
    role, generator = service.role, service.provider
    await generator.learn()
    if order.transparent and not generator.transparency:
        raise Rejected(f"{role.label} can't draw a transparent background")

    def prepare(plain: Order) -> tuple[Canvas, Order]:
        canvas = Canvas(step, generator, archive)
        return canvas, canvas.order(plain)

    canvas, order = await with_store(prepare, order)
    service.has_job = lambda: generator.has_job(order)
    service.keeps_job = generator.keeps_job(order)
    try:
        data = await service.call(lambda _: generator.draw(order))
    except Withheld as error:
        return Problem(role=role.name, kind="blank", message=str(error))
    try:
        image, blank = await asyncio.to_thread(pictures.inspect, data)
    except BadInput as error:
        said = f": {error_text(role, data)}" if data[:100].lstrip()[:1] in (b"{", b"<") else ""
        raise Flaky(f"{role.label} sent a bad picture ({error}){said}") from None
    if blank:
        return Problem(role=role.name, kind="blank", message=f"{role.label} sent a blank picture")
    data, image, warnings = await with_store(canvas.finish, data, image)
    await with_store(archive.keep_picture, image.uri, data)

    ignored = [name for name in step.asked_for if name in generator.ignores]
    warnings += [f"{name} has no effect: {role.label} doesn't take it" for name in ignored]
    warnings += generator.warnings
    if generator.prompt_style == "clip" and clip_tokens(order.prompt) > CLIP_TOKENS:
        warnings.append(
            f"The prompt is longer than the {CLIP_TOKENS} tokens that SDXL reads; its end may be lost."
        )
    instructed = order.image and generator.editing.instruction
    return Drawn(
        seed=order.seed,
        image=image,
        prompt=clip(order.instruction, 500) if instructed else None,
        parent=canvas.parent,
        warnings=warnings,
    )
