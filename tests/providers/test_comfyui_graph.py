import json
from copy import deepcopy

import pytest

from imageloop.providers.comfyui.standard import STANDARD
from imageloop.providers.errors import Rejected
from tests.support.fake_comfyui import FakeComfyUI
from tests.support.orders import order


def node(class_type, **inputs):
    return {"class_type": class_type, "inputs": inputs}


def sampler(model, positive, negative, latent, start, end):
    links = {"model": [model, 0], "positive": positive, "negative": negative, "latent_image": [latent, 0]}
    return node(
        "KSamplerAdvanced", noise_seed=1, steps=25, cfg=8, start_at_step=start, end_at_step=end, **links
    )


SIZES = dict.fromkeys(["width", "height", "target_width", "target_height"], 512)
TWO_STAGES = {
    "base": node("CheckpointLoaderSimple", ckpt_name="base.st"),
    "refiner": node("CheckpointLoaderSimple", ckpt_name="refiner.st"),
    "lora": node("LoraLoader", lora_name="ink.safetensors", model=["base", 0], clip=["base", 1]),
    "bad": node("CLIPTextEncodeSDXL", text_g="old", text_l="old", clip=["lora", 1], **SIZES),
    "good": node("CLIPTextEncodeSDXL", text_g=["words", 0], text_l="old", clip=["lora", 1], **SIZES),
    "words": node("PrimitiveString", value="old"),
    "control": node("ControlNetApplyAdvanced", positive=["good", 0], negative=["bad", 0]),
    "good2": node("CLIPTextEncode", text="old", clip=["refiner", 1]),
    "bad2": node("CLIPTextEncode", text="old", clip=["refiner", 1]),
    "stray": node("CLIPTextEncode", text="old", clip=["refiner", 1]),
    "canvas": node("EmptyLatentImage", width=512, height=512, batch_size=4),
    "first": sampler("lora", ["control", 0], ["control", 1], "canvas", 0, 20),
    "second": sampler("refiner", ["good2", 0], ["bad2", 0], "first", 20, 10000),
    "decode": node("VAEDecode", samples=["second", 0]),
    "save": node("SaveImage", images=["decode", 0], filename_prefix="final"),
    "decode_draft": node("VAEDecode", samples=["first", 0]),
    "save_draft": node("SaveImage", images=["decode_draft", 0], filename_prefix="draft"),
}


def standard(**changes):
    graph = deepcopy(STANDARD) | {name.strip("_"): value for name, value in changes.items()}
    graph["1"]["inputs"]["ckpt_name"] = "base.st"
    return {name: value for name, value in graph.items() if value}


@pytest.fixture
def comfy():
    with FakeComfyUI(["base.st", "other.st", "refiner.st"]) as server:
        yield server


@pytest.fixture
def using(make, comfy, tmp_path):
    def generator(graph, **settings):
        (tmp_path / "graph.json").write_text(graph if isinstance(graph, str) else json.dumps(graph))
        return make("comfyui", comfy.url, graph=tmp_path / "graph.json", **settings)

    return generator


def sent(comfy):
    return {name: node["inputs"] for name, node in comfy.submissions[-1]["prompt"].items()}


async def test_the_order_reaches_both_stages_and_the_last_picture_is_delivered(using, comfy):
    wanted = order(prompt="a (red) cat")
    picture = await using(TWO_STAGES).draw(wanted)
    got = sent(comfy)
    assert {got["good"]["text_g"], got["good"]["text_l"], got["good2"]["text"]} == {r"a \(red\) cat"}
    assert {got["bad"]["text_g"], got["bad"]["text_l"], got["bad2"]["text"]} == {"blurry"}
    assert got["first"]["noise_seed"] == got["second"]["noise_seed"] == 7
    assert got["canvas"] == {"width": 1152, "height": 896, "batch_size": 1}
    assert (got["good"]["target_width"], got["bad"]["height"]) == (1152, 896)
    assert all(got[name] == TWO_STAGES[name]["inputs"] for name in ("base", "lora", "stray", "save_draft"))
    assert wanted.job_id in got["save"]["filename_prefix"]
    assert [picture] == [data for (folder, _), data in comfy.files.items() if folder == "imageloop"]


async def test_settings_override_the_graph_and_keep_the_refiners_share(using, comfy):
    await using(TWO_STAGES, steps=50, guidance=5, model="other").draw(order())
    got = sent(comfy)
    assert (got["base"]["ckpt_name"], got["refiner"]["ckpt_name"]) == ("other.st", "refiner.st")
    stages = [
        [got[s][name] for name in ("steps", "cfg", "start_at_step", "end_at_step")]
        for s in ("first", "second")
    ]
    assert stages == [[50, 5, 0, 40], [50, 5, 40, 10000]]


async def test_a_sampler_may_name_its_schedule(make, comfy):
    await make("comfyui", comfy.url, sampler="dpmpp_2m karras").draw(order())
    assert sent(comfy)["5"].items() >= {"sampler_name": "dpmpp_2m", "scheduler": "karras"}.items()


async def test_marks_keep_the_graphs_own_words(using, comfy):
    graph = standard(
        _2=node("CLIPTextEncode", text="(inkstyle:1.2), %prompt%"),
        _3=node("CLIPTextEncode", text="%negative_prompt%, text"),
    )
    await using(graph).draw(order())
    assert [sent(comfy)[name]["text"] for name in "23"] == ["(inkstyle:1.2), a red cat", "blurry, text"]


async def test_what_has_no_place_is_declared_ignored(using, comfy):
    generator = using(standard(_3=node("ConditioningZeroOut", conditioning=["2", 0]), _4=node("VAEEncode")))
    await generator.draw(order())
    assert generator.ignores == {"negative_prompt", "size"} and sent(comfy)["2"]["text"] == "a red cat"


async def test_a_preview_is_saved(using, comfy):
    assert (
        await using(standard(_7=node("PreviewImage", images=["6", 0]))).draw(order()) in comfy.files.values()
    )


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        ({"nodes": [], "links": []}, r"editor's format.*Export \(API\)"),
        ("{oops", "can't be read as JSON"),
        ([1], "not an API graph"),
        ({"1": {"inputs": 3}}, "not an API graph"),
        (standard(_7=None), "no SaveImage"),
        (standard(_2=node("LoadConditioning", conditioning=["2", 0])), "no text encoder.*%prompt%"),
        (standard(_5=node("Sampler", positive=["2", 0])), "seed"),
        (standard(_6=node("CustomDecode", samples=["5", 0])), "no node CustomDecode"),
        (standard(_8=node("LoraLoader", lora_name="gone")), "'gone'; on offer: ink.safetensors"),
    ],
)
async def test_a_graph_that_cannot_work_is_rejected_with_the_reason(using, comfy, graph, words):
    generator = using(graph)
    for call in (generator.diagnose, lambda: generator.draw(order())):
        with pytest.raises(Rejected, match=f"^IMAGELOOP_GENERATOR__GRAPH: .*{words}"):
            await call()
    assert not comfy.submissions
