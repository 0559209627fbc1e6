"""Reading picture bytes. Everything here blocks, so async callers use a thread."""

import functools
import hashlib
import io
import itertools
import logging
import math
import warnings
import zlib
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, cast

import pillow_heif
from PIL import Image as Pillow
from PIL import ImageChops, ImageCms, ImageOps, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from imageloop.domain.result import Image
from imageloop.errors import BadInput
from imageloop.pictures import bound, labels

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 64_000_000
EXTENSIONS = {"image/png": "png", "image/jpeg": "jpg", "image/webp": "webp"}
FLAT = 4  # The widest spread of one channel, out of 255, that is still blank: JPEG leaves a little noise.
SQUARES = 32  # Along a thumbnail's chequerboard
GAP = 16  # Between pictures that are shown side by side
TIFF_MARKS = (b"II*\0", b"MM\0*")
ORIENTATION, XMP, ICC_PROFILE = 274, 700, 34675  # TIFF's tags, which EXIF shares
OPAQUE_FORMATS = ("JPEG", "BMP")
PHOTO_FORMATS = ["PNG", "JPEG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF"]

# Pillow remarks on broken EXIF, which does no harm, and on huge pictures, which `decode` refuses.
warnings.filterwarnings("ignore", module=r"PIL\.")
logging.getLogger("tifffile").addHandler(logging.NullHandler())
pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def room(*files: bytes, copies: int = 1) -> AbstractContextManager[None]:
    """Wait until the process may work on so many copies of these pictures."""
    return bound.room_for(copies * pixels_in(*files))


def pixels_in(*files: bytes) -> int:
    return sum(math.prod(size_of(data)) for data in files if data)


def size_of(data: bytes) -> tuple[int, int]:
    """From its header, before it is turned upright."""
    with _readable():
        if _is_deep_tiff(data):
            with _deep_page(data) as page:
                return page.imagewidth, page.imagelength
        return _header(data, PHOTO_FORMATS).size


def decode(data: bytes, *, at_least: int | None = None) -> Pillow.Image:
    """The whole picture, or `BadInput`. A JPEG decodes faster if it may shrink to `at_least` px a side.

    To work on a large one, hold `room` for it until it is let go.
    """
    with room(data), _readable():
        if _is_deep_tiff(data):
            return _deep_tiff(data)
        picture = _opened(data, PHOTO_FORMATS)
        if at_least:
            picture.draft(None, (at_least, at_least))
        picture.load()
    return picture


def inspect(data: bytes) -> tuple[Image, bool]:
    """A generator's picture as a reference into the store, and whether it is blank."""
    image = describe(data)
    with room(data):
        glance = decode(data, at_least=64).resize((32, 32), Pillow.Resampling.NEAREST)  # Settles it for most.
        return image, _is_flat(glance) and _is_flat(decode(data))


def is_upright(data: bytes) -> bool:
    with suppress(Exception):  # Damaged EXIF raises all kinds, and turns nothing.
        exif = Pillow.Exif()
        exif.load(_header(data, PHOTO_FORMATS).info["exif"])
        return exif.get(ORIENTATION) not in range(2, 9)
    return True


def describe(data: bytes) -> Image:
    with _readable():
        header = _header(data, ["PNG", "JPEG", "WEBP"])
    media_type = "image/jpeg" if header.format == "MPO" else f"image/{str(header.format).lower()}"
    digest = hashlib.sha256(data).hexdigest()
    return Image(
        uri=f"pictures/{digest[:2]}/{digest}.{EXTENSIONS[media_type]}",
        sha256=digest,
        media_type=media_type,
        width=header.width,
        height=header.height,
    )


def _is_flat(picture: Pillow.Image) -> bool:
    """White on nothing is a picture, and so is black on nothing."""
    picture = normalised(picture)
    visible = picture.convert("RGBa") if picture.mode == "RGBA" else picture
    return all(high - low <= FLAT for low, high in visible.getextrema())  # type: ignore[misc]


