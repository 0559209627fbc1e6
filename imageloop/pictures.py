"""Reading picture bytes. Everything here blocks, so async callers use a thread."""

import hashlib
import io
import warnings

from PIL import Image as Pillow
from PIL import ImageOps

from imageloop.contract import Image
from imageloop.errors import BadInput

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 64_000_000
EXTENSIONS = {"image/png": "png", "image/jpeg": "jpg", "image/webp": "webp"}
FLAT = 4  # The widest spread of one channel, out of 255, that is still blank: JPEG leaves a little noise.
PHOTO_FORMATS = ["PNG", "JPEG", "WEBP", "AVIF", "GIF", "BMP", "TIFF"]

# Pillow remarks on broken EXIF, which does no harm, and on huge pictures, which `decode` refuses.
warnings.filterwarnings("ignore", module=r"PIL\.")


def decode(data: bytes, formats: list[str] | None = None) -> Pillow.Image:
    """The whole picture, or `BadInput`. Its type comes from its bytes."""
    if len(data) > MAX_BYTES:
        raise BadInput(f"the picture is over the limit of {MAX_BYTES // 2**20} MB")
    try:
        picture = Pillow.open(io.BytesIO(data), formats=formats or PHOTO_FORMATS)
        if picture.width * picture.height > MAX_PIXELS:
            raise Pillow.DecompressionBombError
        picture.load()
    except Pillow.DecompressionBombError:
        raise BadInput(f"the picture is over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except (OSError, ValueError, SyntaxError):
        raise BadInput("not a picture, or only part of one") from None
    return picture


def inspect(data: bytes) -> tuple[Image, bool]:
    """A generator's picture as a reference into the store, and whether it is blank."""
    picture = decode(data, ["PNG", "JPEG", "WEBP"])
    media_type = "image/jpeg" if picture.format == "MPO" else f"image/{str(picture.format).lower()}"
    digest = hashlib.sha256(data).hexdigest()
    image = Image(
        uri=f"pictures/{digest[:2]}/{digest}.{EXTENSIONS[media_type]}",
        sha256=digest,
        media_type=media_type,
        width=picture.width,
        height=picture.height,
    )
    return image, all(high - low <= FLAT for low, high in as_seen(picture).getextrema())  # type: ignore[misc]


def as_seen(picture: Pillow.Image) -> Pillow.Image:
    """What a person sees in a viewer: upright, in 8-bit RGB, with white behind any transparency."""
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith("I"):
        picture = picture.point(lambda value: value / 256)
    if picture.has_transparency_data:
        picture = Pillow.alpha_composite(Pillow.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def shrink(data: bytes, side: int) -> Pillow.Image:
    """The picture as seen, with no side longer than `side`."""
    picture = as_seen(decode(data))
    picture.thumbnail((side, side), reducing_gap=1.0)
    return picture


def converted(data: bytes, media_type: str, extension: str) -> bytes:
    """The bytes as they are, unless a file with this extension would be of another type."""
    wanted = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}.get(extension.lower())
    if not wanted or media_type == f"image/{wanted.lower()}":
        return data
    buffer = io.BytesIO()
    as_seen(decode(data)).save(buffer, wanted, quality=95)
    return buffer.getvalue()


def thumbnail(data: bytes, side: int) -> bytes:
    return to_jpeg(shrink(data, side), quality=82)


def to_jpeg(picture: Pillow.Image, quality: int = 90) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
