import json

import pytest
from PIL import Image, ImageDraw

from imageloop.config.roles import Role
from imageloop.providers.errors import Rejected
from imageloop.providers.local.locator import Detector, boxes_of

DETR, OWL_VIT = "facebook/detr-resnet-50", "google/owlvit-base-patch32"
slow = pytest.mark.slow
pytestmark = pytest.mark.timeout(600)


def detector(model):
    return Detector(Role(name="locator", kind="transformers", model=str(model)))


def clocks(*lefts):
    """Clocks on a wall that is twice as wide as high."""
    picture = Image.new("RGB", (640, 320), "lightgrey")
    for left in lefts:
        face = Image.new("RGB", (160, 160), "lightgrey")
        for hour in range(12):
            ImageDraw.Draw(face).text((80, 24), str(hour + 1), "black", font_size=20, anchor="mm")
            face = face.rotate(30, Image.Resampling.BICUBIC, fillcolor="lightgrey")
        draw = ImageDraw.Draw(face)
        draw.ellipse((2, 2, 158, 158), outline="black", width=7)
        draw.line([(55, 62), (80, 80), (118, 52)], "black", 5)
        picture.paste(face, (left, 140))
    return picture


def centres(boxes):
    return sorted(
        ((it.region.left + it.region.right) / 2, (it.region.top + it.region.bottom) / 2) for it in boxes
    )


def test_each_sure_thing_gets_one_box_within_the_picture():
    found = [
        (0.9, (-5, 0, 50, 50)),
        (0.85, (0, 0, 45, 50)),
        (0.95, (100, 0, 150, 50)),
        (0.3, (160, 0, 200, 50)),
    ]
    boxes = boxes_of("cat", [*found, (0.99, (300, 0, 400, 50))], (200, 100), sure=0.8)
    assert [(box.score, box.region.left, box.region.bottom) for box in boxes] == [
        (0.95, 0.5, 0.5),
        (0.9, 0, 0.5),
    ]


def test_several_unsure_guesses_do_not_count_as_several_things():
    found = [(0.2, (0, 0, 10, 10)), (0.3, (50, 50, 60, 60))]
    assert [box.score for box in boxes_of("cat", found, (100, 100), sure=0.8)] == [0.3]


@slow
@pytest.mark.parametrize(
    ("model", "unknown"), [(DETR, ["quince", "hat", "red clock"]), (OWL_VIT, ["very " * 20 + "old clock"])]
)
async def test_a_real_detector_counts_and_places_what_it_has_a_word_for(model, unknown):
    found = await detector(model).locate(clocks(40, 400), ["Clock", "zebra", *unknown])
    assert (list(found), found["zebra"]) == (["Clock", "zebra"], [])
    assert centres(found["Clock"]) == [
        pytest.approx((x, 220 / 320), abs=0.04) for x in (120 / 640, 480 / 640)
    ]


@slow
async def test_owlv2s_boxes_are_measured_on_the_picture_and_not_its_padded_square(tmp_path):
    import torch
    import transformers

    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    vision = small | {"image_size": 64, "patch_size": 16}
    model = transformers.Owlv2ForObjectDetection(
        transformers.Owlv2Config(text_config=small, vision_config=vision, projection_dim=16)
    )
    with torch.no_grad():  # Now each of the 4 by 4 patches finds itself, with even odds.
        for weights in (*model.box_head.parameters(), *model.class_head.parameters()):
            weights.zero_()
    model.save_pretrained(tmp_path)
    pictures = transformers.Owlv2ImageProcessorPil(size={"height": 64, "width": 64})
    transformers.Owlv2Processor(
        pictures, transformers.AutoTokenizer.from_pretrained(OWL_VIT)
    ).save_pretrained(tmp_path)

    found = await detector(tmp_path).locate(clocks(), ["clock"])
    region = min((box.region for box in found["clock"]), key=lambda it: (it.top, it.left))
    assert (region.right - region.left, region.bottom - region.top) == pytest.approx((0.25, 0.5), abs=0.01)
    assert "whatever is named" in await detector(tmp_path).diagnose()


@slow
async def test_a_model_that_is_no_detector_is_refused_by_its_setting(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    for attempt in (detector(tmp_path).load, detector(tmp_path).diagnose):
        with pytest.raises(Rejected, match=r"neither OWLv2.*IMAGELOOP_LOCATOR__MODEL"):
            await attempt()
