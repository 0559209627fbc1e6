"""Between what the user wants and what one back end takes: sizes, the picture to edit, `avoid`. Blocks."""

import dataclasses
import math
from contextlib import AbstractContextManager

from PIL.Image import Image as Picture

from imageloop import pictures
from imageloop.domain.messages import Draw, Edit
from imageloop.domain.request import Size
from imageloop.domain.result import Image
from imageloop.errors import BadInput
from imageloop.pictures import bound, fitting, labels, masks, uploads
from imageloop.providers.base import Generator, Order
from imageloop.storage.runs import Archive

REFERENCE_SIDE = 1536
NOTICEABLE = 1.02
NOTICEABLE_CUT = 0.03


class Canvas:
    """It reads the picture to change anew each time, as many canvases may be waiting for their models."""

    def __init__(self, step: Draw, generator: Generator, archive: Archive) -> None:
        self.step, self.generator, self.edit = step, generator, step.edit or Edit()
        self.references = [
            pictures.to_png(self._as_taken(pictures.read(archive.picture(uri), REFERENCE_SIDE), "white"))
            for uri in self.edit.references
        ]
        self.archive = archive
        source, mask = (archive.picture(uri) if uri else b"" for uri in (self.edit.image, self.edit.mask))
        self.parent = pictures.describe(source) if source else None
        self.pixels, self.shrunk_from = pictures.pixels_in(source, mask), uploads.shrunk_from(source)
        self.from_a_photo = bool(source) and labels.source_type_of(source) != labels.DRAWN

    def order(self, plain: Order) -> Order:
        step, generator = self.step, self.generator
        in_words = step.avoid and "negative_prompt" in generator.ignores
        unwanted = f"\nDo not show: {'; '.join(step.avoid)}." if in_words else ""
        size, image, marked = generator.sizes.nearest(step.width, step.height), None, None
        if self.parent:
            with self._room():
                size, image, marked = self._shown()
        return dataclasses.replace(
            plain,
            prompt=plain.prompt + unwanted,
            width=size[0],
            height=size[1],
            sized=bool(step.size or self.parent or "size" in step.asked_for),
            image=image,
            mask=marked,
            instruction=self.edit.instruction and self.edit.instruction + unwanted,
            references=self.references,
        )

    def finish(self, data: bytes, image: Image) -> tuple[bytes, Image, list[str]]:
        """The picture as the user will get it, and as the critic must see it."""
        signed, drawn, warnings = labels.has_credentials(data), (image.width, image.height), list[str]()
        changed = None
        if self.parent or self._delivered(drawn) != drawn or not pictures.is_upright(data):
            with self._room(data):
                changed, warnings = self._changed(data)
        if signed and not changed and not labels.has_settings(data):
            return data, image, warnings
        if signed:
            warnings.append(labels.CREDENTIALS_DROPPED)
        if changed:
            data, image = changed, pictures.describe(changed)
        data = labels.labelled(data, image, labels.COMPOSITE if self.from_a_photo else labels.DRAWN)
        return data, pictures.describe(data), warnings

    def _room(self, drawn: bytes = b"") -> AbstractContextManager[None]:
        wanted = math.prod(self._delivered((self.step.width, self.step.height)))
        return bound.room_for(2 * (self.pixels + pictures.pixels_in(drawn)) + wanted)

    def _shown(self) -> tuple[Size, bytes, bytes | None]:
        """The size to draw at, and the picture and the mask at that size."""
        source, mask, window = self._opened()
        if mask and not mask.getbbox():
            raise BadInput(masks.CUT_OFF)
        shown = source.crop(window)
        size = self.generator.sizes.nearest(*shown.size)
        image = pictures.to_png(fitting.padded(self._as_taken(shown, fitting.BACKDROP), size))
        if not (mask and self.generator.editing.mask):
            return size, image, None
        return size, image, pictures.to_png(fitting.padded(mask.crop(window), size))

    def _changed(self, data: bytes) -> tuple[bytes | None, list[str]]:
        """None if the model's own file is right as it is."""
        drawn = pictures.read(data)
        picture, warnings = self._edited(drawn) if self.parent else self._fitted(drawn)
        if picture is drawn and pictures.is_upright(data):
            return None, warnings
        data = pictures.to_png(picture)
        if len(data) > pictures.MAX_BYTES - 2**10:  # With room for the label
            data = pictures.encoded(picture, "WEBP" if picture.mode == "RGBA" else "JPEG", None)
        return data, warnings

    def _fitted(self, picture: Picture) -> tuple[Picture, list[str]]:
        size = self._delivered(picture.size)
        return fitting.fitted(picture, size), _enlarged(picture.size, size) + _cut(picture.size, size)

    def _edited(self, picture: Picture) -> tuple[Picture, list[str]]:
        assert self.parent
        source, mask, window = self._opened()
        shown = source.crop(window)
        warnings = [] if self.edit.extend else _cut((self.parent.width, self.parent.height), source.size)
        if not self.step.size and (side := self.shrunk_from):
            warnings.append(
                f"Your picture was shrunk from {side} px a side to {uploads.MAX_SIDE}, the most that is kept."
            )
        picture = fitting.unpadded(picture, shown.size)
        if shown.mode == "RGBA" and picture.mode != "RGBA":
            picture = fitting.cut_out_again(picture, shown)
        if mask:
            warnings += _enlarged(picture.size, shown.size, "The changed part")
            return fitting.merged(source, picture, mask, window), warnings
        if self.step.size or source.width <= picture.width * NOTICEABLE:
            size = self._delivered(picture.size) if self.step.size else source.size
            warnings += _enlarged(picture.size, size)
            picture = fitting.fitted(picture, size)
        if source.width > picture.width * NOTICEABLE:
            warnings.append(
                f"The result is {picture.width}x{picture.height}, smaller than the"
                f" {source.width}x{source.height} that it was made from."
                " To keep that size, mark the part to change."
            )
        return picture, warnings

    def _opened(self) -> tuple[Picture, Picture | None, fitting.Window]:
        """The picture to change, where it may change, and the part of it that the model is shown."""
        assert self.edit.image
        source, uri = pictures.read(self.archive.picture(self.edit.image)), self.edit.mask
        painted, stored = None, self.archive.picture
        if uri:
            painted = masks.read(
                stored(uri), stored(self.step.mask_for or self.edit.image), self.step.mask_part
            )
        if self.edit.extend:
            wanted = self._delivered((self.step.width, self.step.height))
            source, painted = fitting.extended(source, wanted)
        else:
            source = fitting.fitted(source, self._delivered(source.size))
        mask = fitting.mask_of(source.size, painted, self.edit.regions)
        return (
            source,
            mask,
            fitting.window(mask, self.generator.sizes.nearest) if mask else (0, 0, *source.size),
        )

    def _delivered(self, size: Size) -> Size:
        return fitting.delivered_size(self.step.size, size) if self.step.size else size

    def _as_taken(self, picture: Picture, backdrop: str) -> Picture:
        return picture if self.generator.transparency else pictures.flattened(picture, backdrop)


def _enlarged(drawn: Size, size: Size, what: str = "It") -> list[str]:
    times = fitting.enlargement(drawn, size)
    if times <= NOTICEABLE:
        return []
    return [f"{what} was drawn at {drawn[0]}x{drawn[1]}, and enlarged {times:.2f} times."]


def _cut(whole: Size, size: Size) -> list[str]:
    share = fitting.share_cut(whole, size)
    if share < NOTICEABLE_CUT:
        return []
    edges = "left and right" if whole[0] * size[1] > whole[1] * size[0] else "top and bottom"
    return [f"To fit {size[0]}x{size[1]}, {share:.0%} of the picture was cut off, at the {edges}."]
