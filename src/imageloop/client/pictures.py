"""Pictures into the store, and out of it."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from imageloop.client.base import BaseClient
from imageloop.client.deployment import Embedded
from imageloop.domain.names import TASK_QUEUE
from imageloop.domain.result import Image, Status
from imageloop.errors import BadInput, NotFound, Unavailable
from imageloop.storage.files import write_file
from imageloop.storage.runs import PICTURE_URI

if TYPE_CHECKING:
    pass


class PicturesClient(BaseClient):
    async def picture(self, image: Image | str) -> bytes:
        """A picture's bytes, by its reference or its `uri`."""
        uri = image if isinstance(image, str) else image.uri
        try:
            return await asyncio.to_thread(self.archive.picture, uri)
        except (NotFound, Unavailable):
            if isinstance(self.deployment, Embedded) or not PICTURE_URI.fullmatch(uri):
                raise
        return await (await self.cluster()).picture(uri, self.queue or TASK_QUEUE)

    async def save(self, result: Status, path: str | Path) -> Path:
        """Write the result's best picture to a file, converted if the file's extension names another type."""
        from imageloop.pictures import converted

        if not result.best:
            raise NotFound(f"run {result.id} has no picture")
        path, image = Path(path), result.best.image
        data = await asyncio.to_thread(converted, await self.picture(image), image.media_type, path.suffix)
        try:
            await asyncio.to_thread(write_file, path, data)
        except Unavailable as error:
            raise Unavailable(f"{error}; the picture is kept in run {result.id}") from None
        return path

    async def upload(self, picture: bytes | str | os.PathLike[str]) -> Image:
        """Store your own picture, with no metadata. Its `uri` goes into `image`, `mask` or `references`."""
        from imageloop.uploads import prepared, read_picture_file

        if not await self.shares_store():
            raise BadInput(
                "this machine doesn't have the workers' store; set IMAGELOOP_STORE, or use POST /v1/pictures"
            )
        raw = (
            picture
            if isinstance(picture, bytes)
            else await asyncio.to_thread(read_picture_file, Path(picture))
        )
        data, image = await asyncio.to_thread(prepared, raw)
        await asyncio.to_thread(self.archive.keep_picture, image.uri, data)
        return image

    async def with_uploads(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """A request's fields, with each picture that is a path or bytes uploaded. Only for a local caller."""

        async def uri(field: str, picture: Any) -> Any:
            if isinstance(picture, Image):
                return picture.uri
            if not isinstance(picture, bytes | str | os.PathLike) or (
                isinstance(picture, str) and PICTURE_URI.fullmatch(picture)
            ):
                return picture
            try:
                return (await self.upload(picture)).uri
            except BadInput as error:
                raise BadInput(f"{field}: {error}") from None

        found = dict(fields)
        for field in [name for name in ("image", "mask") if name in fields]:
            found[field] = await uri(field, fields[field])
        if isinstance(references := fields.get("references"), list | tuple):
            found["references"] = [await uri("references", each) for each in references]
        return found
