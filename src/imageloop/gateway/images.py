"""OpenAI's images API, so that its clients get checked pictures by changing their base URL."""

import asyncio
import base64
import time
from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, Header
from fastapi import Request as HttpRequest
from pydantic import BaseModel, ConfigDict, Field

from imageloop import pictures
from imageloop.callbacks import check_callback
from imageloop.client import Client
from imageloop.domain.model import parse
from imageloop.domain.request import SEEDS, Request
from imageloop.domain.result import Status, StopReason
from imageloop.errors import BadInput, ImageLoopError, RunFailed
from imageloop.gateway.dependencies import AccessDep, BaseUrl, ClientDep
from imageloop.storage.runs import digest

# OpenAI's clients give up after 600 s. The budget delivers the best picture before that.
BUDGET_SECONDS, WAIT_SECONDS = 540, 570
OPENAI_ONLY = ("model", "quality", "user", "background", "moderation", "output_compression", "partial_images")

router = APIRouter()


class ImagesRequest(BaseModel):
    """Any other field of a run's request may be added, such as `must` or `max_rounds`."""

    model_config = ConfigDict(extra="allow", strict=True)

    prompt: str
    n: int | None = Field(default=1, ge=1, le=10)
    size: str | None = None
    response_format: Literal["b64_json", "url"] | None = None
    output_format: Literal["png", "jpeg", "webp"] | None = None
    stream: Literal[False] | None = None


class ImageData(BaseModel):
    b64_json: str | None = None
    url: str | None = None
    revised_prompt: str
    accepted: bool
    score: float | None
    stop_reason: StopReason | None
    run_id: str
    warnings: list[str]


class ImagesResponse(BaseModel):
    created: int
    accepted: bool
    data: list[ImageData]
    errors: list[str]


@router.post("/images/generations")
async def generate_images(
    body: ImagesRequest,
    http: HttpRequest,
    client: ClientDep,
    access: AccessDep,
    base_url: BaseUrl,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> ImagesResponse:
    """`n` runs, and the best picture of each. `accepted` says whether it passed its checks."""
    run_ids = []
    for number, request in enumerate(_requests(body)):
        check_callback(client.settings, request.callback_url)
        run_id = f"images-{digest(idempotency_key)}-{number}" if idempotency_key else None
        run_ids.append(await client.submit(request, id=run_id))

    async def picture(result: Status) -> ImageData:
        assert result.best
        image, url, encoded = result.best.image, None, None
        if body.response_format == "url":
            url = base_url + access.link(f"/v1/{image.uri}")
        else:
            data = await client.picture(image)
            data = await asyncio.to_thread(
                pictures.converted, data, image.media_type, f".{body.output_format or 'png'}"
            )
            encoded = base64.b64encode(data).decode()
        outcome = result.model_dump(include={"accepted", "stop_reason", "warnings"})
        best = {"revised_prompt": result.best.prompt, "score": result.best.score}
        return ImageData(b64_json=encoded, url=url, run_id=result.id, **outcome, **best)

    results = await _results(client, run_ids, http, keep=bool(idempotency_key))
    data = [await picture(result) for result in results if result.best]
    errors = [each.error or f"no picture was drawn ({each.stop_reason})" for each in results if not each.best]
    if not data:
        raise RunFailed(errors[0])
    return ImagesResponse(
        created=int(time.time()), accepted=all(each.accepted for each in results), data=data, errors=errors
    )


def _requests(body: ImagesRequest) -> list[Request]:
    fields = {name: value for name, value in (body.model_extra or {}).items() if name not in OPENAI_ONLY}
    size = None if body.size == "auto" else body.size
    request = parse(Request, {"max_seconds": BUDGET_SECONDS} | fields | {"prompt": body.prompt, "size": size})
    if request.review:
        raise BadInput("review: this call can't wait for a person; use POST /v1/runs")
    seeds = [None if request.seed is None else (request.seed + 1000 * n) % SEEDS for n in range(body.n or 1)]
    return [request.model_copy(update={"seed": seed}) for seed in seeds]


async def _results(client: Client, run_ids: list[str], http: HttpRequest, *, keep: bool) -> list[Status]:
    """Runs that nobody can collect any more are cancelled."""
    endings = asyncio.gather(*map(client.ending, run_ids))
    hung_up = asyncio.ensure_future(http.receive())
    await asyncio.wait([endings, hung_up], timeout=WAIT_SECONDS, return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
    hung_up.cancel()
    if endings.cancel():
        for run_id in [] if keep else run_ids:
            with suppress(ImageLoopError):
                await client.cancel(run_id)
        raise RunFailed(f"no result within {WAIT_SECONDS} s; is a worker running?")
    return endings.result()
