"""What a model is shown of a picture, and what the user gets back."""

import io
import subprocess
from types import SimpleNamespace

import pytest
from PIL import Image, ImageChops, ImageDraw, PngImagePlugin

from imageloop import BadInput, pictures
from imageloop.activities.canvas import Canvas
from imageloop.domain.messages import Draw, Edit
from imageloop.domain.request import Region
from imageloop.domain.setup import Editing
from imageloop.pictures import labels
from imageloop.pictures.uploads import prepared
from imageloop.providers.sizes import SDXL
from tests.support.orders import order
from tests.support.wire import png
from tests.test_masks import CLEAR, PART, PHOTO, cut_out, marked
from tests.test_uploads import saved

SECRET = "/models/secret.safetensors"


def through(model, *, source=None, regions=(), size=None, takes_alpha=False):
    """The order, the delivered file and the warnings. `model` turns the picture it is shown into its own."""
    generator = SimpleNamespace(sizes=SDXL, ignores=(), editing=Editing(mask=True), transparency=takes_alpha)
    edit = Edit(image="source", regions=list(regions)) if source else None
    step = Draw.model_construct(size=size, width=1024, height=1024, edit=edit)
    canvas = Canvas(step, generator, SimpleNamespace(picture=lambda _: source))
    asked = canvas.order(order())
    data = model if isinstance(model, bytes) else pictures.to_png(model(pictures.decode(asked.image)))
    data, image, warnings = canvas.finish(data, pictures.describe(data))
    assert image == pictures.describe(data)
    return asked, data, " ".join(warnings)


def sticker(colour="red"):
    picture = Image.new("RGBA", (1024, 1024))
    ImageDraw.Draw(picture).circle((512, 512), 200, colour)
    return picture


def painting(colour, box=(450, 450, 550, 550)):
    return lambda shown: shown.paste(colour, box) or shown


@pytest.fixture(scope="module")
def photo():
    return saved(pictures.decode(png(side=200)).resize((4032, 3024)), "JPEG")


def test_a_small_part_of_a_large_photo_is_edited_pixel_for_pixel_and_the_rest_is_as_a_viewer_shows_it(photo):
    box = Region(left=0.75, top=0.5, right=0.8125, bottom=0.625)
    asked, data, warnings = through(ImageChops.invert, source=prepared(photo)[0], regions=[box])

    left, top, right, bottom = pictures.decode(asked.mask).getbbox()
    assert (right - left, bottom - top) == (252, 378) and min(left, top) > 300 and not warnings
    expected, part = Image.open(io.BytesIO(photo)), (3024, 1512, 3276, 1890)
    expected.paste(ImageChops.invert(expected.crop(part)), part)
    assert not ImageChops.difference(expected, pictures.decode(data)).getbbox()


def test_a_result_that_is_smaller_than_the_photo_says_so(photo):
    _, data, warnings = through(ImageChops.invert, source=photo)
    assert f"{pictures.describe(data).width}x864, smaller than the 4032x3024" in warnings

    wide = prepared(saved(Image.new("L", (5000, 100)), "PNG"))[0]
    assert "shrunk from 5000 px" in through(ImageChops.invert, source=wide)[2]


def test_the_share_that_a_crop_cuts_is_reported():
    warnings = through(saved(Image.new("L", (1024, 1536)), "PNG"), size="1080x1920")[2]
    assert "16% of the picture was cut off, at the left and right" in warnings


@pytest.mark.parametrize("extension", [".png", ".webp", ".tiff"])
def test_transparency_outlasts_fitting_and_saving(extension):
    data = through(pictures.to_png(sticker()), size="300x200")[1]
    file = pictures.decode(pictures.converted(data, "image/png", extension))
    assert (file.getpixel((0, 0))[3], file.getpixel((150, 100))[3]) == (0, 255)


@pytest.mark.parametrize("takes_alpha", [True, False])
@pytest.mark.parametrize("regions", [[], [Region(left=0.1, top=0.1, right=0.6, bottom=0.6)]])
def test_an_edited_cut_out_is_still_a_cut_out(takes_alpha, regions):
    source = prepared(pictures.to_png(sticker()))[0]
    with_a_hat = painting("blue", (450, 250, 550, 550))
    asked, data, _ = through(with_a_hat, source=source, regions=regions, takes_alpha=takes_alpha)

    result = pictures.decode(data)
    assert pictures.decode(asked.image).mode == ("RGBA" if takes_alpha else "RGB")
    assert result.getpixel((200, 200))[3] == result.getpixel((900, 900))[3] == 0
    assert result.getpixel((500, 260)) == result.getpixel((500, 500)) == (0, 0, 255, 255)


def test_a_cut_out_that_the_model_put_on_white_is_not_cut_out_again():
    data = through(lambda _: pictures.flattened(sticker()), source=pictures.to_png(sticker()))[1]
    assert pictures.decode(data).getpixel((0, 0)) == (255, 255, 255)


def test_a_white_sticker_is_not_blank_and_its_thumbnail_shows_what_is_transparent():
    data = pictures.to_png(sticker("white"))
    assert not pictures.inspect(data)[1] and pictures.inspect(pictures.to_png(sticker((9, 9, 9, 0))))[1]
    darkest, lightest = (
        pictures.decode(pictures.thumbnail(data, 256)).convert("L").crop((0, 0, 32, 32)).getextrema()
    )
    assert lightest - darkest > 40


