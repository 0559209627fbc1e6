"""OpenAI's images API, so that its clients get checked pictures by changing their base URL."""

import asyncio
import base64
import re
import time
from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header
from fastapi import Request as HttpRequest
from pydantic import BaseModel, ConfigDict, Field
from starlette.datastructures import FormData, UploadFile

from imageloop import pictures
from imageloop.client import Client
from imageloop.domain.model import Input, parse
from imageloop.domain.request import MODEL_NAME, SEEDS, Request
from imageloop.domain.result import Status, StopReason
from imageloop.domain.setup import Setup, is_named
from imageloop.domain.text import digest
from imageloop.errors import BadInput, ImageLoopError, RunFailed
from imageloop.gateway.dependencies import AccessDep, BaseUrl, ClientDep
from imageloop.gateway.errors import RefusedPrompt
from imageloop.gateway.pictures import BYTES, store_upload
from imageloop.gateway.runs import start_checked
from imageloop.pictures import labels

# The body of an edit: a form with files, or JSON with data URLs
MOST_IMAGES = 5  # The picture, and four references
LISTS = ("must", "avoid", "checks")
PROMPT, LINK = (
    {"prompt": {"type": "string"}},
    {"type": "object", "properties": {"image_url": {"type": "string"}}},
)
EDIT_BODIES = {
    "multipart/form-data": {
        "schema": {"type": "object", "properties": PROMPT | {"image": BYTES, "mask": BYTES}}
    },
    "application/json": {
        "schema": {
            "type": "object",
            "properties": {**PROMPT, "images": {"type": "array", "items": LINK}, "mask": LINK},
        }
    },
}


@dataclass
class EditBody:
    fields: dict[str, Any]
    images: list[UploadFile | bytes]
    mask: UploadFile | bytes | None
    typed: bool  # False for a form, whose numbers are text

    async def store(self, client: Client) -> dict[str, Any]:
        """The run's `image`, `mask` and `references`."""
        if not 1 <= len(self.images) <= MOST_IMAGES:
            raise BadInput(f"image: send one picture, and up to {MOST_IMAGES - 1} more as references")
        stored: dict[str, Any] = {}
        if self.mask is not None:
            stored["mask"] = (await store_upload(client, "mask", self.mask)).uri
            stored["mask_part"] = self.fields.get("mask_part") or "transparent"  # As OpenAI defines it
        image, *references = [(await store_upload(client, "image", each)).uri for each in self.images]
        return stored | {"image": image, "references": references}


@asynccontextmanager
async def read_edit(http: HttpRequest) -> AsyncIterator[EditBody]:
    if http.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        async with http.form(max_files=17) as form:  # As many as OpenAI takes, so that ours is the error.
            yield _from_form(form)
        return
    try:
        fields = await http.json()
    except (ValueError, RecursionError):
        fields = None
    if not (isinstance(fields, dict) and isinstance(fields.get("images"), list)):
        raise BadInput("image: send it as a file in a multipart form, or in JSON as a list, `images`")
    images, mask = fields.pop("images"), fields.pop("mask", None)
    yield EditBody(
        fields,
        [_inline("images", each) for each in images],
        _inline("mask", mask) if mask else None,
        typed=True,
    )


def _from_form(form: FormData) -> EditBody:
    """OpenAI's clients write a list as `must[]`, and an object as `metadata[key]`."""
    body = EditBody({}, [], None, typed=False)
    lists: dict[str, list[str]] = {}
    objects: dict[str, dict[str, str]] = {}
    for key, value in form.multi_items():
        name, bracket, inner = key.removesuffix("]").partition("[")
        if isinstance(value, UploadFile):
            if name == "image":
                body.images.append(value)
            elif name == "mask":
                body.mask = value
            else:
                raise BadInput(f"{name[:40]}: only image and mask may be files")
        elif name in ("image", "mask"):
            raise BadInput(f"{name}: must be a file; with curl, write -F {name}=@picture.png")
        elif inner and not (inner.isdigit() and name != "metadata"):
            objects.setdefault(name, {})[inner] = value
        elif bracket or name in LISTS:
            lists.setdefault(name, []).append(value)
        elif value:
            body.fields[name] = value
    body.fields |= lists | objects
    return body


