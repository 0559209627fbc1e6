"""One picture: drawn, decoded, checked and stored."""

import asyncio
from contextlib import suppress

from imageloop import pictures
from imageloop.activities.jobs import patiently
from imageloop.domain.events import Drawn, Problem
from imageloop.domain.messages import Draw
from imageloop.domain.result import Image
from imageloop.errors import BadInput, ImageLoopError
from imageloop.prompting.prompt_length import clip_tokens
from imageloop.providers.base import Generator, Order
from imageloop.providers.errors import Flaky, ProviderError
from imageloop.providers.http import error_text
from imageloop.providers.service import Service
from imageloop.storage import Store

SDXL_TOKENS = 75


async def draw(service: Service[Generator], order: Order, step: Draw, store: Store) -> Drawn | Problem:
    role = service.role

    async def checked(generator: Generator) -> tuple[bytes, Image, bool]:
        data = await generator.draw(order)
        try:
            return data, *await asyncio.to_thread(pictures.inspect, data)
        except BadInput as error:
            said = f": {error_text(role, data)}" if data[:100].lstrip()[:1] in (b"{", b"<") else ""
            raise Flaky(f"{role.label} sent a bad picture ({error}){said}") from None

    try:
        data, image, blank = await service.call(checked)
    except ProviderError:
        await abandon(service, order)
        raise
    if blank:
        return Problem(role="generator", kind="blank", message=f"{role.label} sent a blank picture")
    await patiently(store.put, image.uri, data)

    ignored = [name for name in step.asked_for if name in service.provider.ignores]
    warnings = [f"{name} has no effect: {role.label} doesn't take it" for name in ignored]
    if role.kind != "openai" and clip_tokens(order.prompt) > SDXL_TOKENS:
        warnings.append(
            f"The prompt is longer than the {SDXL_TOKENS} tokens that SDXL reads; its end may be lost."
        )
    return Drawn(seed=order.seed, image=image, warnings=warnings)


async def abandon(service: Service[Generator], order: Order) -> None:
    with suppress(ImageLoopError, TimeoutError):
        async with asyncio.timeout(5):
            await service.provider.abandon(order)
