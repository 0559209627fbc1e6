import io
import json
import random
import re
from copy import deepcopy
from pathlib import Path

import pytest
from PIL import Image

from imageloop import pictures
from imageloop.config.roles import Role
from imageloop.domain.setup import Editing
from imageloop.providers.comfyui.generator import ComfyUI
from imageloop.providers.comfyui.graph import STANDARD
from imageloop.providers.errors import Rejected
from tests.support.fake_comfyui import FakeComfyUI
from tests.support.orders import order
from tests.support.wire import png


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
    with FakeComfyUI(["base.st", "other.st", "refiner.st", "base.safetensors"]) as server:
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


def exported(name):
    return json.loads((Path(__file__).parent / "graphs" / f"{name}.json").read_text())


def sizes(got, *names):
    return [(got[name]["width"], got[name]["height"]) for name in names]


async def test_with_no_size_asked_for_a_graph_keeps_its_own(using, comfy):
    await using(exported("two-pass-portrait")).draw(order(width=1024, height=1024, sized=False))
    assert sizes(sent(comfy), "canvas", "bigger") == [(832, 1216), (1248, 1824)]


async def test_a_size_keeps_the_passes_in_proportion_and_the_first_at_its_area(using, comfy):
    generator = using(exported("two-pass-portrait"))
    width, height = generator.sizes.nearest(1920, 1080)
    await generator.draw(order(width=width, height=height))
    assert sizes(sent(comfy), "canvas", "bigger") == [(1344, 768), (2016, 1152)]


def test_a_graph_of_any_size_has_a_size_for_any_shape(using):
    chance = random.Random(1)
    for _ in range(100):
        own = [8 * chance.randint(2, 256) for _ in range(2)]
        generator = using(standard(_4=node("EmptyLatentImage", width=own[0], height=own[1])))
        width, height = generator.sizes.nearest(chance.randint(16, 8000), chance.randint(16, 8000))
        assert width * height <= 1.05 * max(own[0] * own[1], 64 * 64)


async def test_a_size_that_other_nodes_depend_on_is_left_and_reported(using, comfy):
    area = node("ConditioningSetArea", conditioning=["8", 0], width=512, height=1024, x=512, y=0)
    generator = using(standard(_2=area, _8=node("CLIPTextEncode", text="")))
    await generator.draw(order())
    assert sizes(sent(comfy), "4", "2") == [(1024, 1024), (512, 1024)]
    assert "node 2 (ConditioningSetArea) fixes its size" in await generator.diagnose()


@pytest.mark.parametrize("fourth", ["llama", "some_new_encoder"])
async def test_no_old_prompt_survives(using, comfy, fourth):
    generator = using(json.dumps(exported("four-encoders")).replace("llama", fourth))
    await generator.draw(order())
    assert (sent(comfy)["p"][fourth], sent(comfy)["n"][fourth]) == ("a red cat", "blurry")
    assert "barn" not in str(sent(comfy)) and not generator.warnings


async def test_an_input_named_prompt_is_filled(using, comfy):
    await using(exported("input-named-prompt")).draw(order())
    assert [sent(comfy)[name]["prompt"] for name in "pn"] == ["a red cat", "blurry"]


async def test_size_and_guidance_reach_the_nodes_of_flux(using, comfy):
    await using(exported("sized-schedule"), guidance=2.5).draw(order())
    assert sizes(sent(comfy), "canvas", "sigmas") == [(1152, 896)] * 2
    assert sent(comfy)["strength"]["guidance"] == 2.5


async def test_a_models_own_guidance_leaves_cfg_alone(using, comfy):
    graph = standard(_2=node("FluxGuidance", conditioning=["8", 0], guidance=4), _8=node("Encode", text=""))
    await using(graph, guidance=2.5).draw(order())
    assert (sent(comfy)["2"]["guidance"], sent(comfy)["5"]["cfg"]) == (2.5, 7)


async def test_extra_sets_inputs_by_name(using, comfy):
    await using(exported("two-pass-portrait"), extra={"second.denoise": 0.3, "crop": "center"}).draw(order())
    got = sent(comfy)
    assert (got["first"]["denoise"], got["second"]["denoise"], got["bigger"]["crop"]) == (1, 0.3, "center")