def _inline(field: str, picture: object) -> bytes:
    match picture:
        case {"image_url": str(url)} if found := re.match(r"data:[^,]*;base64,", url):
            with suppress(ValueError):
                return b64decode(url[found.end() :])
    raise BadInput(f"{field}: image_url must be a base64 data URL; this service fetches no URL or file id")


# OpenAI's clients give up after 600 s. The budget delivers the best picture before that.
BUDGET_SECONDS, WAIT_SECONDS = 540, 570
# These tune or track OpenAI's own models. A call that gives one is told that it had no effect.
OPENAI_ONLY = {
    *("quality", "complexity", "input_fidelity", "moderation", "output_compression", "partial_images"),
    "store",
}
OPENAI_STYLES = ("vivid", "natural")

router = APIRouter()


class ImagesRequest(Input):
    """Any other field of a run's request may be added, such as `must` or `max_rounds`."""

    model_config = ConfigDict(extra="allow", strict=True)

    prompt: str
    model: str | None = None
    n: int | None = Field(default=1, ge=1, le=10)
    size: str | None = None
    response_format: Literal["b64_json", "url"] | None = None
    output_format: Literal["png", "jpeg", "webp"] | None = None
    stream: bool | None = None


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


@dataclass
class Caller:
    http: HttpRequest
    client: ClientDep
    access: AccessDep
    base_url: BaseUrl
    idempotency_key: Annotated[str | None, Header()] = None


@router.get("/models")
async def list_models(client: ClientDep) -> dict[str, Any]:
    """The names that `model` may be. `imageloop` is the generator, as are other makers' names."""
    setup = await client.setup()
    names = ["imageloop", *(name for name in (setup.names if setup else []) if name != "generator")]
    data = [{"id": name, "object": "model", "created": 0, "owned_by": "imageloop"} for name in names]
    return {"object": "list", "data": data}


@router.post("/images/generations")
async def generate_images(body: ImagesRequest, caller: Annotated[Caller, Depends()]) -> ImagesResponse:
    """`n` runs, and the best picture of each. `accepted` says whether it passed its checks."""
    return await _answer(body, _request(body), caller)


@router.post("/images/edits", openapi_extra={"requestBody": {"required": True, "content": EDIT_BODIES}})
async def edit_images(caller: Annotated[Caller, Depends()]) -> ImagesResponse:
    """The same, from the first `image`; others are references. A `mask` is transparent where to repaint."""
    async with read_edit(caller.http) as edit:
        body = parse(ImagesRequest, edit.fields, strict=edit.typed)
        request = _request(body, strict=edit.typed)
        request = parse(Request, request.model_dump() | await edit.store(caller.client))
    return await _answer(body, request, caller)


async def _answer(body: ImagesRequest, request: Request, caller: Caller) -> ImagesResponse:
    client, key = caller.client, caller.idempotency_key
    setup, run_ids = await client.setup(), []
    request = _for_one_of(body.n or 1, _with_model(request, body.model, setup), setup)
    for number in range(body.n or 1):
        seed = None if request.seed is None else (request.seed + 1000 * number) % SEEDS
        run_id = f"images-{digest(key)}-{number}" if key else None
        run_ids.append(await start_checked(client, request.updated(seed=seed), run_id))
    as_link = (
        body.response_format == "url" if body.response_format else (body.model or "").startswith("dall-e")
    )

    async def picture(result: Status) -> ImageData:
        assert result.best
        image, url, encoded = result.best.image, None, None
        warnings = result.warnings + _unheeded(body, request, as_link=as_link)
        if as_link:
            url = caller.base_url + caller.access.link(f"/v1/{image.uri}")
        else:
            stored, extension = await client.picture(image), f".{body.output_format or 'png'}"
            data = await asyncio.to_thread(pictures.converted, stored, image.media_type, extension)
            if data != stored and labels.has_credentials(stored):
                warnings.append(labels.CREDENTIALS_DROPPED)
            encoded = base64.b64encode(data).decode()
        outcome = result.model_dump(include={"accepted", "stop_reason"}) | {"warnings": warnings}
        best = {"revised_prompt": result.best.prompt, "score": result.best.score}
        return ImageData(b64_json=encoded, url=url, run_id=result.id, **outcome, **best)

    results = await _results(client, run_ids, caller.http, keep=bool(key))
    data = [await picture(result) for result in results if result.best]
    errors = [
        each.error or each.refusal or f"no picture was drawn ({each.stop_reason})"
        for each in results
        if not each.best
    ]
    if not data and (refusal := next(filter(None, (each.refusal for each in results)), None)):
        raise RefusedPrompt(refusal)
    if not data:
        raise RunFailed(errors[0])
    return ImagesResponse(
        created=int(time.time()), accepted=all(each.accepted for each in results), data=data, errors=errors
    )