def _usable(data: bytes) -> bytes:
    """Without the metadata that is damaged: Pillow would give up on the pixels too."""
    if data.startswith(labels.JPEG_MARK):
        try:
            JpegImagePlugin.JpegImageFile(io.BytesIO(data))
        except SyntaxError:
            blocks = (
                _only_orientation(block) if kind == labels.JPEG_METADATA else block
                for kind, block in labels.blocks(data)
            )
            return b"".join([labels.JPEG_MARK, *blocks])
    if not data.startswith(labels.PNG_MARK):
        return data
    kept = [
        chunk
        for kind, chunk in labels.blocks(data)
        if kind[:1].isupper() or kind == b"tRNS" or _reads(bytes(chunk))
    ]
    return b"".join([labels.PNG_MARK, *kept])


def _only_orientation(block: memoryview) -> bytes:
    damaged, plain = Pillow.Exif(), Pillow.Exif()
    with suppress(Exception):  # Damaged EXIF raises all kinds.
        damaged.load(bytes(block[4:]))
        plain[ORIENTATION] = damaged[ORIENTATION]
        return labels.jpeg_metadata(plain.tobytes())
    return b""


def _reads(chunk: bytes) -> bool:
    """Whether Pillow takes this optional chunk. Only those that change how the picture looks are tried."""
    if chunk[4:8] not in (b"eXIf", b"iCCP") or zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
        return False
    with suppress(Exception):  # Each kind of damage raises another kind of error.
        PngImagePlugin.PngStream(io.BytesIO(chunk[8:-4])).call(chunk[4:8], 0, len(chunk) - 12)
        return True
    return False


def _header(data: bytes, formats: list[str]) -> Pillow.Image:
    """Without copying a PNG's pixels, as `_usable` would."""
    if data.startswith(labels.PNG_MARK) and len(data) <= MAX_BYTES:
        before = itertools.takewhile(lambda block: block[0] != b"IDAT", labels.blocks(data))
        data = data[: len(labels.PNG_MARK) + sum(len(chunk) for _, chunk in before) + 8]
    return _opened(data, formats)


def _opened(data: bytes, formats: list[str]) -> Pillow.Image:
    if len(data) > MAX_BYTES:
        raise BadInput(f"the picture is over the limit of {MAX_BYTES // 2**20} MB")
    picture = Pillow.open(io.BytesIO(_usable(data)), formats=formats)
    if picture.width * picture.height > MAX_PIXELS:
        raise Pillow.DecompressionBombError
    return picture


def _is_deep_tiff(data: bytes) -> bool:
    """Pillow opens no TIFF with 32 bits or floats in colour, as photo editors write them."""
    if not data.startswith(TIFF_MARKS):
        return False
    try:
        return _opened(data, ["TIFF"]).mode == "I"  # It takes the top bit of 32 for a sign.
    except UnidentifiedImageError:
        return True


@contextmanager
def _deep_page(data: bytes) -> Iterator[Any]:
    import tifffile  # With NumPy, it is slow to import.

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            page = file.pages.first
            pixels = page.imagewidth * page.imagelength
            # In floats, it may take no more memory than the largest ordinary picture takes twice.
            if not 0 < pixels <= MAX_PIXELS // 2 or page.nbytes > 8 * MAX_PIXELS:
                raise MemoryError
            if page.photometric not in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB):
                raise ValueError
            yield page
    except Exception:  # Each kind of damage raises another kind of error.
        raise BadInput("this TIFF can't be read; save it with 8 or 16 bits a channel") from None


