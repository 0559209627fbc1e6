import pytest

from imageloop.pictures import data_url
from imageloop.providers.errors import Refused, Rejected
from imageloop.providers.families import COMPARES
from tests.support.fake_queues import FakeFal
from tests.support.orders import order
from tests.support.wire import Answer, png

IMAGE, MASK, REFERENCE = png(1), png(2), png(3)
EDIT = {"image": IMAGE, "instruction": "make it blue"}


@pytest.fixture
def fal():
    with FakeFal() as server:
        yield server


async def test_sdxl_gets_the_order_the_settings_and_the_extra_fields(make, fal):
    await make("fal", fal.url, model="fal-ai/fast-sdxl", steps=9, guidance=4, extra={"format": "png"}).draw(
        order()
    )
    assert fal.submissions == [
        {"prompt": "a red cat", "negative_prompt": "blurry", "seed": 7, "format": "png"}
        | {"image_size": {"width": 1152, "height": 896}, "num_inference_steps": 9, "guidance_scale": 4}
    ]


@pytest.mark.parametrize(
    ("model", "fields", "path", "sent"),
    [
        (
            "fast-sdxl",
            EDIT | {"mask": MASK},
            "fast-sdxl/inpainting",
            {"prompt": "a red cat", "mask_url": data_url(MASK)},
        ),
        ("fast-sdxl", EDIT, "fast-sdxl/image-to-image", {"image_url": data_url(IMAGE), "strength": 0.5}),
        ("flux/dev", {}, "flux/dev", {"seed": 7}),
        ("flux-2/edit", {}, "flux-2", {"prompt": "a red cat"}),
        ("flux-2", EDIT, "flux-2/edit", {"prompt": "make it blue"}),
        (
            "flux-2",
            EDIT | {"references": [REFERENCE]},
            "flux-2/edit",
            {"image_urls": [data_url(IMAGE), data_url(REFERENCE)]},
        ),
        ("flux-2", {"references": [REFERENCE]}, "flux-2/edit", {"image_urls": [data_url(REFERENCE)]}),
        ("flux-2/klein/9b/edit", EDIT, "flux-2/klein/9b/edit", {"image_urls": [data_url(IMAGE)]}),
        ("flux-pro/kontext", {}, "flux-pro/kontext/text-to-image", {"aspect_ratio": "4:3"}),
        (
            "flux-pro/kontext",
            EDIT,
            "flux-pro/kontext",
            {"prompt": "make it blue", "image_url": data_url(IMAGE)},
        ),
    ],
)
@pytest.mark.parametrize("has_schemas", [True, False])
async def test_an_order_goes_to_the_path_that_takes_its_pictures(
    make, fal, model, fields, path, sent, has_schemas
):
    generator, fal.has_schemas = make("fal", fal.url, model=f"fal-ai/{model}"), has_schemas
    await generator.learn()
    await generator.draw(order(**fields))
    assert fal.paths == [f"/fal-ai/{path}"] and fal.submissions[0].items() >= sent.items()


async def test_an_unknown_model_is_not_said_to_edit_or_to_take_a_negative_prompt(make, fal):
    generator = make("fal", fal.url, model="someone/new")
    assert not generator.editing.possible and generator.ignores == {"negative_prompt"}
    with pytest.raises(Rejected, match="GENERATOR__MODEL"):
        await generator.draw(order())
    assert fal.calls[0].path == "/someone/new"


async def test_a_model_that_is_newer_than_the_table_does_what_its_schema_says(make, fal):
    generator = make("fal", fal.url, model="fal-ai/unheard-of")
    await generator.learn()
    assert generator.editing == COMPARES and generator.transparency and "seed" in generator.ignores

    await generator.draw(order(transparent=True))
    await generator.draw(order(**EDIT))
    assert fal.paths == ["/fal-ai/unheard-of", "/fal-ai/unheard-of/edit"]
    assert fal.submissions[0] == {"prompt": "a red cat", "aspect_ratio": "4:3", "background": "transparent"}


async def test_settings_override_the_schema_and_the_table(make, fal):
    silenced = make("fal", fal.url, model="fal-ai/unheard-of", edits="none", transparency=False)
    await silenced.learn()
    assert not silenced.editing.possible and not silenced.transparency

    fal.respond = lambda call: Answer({"detail": "only the path matters"}, 400)
    with pytest.raises(Rejected):
        await make("fal", fal.url, model="someone/private", edits="instruction,references").draw(
            order(**EDIT)
        )
    assert fal.calls[-1].path == "/someone/private/edit" and fal.calls[-1].json["image_urls"]


@pytest.mark.parametrize("model", ["google/nano-banana-2.1/edit", "fal-ai/imagen4/preview"])
async def test_with_no_schema_a_model_that_takes_a_shape_gets_one(make, fal, model):
    fal.respond = lambda call: Answer("", 404)
    generator = make("fal", fal.url, model=model)
    with pytest.raises(Rejected):
        await generator.draw(order())
    assert fal.calls[-1].json["aspect_ratio"] == "4:3" and generator.editing.possible == ("edit" in model)


@pytest.mark.parametrize(
    ("kind", "error"), [("content_policy_violation", Refused), ("less_than_equal", Rejected)]
)
async def test_a_422_is_a_refusal_by_its_type_and_not_by_the_prompt_that_it_echoes(make, fal, kind, error):
    problem = Answer(
        {"detail": [{"loc": ["body", "prompt"], "msg": "No.", "type": kind, "input": "not nsfw"}]}, 422
    )
    fal.ending, fal.respond = (
        "failed",
        lambda call: problem if call.path.endswith("job-1") else fal.route(call),
    )
    with pytest.raises(error, match="prompt: No"):
        await make("fal", fal.url, model="fal-ai/fast-sdxl").draw(order())
