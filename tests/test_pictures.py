import io
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from PIL import Image

from imageloop import BadInput, pictures
from imageloop.pictures import bound
from tests.support.wire import png


def saved(picture, kind):
    buffer = io.BytesIO()
    picture.save(buffer, kind)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP"])
def test_type_and_size_come_from_the_bytes_and_half_a_picture_is_none(kind):
    data = saved(Image.open(io.BytesIO(png(side=600))), kind)
    image, blank = pictures.inspect(data)

    assert (image.media_type, image.width, blank) == (f"image/{kind.lower()}", 600, False)
    with pytest.raises(BadInput, match="only part"):
        pictures.inspect(data[: len(data) // 2])


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_flat_in_every_channel_is_blank_but_one_small_star_is_not(kind):
    picture = Image.new("RGB", (1024, 1024), (10, 20, 90))
    assert pictures.inspect(saved(picture, kind))[1]

    picture.putpixel((3, 3), (255, 255, 255))
    assert not pictures.inspect(saved(picture, kind))[1]


def test_a_picture_with_too_many_pixels_is_refused_before_it_is_decoded():
    with pytest.raises(BadInput, match="64 megapixels"):
        pictures.inspect(saved(Image.new("1", (9000, 9000)), "PNG")[:100])


def test_work_past_the_bound_waits_and_small_work_goes_by():
    with ThreadPoolExecutor(2) as threads:
        with bound.room_for(bound.PIXELS_AT_ONCE - 100 * 100):
            large = threads.submit(pictures.thumbnail, png(side=101), 16)
            assert threads.submit(pictures.thumbnail, png(side=100), 16).result(10)
            assert pictures.decode(png(side=200))  # Work that holds room never waits for more.
            assert not wait([large], timeout=0.2).done
        assert large.result(10)