def _with_model(request: Request, model: str | None, setup: Setup | None) -> Request:
    """Another maker's name means the generator. One shaped like ours may be a typo, so it is checked."""
    name = (model or "imageloop").strip().lower()
    is_ours = setup and (
        name in setup.names or (any(map(is_named, setup.names)) and re.fullmatch(MODEL_NAME, name))
    )
    if name != "imageloop" and (is_ours or re.search("[,|]", name)):
        return parse(Request, request.model_dump() | {"model": name})
    return request


def _for_one_of(count: int, request: Request, setup: Setup | None) -> Request:
    """The budgets are the call's, so each of its runs gets an even share."""
    if count == 1:
        return request
    shares = {
        "max_images": request.max_images and request.max_images // count,
        "max_tokens": request.max_tokens and request.max_tokens // count,
        "max_cost": request.max_cost and round(request.max_cost / count, 9),
    }
    first = setup.using(request.models_from(1)[0], request).candidate_cost if setup else 0
    for name, share in shares.items():
        if share is not None and (not share or (name == "max_cost" and share < round(first, 9))):
            raise BadInput(f"{name}: it is for the whole call, and too little for {count} pictures")
    return request.updated(**shares)


def _is_ignored(name: str, value: object) -> bool:
    # DALL-E's `style` is a switch, and no look for the critic to insist on.
    return name in OPENAI_ONLY or (name == "style" and value in OPENAI_STYLES)


def _unheeded(body: ImagesRequest, request: Request, *, as_link: bool) -> list[str]:
    """A warning for each field that asks for something which is not done."""
    given = (body.model_extra or {}).items()
    names = [name for name, value in given if _is_ignored(name, value) and value not in (None, "auto")]
    if as_link and body.output_format:
        names.append("output_format")
    warnings = [f"{name} has no effect: the service's own settings decide that" for name in names]
    if body.model not in (None, "imageloop") and not request.model:
        warnings.append("model has no effect unless /v1/models lists it, so the generator drew")
    return warnings


def _request(body: ImagesRequest, *, strict: bool = True) -> Request:
    extra = body.model_extra or {}
    if body.stream:
        raise BadInput("stream: only finished pictures are sent; GET /v1/runs/{id}/events follows a run")
    fields = {name: value for name, value in extra.items() if not _is_ignored(name, value)}
    if fields.get("background") in ("auto", "opaque"):
        del fields["background"]
    if fields.get("background") == "transparent" and body.output_format == "jpeg":
        raise BadInput("output_format: a JPEG can't be transparent; ask for png or webp")
    if identifier := fields.pop("safety_identifier", None):  # OpenAI's newer name for `user`
        fields["user"] = fields.get("user") or identifier
    fields |= {"prompt": body.prompt, "size": None if body.size == "auto" else body.size}
    request = parse(Request, {"max_seconds": BUDGET_SECONDS} | fields, strict=strict)
    if request.review:
        raise BadInput("review: this call can't wait for a person; use POST /v1/runs")
    return request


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
