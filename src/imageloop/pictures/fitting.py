"""Bringing a picture to the size that was asked for, and an edit back into its picture. Calls block."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from PIL import Image as Pillow
from PIL import ImageChops, ImageDraw, ImageFilter, ImageOps, ImageStat

from imageloop import pictures
from imageloop.domain.request import Region, Size, sides_of

Window = tuple[int, int, int, int]
SMOOTH = Pillow.Resampling.LANCZOS
# Behind a cut-out, for a model that takes no transparency. Not white, as "put it on white" is a change.
BACKDROP = "#e6e6e6"
DRIFT = 16  # How far a model moves a colour that it leaves alone, out of 255
LEAST_WINDOW = 1024


def delivered_size(size: str, drawn: Size) -> Size:
    """A ratio takes as much of what was drawn as has that shape."""
    if ":" not in size:
        return sides_of(size)
    across, down = size.split(":")
    ratio = Fraction(across) / Fraction(down)
    if times := min(drawn[0] // ratio.numerator, drawn[1] // ratio.denominator):
        return ratio.numerator * times, ratio.denominator * times
    return sides_of(size)


def fitted(picture: Pillow.Image, size: Size) -> Pillow.Image:
    """Scaled evenly until it covers `size`; what sticks out is cut off equally on both sides."""
    return picture if picture.size == size else ImageOps.fit(picture, size, SMOOTH)


def enlargement(drawn: Size, size: Size) -> float:
    return max(size[0] / drawn[0], size[1] / drawn[1])


def share_cut(drawn: Size, size: Size) -> float:
    """How much of a picture `fitted` cuts off."""
    return 1 - size[0] * size[1] / (drawn[0] * drawn[1] * enlargement(drawn, size) ** 2)


def window(mask: Pillow.Image, nearest: Callable[[int, int], Size]) -> Window:
    """What a model is shown: all of a picture that it takes whole, or else the part and its surroundings."""
    part = mask.getbbox()
    if not part or enlargement(nearest(*mask.size), mask.size) <= 1:
        return 0, 0, *mask.size
    left, top, right, bottom = part
    wanted = (
        min(max(2 * (right - left), LEAST_WINDOW), mask.width),
        min(max(2 * (bottom - top), LEAST_WINDOW), mask.height),
    )
    drawn = nearest(*wanted)
    # Half of the surroundings may go, where the model then gets the part pixel for pixel.
    scale = max(enlargement(drawn, (right - left, bottom - top)) * 1.5, 1)
    width, height = (
        min(math.ceil(drawn[0] * scale), mask.width),
        min(math.ceil(drawn[1] * scale), mask.height),
    )
    x = min(max((left + right - width) // 2, 0), mask.width - width)
    y = min(max((top + bottom - height) // 2, 0), mask.height - height)
    return x, y, x + width, y + height


def mask_of(size: Size, painted: Pillow.Image | None, regions: Sequence[Region]) -> Pillow.Image | None:
    """White where the picture may change; None if that is everywhere."""
    if painted:
        return painted if painted.size == size else ImageOps.fit(painted, size, Pillow.Resampling.BILINEAR)
    if not regions:
        return None
    mask, (width, height) = Pillow.new("L", size), size
    for each in regions:
        left, top = round(each.left * width), round(each.top * height)
        right, bottom = max(round(each.right * width) - 1, left), max(round(each.bottom * height) - 1, top)
        ImageDraw.Draw(mask).rectangle((left, top, right, bottom), fill=255)
    return mask


def padded(picture: Pillow.Image, size: Size) -> Pillow.Image:
    """All of the picture, at a size that the model takes. A mask's margin is black, a picture's grey."""
    return ImageOps.pad(picture, size, SMOOTH, color=(128, 128, 128) if picture.mode == "RGB" else 0)


def extended(picture: Pillow.Image, size: Size) -> tuple[Pillow.Image, Pillow.Image | None]:
    """All of the picture in another shape, and a mask of the margins, which have its edge's colour."""
    inner = ImageOps.contain(picture, size, SMOOTH)
    if max(size[0] - inner.width, size[1] - inner.height) <= 2:
        return fitted(picture, size), None
    edge = Pillow.new("L", inner.size)
    ImageDraw.Draw(edge).rectangle((0, 0, inner.width - 1, inner.height - 1), outline=255)
    whole, mask = (
        Pillow.new(inner.mode, size, tuple(ImageStat.Stat(inner, edge).median)),
        Pillow.new("L", size, 255),
    )
    corner = (size[0] - inner.width) // 2, (size[1] - inner.height) // 2
    whole.paste(inner, corner)
    mask.paste(Pillow.new("L", inner.size), corner)
    return whole, mask


def unpadded(edited: Pillow.Image, source: Size) -> Pillow.Image:
    """The part of a model's edit that `padded` filled with the picture."""
    scale = min(edited.width / source[0], edited.height / source[1])
    return fitted(edited, (max(round(source[0] * scale), 1), max(round(source[1] * scale), 1)))


def cut_out_again(edited: Pillow.Image, source: Pillow.Image) -> Pillow.Image:
    """An opaque edit with its source's transparency, unless the model painted a background in its place."""
    source = source.resize(edited.size, SMOOTH)
    alpha = source.getchannel("A")
    moved = ImageChops.difference(edited, pictures.flattened(source, BACKDROP))
    painted = pictures.brightest(moved).point(lambda value: 255 * (value > DRIFT))
    clear = alpha.point(lambda value: 255 * (value == 0))
    if not clear.getbbox() or ImageStat.Stat(painted, clear).mean[0] > 255 / 2:
        return edited
    added = ImageChops.darker(painted, clear).filter(ImageFilter.MedianFilter(3))
    return Pillow.merge("RGBA", [*edited.split(), ImageChops.lighter(alpha, added)])


def merged(source: Pillow.Image, edited: Pillow.Image, mask: Pillow.Image, box: Window) -> Pillow.Image:
    """Models change what they are told to leave, so only the marked part of the edit goes into the source."""
    mask = mask.crop(box)
    if edited.mode == "RGBA":
        source = source.convert("RGBA")
    source.paste(edited.resize(mask.size, SMOOTH), box, mask)
    return source