TWO_TEXTS = {
    "_2": node("ConditioningCombine", conditioning_1=["8", 0], conditioning_2=["9", 0]),
    "_8": node("CLIPTextEncode", text="a barn"),
    "_9": node("CLIPTextEncode", text="oil painting"),
}


@pytest.mark.parametrize(
    ("graph", "settings", "words"),
    [
        (exported("sized-schedule"), {"sampler": "euler karras"}, "the schedule of .*SAMPLER has no place"),
        (standard(_5=node("Sampler", positive=["2", 0], seed=1)), {"guidance": 3}, "GUIDANCE has no place"),
        (standard(), {"extra": {"9.denoise": 1}}, "9.denoise of .*EXTRA has no place"),
        (standard(**TWO_TEXTS), {}, "different texts of 2 encoders"),
        (standard(_2=node("Encode", text="a barn", scene="a red barn")), {}, "keeps its own words in scene"),
        (
            standard(_2=node("Encode", text=["8", 0]), _8=node("Join", a="x", b="y")),
            {},
            "what other nodes give",
        ),
    ],
)
def test_what_cannot_be_placed_is_reported(using, graph, settings, words):
    generator = using(graph, **settings)
    [warning] = generator.warnings
    assert re.search(words, warning)


MASK = pictures.to_png(Image.linear_gradient("L").resize((64, 64)))


def edit(**fields):
    return order(**{"width": 64, "height": 64, "image": png(1), "instruction": "make it blue"} | fields)


def loaded(comfy, name):
    return Image.open(io.BytesIO(comfy.uploads[sent(comfy)[name]["image"]]))


def titled(title):
    return node("LoadImage", image="pose.png") | {"_meta": {"title": title}}


def repainting_graph(loader, **more):
    return standard(_4=node("VAEEncodeForInpaint", pixels=["8", 0], **more), _8=loader)


def instructed_graph():
    graph = exported("input-named-prompt") | {"a": titled("%image%"), "b": titled("%reference%")}
    graph["p"]["inputs"] |= {"image1": ["a", 0], "image2": ["b", 0]}
    return graph


@pytest.mark.parametrize("mask", [MASK, None], ids=["masked", "whole"])
async def test_the_standard_graph_repaints_a_picture(make, comfy, mask):
    await make("comfyui", comfy.url).draw(edit(mask=mask))
    assert loaded(comfy, "8").tobytes() == pictures.decode(png(1)).tobytes()
    white = pictures.decode(mask).tobytes() if mask else b"\xff" * 64 * 64
    assert loaded(comfy, "9").getchannel("R").tobytes() == white
    assert sent(comfy)["5"]["denoise"] == (0.9 if mask else 0.5) and sent(comfy)["2"]["text"] == "a red cat"


async def test_a_loaders_own_mask_output_gets_the_mask_as_transparency(using, comfy):
    generator = using(repainting_graph(titled("%image%"), mask=["8", 1]))
    await generator.draw(edit(mask=MASK))
    assert generator.editing == Editing(mask=True)
    assert [255 - each for each in loaded(comfy, "8").getchannel("A").tobytes()] == [
        *pictures.decode(MASK).tobytes()
    ]


async def test_an_editing_model_gets_the_instruction_and_no_old_reference(using, comfy):
    generator = using(instructed_graph())
    assert generator.editing == Editing(instruction=True, references=True)
    await generator.draw(edit(references=[png(2)]))
    assert [comfy.uploads[sent(comfy)[name]["image"]] for name in "ab"] == [png(1), png(2)]

    await generator.draw(edit())
    assert sent(comfy)["p"] == {"clip": ["m", 1], "prompt": "make it blue", "image1": ["a", 0]}
    with pytest.raises(Rejected, match="2 references need as many nodes"):
        await generator.draw(edit(references=[png(2), png(3)]))


async def test_a_loader_with_no_mark_keeps_its_file_unless_the_graph_is_the_editors(using, comfy):
    generator = using(repainting_graph(titled("Load Image")))
    await generator.draw(order())
    assert not generator.editing.possible and sent(comfy)["8"]["image"] == "pose.png"

    editor = ComfyUI(Role(name="editor", kind="comfyui", url=comfy.url, graph=generator.role.graph))
    await editor.draw(edit())
    await editor.close()
    assert comfy.uploads[sent(comfy)["8"]["image"]] == png(1)