def from_a_back_end(kind, mode="RGB", orientation=1, **options):
    picture, texts, exif = pictures.decode(png()).convert(mode), PngImagePlugin.PngInfo(), Image.Exif()
    if mode == "RGBA":
        picture.putalpha(picture.getchannel("R"))
    texts.add_text("workflow", SECRET)
    exif.update({0x010E: SECRET, 0x0112: orientation})
    return saved(picture, kind, pnginfo=texts, exif=exif, xmp=SECRET.encode(), comment=SECRET, **options)


FILES = {
    "PNG": from_a_back_end("PNG", "P") + SECRET.encode(),
    "JPEG": from_a_back_end("JPEG") + SECRET.encode(),
    "progressive JPEG": from_a_back_end("JPEG", "CMYK", progressive=True),
    "WebP": from_a_back_end("WEBP", "RGBA"),
    "plain WebP": saved(pictures.decode(png()), "WEBP"),
    "plain lossless WebP": saved(sticker().resize((63, 65)), "WEBP", lossless=True),
}


@pytest.mark.parametrize("name", FILES)
def test_the_label_takes_the_place_of_a_back_ends_metadata_and_changes_no_pixel(name):
    _, data, warnings = through(FILES[name])
    before, after = (Image.open(io.BytesIO(each)) for each in (FILES[name], data))

    assert (after.format, after.mode, after.tobytes()) == (before.format, before.mode, before.tobytes())
    assert b'digitalsourcetype/trainedAlgorithmicMedia"' in after.info["xmp"]
    assert SECRET.encode() not in data and not warnings


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_exiftool_finds_nothing_wrong_with_a_labelled_file(name):
    said = subprocess.check_output(
        ["exiftool", "-s3", "-validate", "-XMP:all", "-"], input=through(FILES[name])[1]
    )
    assert said.split() == [b"OK", b"http://cv.iptc.org/newscodes/digitalsourcetype/trainedAlgorithmicMedia"]


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_a_picture_that_its_metadata_turns_is_delivered_upright(kind):
    drawn = from_a_back_end(kind, orientation=6)
    assert pictures.read(through(drawn)[1]).tobytes() == pictures.read(drawn).tobytes()


def test_a_photo_whose_resolution_is_damaged_is_still_turned_upright():
    exif = Image.Exif()
    exif.update({pictures.ORIENTATION: 6, 0x011A: 72.0, 0x0128: 2})
    whole = saved(Image.new("RGB", (20, 10)), "JPEG", exif=exif)
    at = whole.index(b"\x01\x1a\x00\x05") + 4  # How many values the resolution has

    assert pictures.read(whole[:at] + b"\xff" + whole[at + 1 :]).size == (10, 20)


def test_an_edit_is_a_composite_only_if_it_began_with_a_users_picture():
    for source, label in ((prepared(png())[0], labels.COMPOSITE), (through(png())[1], labels.DRAWN)):
        once = through(ImageChops.invert, source=source)[1]
        twice = through(ImageChops.invert, source=once)[1]
        others = [pictures.converted(twice, "image/png", each) for each in (".jpg", ".webp", ".avif", ".tif")]
        assert all(f'/{label}"'.encode() in each for each in (once, twice, *others))


def signed(kind, data=None):
    """With a stand-in for a C2PA manifest, where the standard puts one."""
    data, box = data or saved(pictures.decode(png()), kind), b"\0\0\0\x20jumb\0\0\0\x18jumdc2pa" + bytes(12)
    if kind == "PNG":
        return data[:33] + labels.png_chunk(b"caBX", box) + data[33:]
    if kind == "JPEG":
        return data[:20] + b"\xff\xeb\0\x2aJP\0\1\0\0\0\1" + box + data[20:]
    body = data[8:] + b"C2PA\x20\0\0\0" + box
    return b"RIFF" + len(body).to_bytes(4, "little") + body


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_credentials_stay_byte_for_byte_or_are_said_to_be_dropped(kind, caplog):
    for unchanged in ({}, {"size": "64x64"}, {"source": png(1)}):
        assert through(signed(kind), **unchanged)[1:] == (signed(kind), "")

    _, data, warnings = through(signed(kind), size="32x32")
    assert "C2PA credentials were dropped" in warnings and labels.DRAWN.encode() in data
    assert labels.DRAWN.encode() in pictures.converted(signed(kind), f"image/{kind.lower()}", ".tiff")
    assert "C2PA credentials were dropped" in caplog.text


def test_credentials_do_not_take_a_graph_out_with_them():
    _, data, warnings = through(signed("PNG", FILES["PNG"]))
    assert SECRET.encode() not in data and "C2PA" in warnings


def test_a_later_edit_of_a_cut_out_has_the_part_that_was_erased_from_the_first():
    first = cut_out(PHOTO, (10, 10, 150, 150))
    files = {"first": first, "mask": marked(first, CLEAR), "later": marked(first, CLEAR)}
    archive = SimpleNamespace(picture=lambda uri: pictures.to_png(files[uri]))
    generator = SimpleNamespace(sizes=SDXL, ignores=(), editing=Editing(mask=True), transparency=True)
    step = Draw.model_construct(
        width=1024, height=1024, edit=Edit(image="later", mask="mask"), mask_for="first"
    )
    data = pictures.to_png(Image.new("RGBA", (1024, 1024), (255, 0, 0, 200)))

    data, *_ = Canvas(step, generator, archive).finish(data, pictures.describe(data))
    assert ImageChops.difference(pictures.decode(data), files["later"]).getbbox(alpha_only=False) == PART
    files["mask"] = Image.new("L", first.size)
    files["mask"].paste(255, (0, 0, 20, 20))
    with pytest.raises(BadInput, match="cuts off all"):
        Canvas(step.model_copy(update={"size": "128x1024"}), generator, archive).order(order())
