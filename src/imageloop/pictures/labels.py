"""What a delivered file says about itself: that a model made it, and nothing else.

Pillow can only write metadata by encoding the pixels again, so this works on the file's own blocks.
"""

import re
import zlib
from collections.abc import Iterator
from typing import Literal

from imageloop.domain.result import Image

# Terms of https://cv.iptc.org/newscodes/digitalsourcetype/
SourceType = Literal["trainedAlgorithmicMedia", "compositeWithTrainedAlgorithmicMedia"]
DRAWN: SourceType = "trainedAlgorithmicMedia"
COMPOSITE: SourceType = "compositeWithTrainedAlgorithmicMedia"
CREDENTIALS_DROPPED = "The model's C2PA credentials were dropped, as they hold only for its unchanged file."

PNG_MARK = b"\x89PNG\r\n\x1a\n"
JPEG_MARK = b"\xff\xd8"
JPEG_METADATA = b"\xff\xe1"  # The kind of block that holds EXIF or XMP
PNG_XMP = b"XML:com.adobe.xmp\0"
# The blocks that say how a picture looks
PNG_KEPT = (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"cICP", b"pHYs")
WEBP_KEPT = (b"ICCP", b"ANIM", b"ANMF", b"ALPH", b"VP8 ", b"VP8L")
JPEG_KEPT = re.compile(rb"\xff[^\xe0-\xef\xfe]|\xff[\xe0\xe2\xee]..(JFIF|ICC_PROFILE|Adobe)", re.DOTALL)
PIXELS = (b"IDAT", b"VP8 ", b"VP8L", b"ALPH", b"\xff\xda")
JPEG_MARKER = re.compile(rb"\xff[^\x00\xff]")

Block = tuple[bytes, memoryview]  # Its kind, and all of its bytes


def xmp(source_type: SourceType) -> bytes:
    return (
        '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description rdf:about="" xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/"'
        f' Iptc4xmpExt:DigitalSourceType="http://cv.iptc.org/newscodes/digitalsourcetype/{source_type}"/>'
        '</rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
    ).encode()


def source_type_of(data: bytes) -> SourceType | None:
    """None for an upload, which is stored with no metadata."""
    said = b"".join(block for kind, block in blocks(data) if kind not in PIXELS)
    if COMPOSITE.encode() in said:
        return COMPOSITE
    return DRAWN if DRAWN.encode() in said or has_credentials(data) else None


def has_credentials(data: bytes) -> bool:
    """Whether it carries a C2PA manifest. The signature is not checked."""
    return any(
        kind in (b"caBX", b"C2PA") or (kind == b"\xff\xeb" and b"c2pa" in bytes(block[:64]))
        for kind, block in blocks(data)
    )


def has_settings(data: bytes) -> bool:
    """Whether it holds the texts in which ComfyUI and AUTOMATIC1111 write their graph and settings."""
    return any(
        kind in (b"tEXt", b"zTXt", b"iTXt") and re.match(rb"(prompt|workflow|parameters)\0", block[8:])
        for kind, block in blocks(data)
    )


def labelled(data: bytes, image: Image, source_type: SourceType) -> bytes:
    """The same pixels, with this label in place of all other metadata."""
    packet = xmp(source_type)
    if image.media_type == "image/png":
        head, *rest = [block for kind, block in blocks(data) if kind in PNG_KEPT]
        return b"".join([PNG_MARK, head, png_chunk(b"iTXt", PNG_XMP + bytes(4) + packet), *rest])
    if image.media_type == "image/jpeg":
        kept = [block for _, block in blocks(data) if JPEG_KEPT.match(block)]
        after = int(bytes(kept[0][:2]) == b"\xff\xe0")  # JFIF's header must come first.
        label = jpeg_metadata(b"http://ns.adobe.com/xap/1.0/\0" + packet)
        return b"".join([JPEG_MARK, *kept[:after], label, *kept[after:]])
    return _labelled_webp(data, image, packet)


def _labelled_webp(data: bytes, image: Image, packet: bytes) -> bytes:
    """Only the extended form holds metadata, and its header has a flag for each kind."""
    found = list(blocks(data))
    kind, first = found[0]
    has_exif, has_xmp, has_alpha = 0x08, 0x04, 0x10
    # A lossless picture's own header has the alpha flag at that bit too.
    flags = first[8] & ~has_exif if kind == b"VP8X" else first[12] & has_alpha if kind == b"VP8L" else 0
    sides = (image.width - 1).to_bytes(3, "little") + (image.height - 1).to_bytes(3, "little")
    head = _riff_chunk(b"VP8X", (flags | has_xmp).to_bytes(4, "little") + sides)
    kept = [block for kind, block in found if kind in WEBP_KEPT]
    return _riff_chunk(b"RIFF", b"".join([b"WEBP", head, *kept, _riff_chunk(b"XMP ", packet)]))


def png_chunk(kind: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def jpeg_metadata(body: bytes) -> bytes:
    return JPEG_METADATA + (len(body) + 2).to_bytes(2) + body


def _riff_chunk(kind: bytes, body: bytes) -> bytes:
    return kind + len(body).to_bytes(4, "little") + body + bytes(len(body) % 2)


def blocks(data: bytes) -> Iterator[Block]:
    """Those of a PNG, a WebP or a JPEG, up to the picture's end."""
    view = memoryview(data)
    if data.startswith(PNG_MARK):
        at, kind = len(PNG_MARK), b""
        while at < len(data) and kind != b"IEND":
            kind, end = data[at + 4 : at + 8], at + 12 + int.from_bytes(data[at : at + 4])
            yield kind, view[at:end]
            at = end
    elif data.startswith(b"RIFF"):
        at = 12
        while at < len(data):
            length = int.from_bytes(data[at + 4 : at + 8], "little")
            end = at + 8 + length + length % 2
            yield data[at : at + 4], view[at:end]
            at = end
    elif data.startswith(JPEG_MARK):
        at, kind = 2, b""
        while kind != b"\xff\xda" and (marker := JPEG_MARKER.search(data, at)):
            at, kind = marker.start(), marker[0]
            end = at + 2 + int.from_bytes(data[at + 2 : at + 4])
            if kind == b"\xff\xda":  # The scans state no length, and run to the end mark.
                mark = data.find(b"\xff\xd9", end)
                end = mark + 2 if mark > 0 else len(data)
            yield kind, view[at:end]
            at = end
