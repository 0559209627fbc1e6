"""/v1/pictures: a user's own pictures go in, and any stored picture comes out."""

import asyncio
from pathlib import PurePath
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from starlette.datastructures import UploadFile

from imageloop import pictures
from imageloop.client import Client
from imageloop.domain.names import located
from imageloop.domain.request import MaskPart, PictureUri
from imageloop.domain.result import Image
from imageloop.errors import BadInput
from imageloop.gateway.dependencies import BaseUrl, ClientDep
from imageloop.pictures import masks

PICTURE: dict[int | str, dict[str, Any]] = {200: {"content": {kind: {} for kind in pictures.EXTENSIONS}}}
BYTES = {"type": "string", "format": "binary"}
UPLOAD = {
    "application/octet-stream": {"schema": BYTES},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"file": BYTES}}},
}

router = APIRouter()
_reading = asyncio.Semaphore(2)  # A form's other files wait on disk, and not in memory.


async def store_upload(client: Client, field: str, upload: UploadFile | bytes) -> Image:
    """A picture that can't be used is a `BadInput` that names the field."""
    async with _reading:
        data = upload if isinstance(upload, bytes) else await upload.read(pictures.MAX_BYTES + 1)
        try:
            return await client.upload(data)
        except BadInput as error:
            raise BadInput(f"{field}: {error}") from None


@router.post(
    "/pictures", status_code=201, openapi_extra={"requestBody": {"required": True, "content": UPLOAD}}
)
async def upload_picture(request: Request, client: ClientDep, base_url: BaseUrl) -> Image:
    """Store a picture, sent as the body or as a form's one file, without its metadata.

    Its `uri` goes into a request's `image`, `mask` or `references`.
    """
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return located(await store_upload(client, "body", await request.body()), base_url)
    async with request.form(max_files=1) as form:
        if not (files := [value for value in form.values() if isinstance(value, UploadFile)]):
            raise BadInput("file: the form has no file; with curl, write -F file=@photo.jpg")
        return located(await store_upload(client, "file", files[0]), base_url)


@router.get("/pictures/{folder}/{file}", response_class=Response, responses=PICTURE)
async def get_picture(
    folder: str,
    file: str,
    client: ClientDep,
    side: Annotated[int | None, Query(ge=16, le=1024, description="Shrink it to a JPEG of this size")] = None,
    mask: Annotated[PictureUri | None, Query(description="Tint the part that this mask marks")] = None,
    mask_part: MaskPart | None = None,
    name: Annotated[str | None, Query(max_length=255, description="What a browser saves it as")] = None,
) -> Response:
    """A picture, by the `url` that a result gives it."""
    data = await client.picture(f"pictures/{folder}/{file}")
    media_type = next(kind for kind, extension in pictures.EXTENSIONS.items() if file.endswith(extension))
    if mask:
        data = await asyncio.to_thread(masks.shown, data, await client.picture(mask), mask_part, side or 1024)
        media_type = "image/jpeg"
    elif side:
        data, media_type = await asyncio.to_thread(pictures.thumbnail, data, side), "image/jpeg"
    headers = {"Cache-Control": "private, max-age=31536000, immutable"}
    return Response(
        data, media_type=media_type, headers=headers | (saved_as(name, media_type) if name else {})
    )


def saved_as(name: str, media_type: str) -> dict[str, str]:
    """The extension is always the picture's own, whatever a link says."""
    name = f"{PurePath(name).stem}.{pictures.EXTENSIONS[media_type]}"
    return {"Content-Disposition": f"inline; filename*=UTF-8''{quote(name, safe='')}"}