def _deep_tiff(data: bytes) -> Pillow.Image:
    with _deep_page(data) as page:
        values = page.asarray()
        white = _white(float(values.max()), is_float=values.dtype.kind == "f")
        values = values.astype("float32", copy=False)
        values *= 255 / white
        values = values.round(out=values).clip(0, 255, out=values).astype("uint8")
        picture = Pillow.fromarray(values.transpose(1, 2, 0) if page.axes == "SYX" else values)
        if picture.size != (page.imagewidth, page.imagelength):
            raise ValueError
        picture.getexif()[ORIENTATION] = int(page.tags.valueof(ORIENTATION, 1))
        picture.info["icc_profile"] = page.tags.valueof(ICC_PROFILE)
        return picture


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except Pillow.DecompressionBombError:
        raise BadInput(f"the picture is over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError):
        raise BadInput("not a picture, or only part of one") from None


def normalised(picture: Pillow.Image, side: int | None = None) -> Pillow.Image:
    """Upright, in 8-bit sRGB, and at most `side` a side. It is RGBA only if some of it is transparent."""
    info, picture = picture.info, _in_eight_bits(picture)
    if picture.mode in ("1", "P", "PA") or "transparency" in picture.info:
        picture = picture.convert("RGBA" if picture.has_transparency_data else "RGB")
    if side:  # First, so that there are fewer pixels to turn and convert.
        picture.thumbnail((side, side), reducing_gap=2 if side > 1024 else 1)
    with suppress(Exception):  # Damaged EXIF raises all kinds, and spoils no pixel.
        ImageOps.exif_transpose(picture, in_place=True)
    alpha = picture.getchannel("A") if picture.has_transparency_data else None
    picture = _in_srgb(picture, info.get("icc_profile"))
    if alpha and alpha.getextrema() != (255, 255):
        picture.putalpha(alpha)
    picture.info = {}
    return picture


def _in_eight_bits(picture: Pillow.Image) -> Pillow.Image:
    """Pillow does this itself for colour, but would clip deep greys."""
    if picture.mode != "F" and not picture.mode.startswith("I"):
        return picture
    deep = picture if picture.mode == "F" else picture.convert("I")
    white = _white(cast(float, deep.getextrema()[1]), is_float=picture.mode == "F")
    return deep.point(lambda value: value * (255 / white) + 0.5).convert("L")


def _white(brightest: float, *, is_float: bool) -> int:
    """A deep picture doesn't state its scale. Editors write floats from 0 to 1, with highlights above."""
    if is_float and brightest < 256:
        return 1 if brightest < 16 else 255
    return 2**16 - 1 if brightest < 2**16 else 2**32 - 1


def _in_srgb(picture: Pillow.Image, profile: bytes | None) -> Pillow.Image:
    if picture.mode in ("LA", "RGBA"):
        picture = picture.convert(picture.mode.removesuffix("A"))
    if profile:
        with suppress(ImageCms.PyCMSError, OSError):  # Viewers too ignore a profile that doesn't fit.
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(picture, io.BytesIO(profile), srgb, outputMode="RGB") or picture
    return picture.convert("RGB")  # Always a copy: a picture that is tied to its file needs its `info`.


def flattened(picture: Pillow.Image, behind: Pillow.Image | str = "white") -> Pillow.Image:
    """A normalised picture, for a reader that can't take transparency."""
    if picture.mode != "RGBA":
        return picture
    flat = Pillow.new("RGB", picture.size, behind) if isinstance(behind, str) else behind
    flat.paste(picture, mask=picture)
    return flat


def brightest(picture: Pillow.Image) -> Pillow.Image:
    """Each pixel's strongest colour channel."""
    return functools.reduce(ImageChops.lighter, picture.split()[:3])


def read(data: bytes, side: int | None = None) -> Pillow.Image:
    """The picture, normalised. It keeps its transparency."""
    with room(data):
        return normalised(decode(data, at_least=side), side)


def shrink(data: bytes, side: int) -> Pillow.Image:
    """The picture on white, with no side longer than `side`."""
    return flattened(read(data, side))


def converted(data: bytes, media_type: str, extension: str) -> bytes:
    """The bytes as they are, unless a file with this extension would be of another type."""
    if extension == f".{EXTENSIONS[media_type]}":
        return data
    wanted = Pillow.registered_extensions().get(extension.lower())
    if wanted not in PHOTO_FORMATS or media_type == f"image/{wanted}".lower():
        return data
    if labels.has_credentials(data):
        logging.getLogger(__name__).warning(labels.CREDENTIALS_DROPPED)
    with room(data, copies=2):
        picture = read(data)
        if picture.mode == "RGBA" and wanted in OPAQUE_FORMATS:
            logging.getLogger(__name__).warning(
                "A %s can't be transparent, so this file has a white background. A .png keeps it clear.",
                wanted,
            )
        return encoded(picture, wanted, labels.source_type_of(data) or labels.DRAWN)


def encoded(picture: Pillow.Image, kind: str, label: labels.SourceType | None, quality: int = 95) -> bytes:
    """A GIF and a BMP can't hold the label."""
    xmp, texts, buffer = labels.xmp(label) if label else b"", PngImagePlugin.PngInfo(), io.BytesIO()
    texts.add_itxt("XML:com.adobe.xmp", xmp.decode())
    picture = flattened(picture) if kind in OPAQUE_FORMATS else picture
    options = {"PNG": {"pnginfo": texts}, "TIFF": {"tiffinfo": {XMP: xmp}}}
    picture.save(buffer, kind, **options.get(kind, {"quality": quality, "xmp": xmp}))  # type: ignore[arg-type]
    return buffer.getvalue()


def thumbnail(data: bytes, side: int) -> bytes:
    """A JPEG. Transparency shows as a chequerboard, as it does in paint programs."""
    return encoded(on_chequers(read(data, side)), "JPEG", labels.source_type_of(data), quality=82)


def on_chequers(picture: Pillow.Image) -> Pillow.Image:
    if picture.mode != "RGBA":
        return picture
    across, down = (math.ceil(SQUARES * side / max(picture.size)) for side in picture.size)
    greys = bytes(204 if (x + y) % 2 else 255 for y in range(down) for x in range(across))
    board = Pillow.frombytes("L", (across, down), greys).resize(picture.size, Pillow.Resampling.NEAREST)
    return flattened(picture, board.convert("RGB"))


def to_jpeg(picture: Pillow.Image, quality: int = 90) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def to_png(picture: Pillow.Image, texts: PngImagePlugin.PngInfo | None = None) -> bytes:
    buffer = io.BytesIO()
    quick = {"compress_level": 1, "compress_type": zlib.Z_RLE}  # And smaller
    picture.save(buffer, "PNG", icc_profile=None, pnginfo=texts, **quick)
    return buffer.getvalue()


@dataclass(frozen=True)
class Reduced:
    """A picture as a model is to see it. It is decoded only for a moment, as many calls may be waiting."""

    data: bytes
    side: int

    def pixels(self) -> Pillow.Image:
        return shrink(self.data, self.side)


def side_by_side(pictures: Sequence[Reduced]) -> Pillow.Image:
    """For a model that takes one picture: the first on the left, and the others in a column on its right."""
    first, *others = (each.pixels() for each in pictures)
    if not others:
        return first
    height = first.height // len(others)
    column = [ImageOps.contain(each, (first.width, max(height - GAP, 1))) for each in others]
    sheet = Pillow.new("RGB", (first.width + GAP + max(each.width for each in column), first.height), "grey")
    sheet.paste(first)
    for number, each in enumerate(column):
        sheet.paste(each, (first.width + GAP, number * height + (height - each.height) // 2))
    return sheet


def data_url(data: bytes) -> str:
    """Of a PNG or a JPEG."""
    kind = "png" if data.startswith(labels.PNG_MARK) else "jpeg"
    return f"data:image/{kind};base64,{b64encode(data).decode()}"
