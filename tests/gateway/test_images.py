"""The images API as other programs call it, against `imageloop serve` on the sandbox."""

import base64
import io
import json
import os
import subprocess
import sys

import httpx
import openai
import pytest
from PIL import Image, ImageChops

from imageloop.pictures import data_url, to_png
from tests.support.machine import TOKEN
from tests.support.wire import png

ONCE = {"max_rounds": 1, "candidates": 1}
LEFT, RIGHT = (0, 0, 64, 128), (64, 0, 128, 128)
PHOTO = png(side=128)


def mask(side=128):
    picture = Image.new("RGBA", (side, side), "white")  # White, which our own masks repaint
    picture.paste((0, 0, 0, 0), LEFT)
    return to_png(picture)


@pytest.fixture
def sdk(service):
    with openai.OpenAI(base_url=f"{service.url}/v1", api_key=TOKEN) as client:
        yield client


def changed(picture, box):
    before, after = (
        Image.open(io.BytesIO(data)).convert("RGB") for data in (PHOTO, base64.b64decode(picture))
    )
    return bool(ImageChops.difference(before, after).crop(box).getbbox())


def test_models_are_listed_for_the_right_key(sdk):
    assert [model.id for model in sdk.models.list()] == ["imageloop"]
    with pytest.raises(openai.AuthenticationError):
        sdk.with_options(api_key="wrong").models.list()


def test_a_dall_e_client_gets_a_link_and_its_switches_are_not_our_style(sdk, web):
    [picture] = sdk.images.generate(
        prompt="a red circle",
        model="dall-e-3",
        size="256x256",
        style="vivid",
        safety_identifier="u1",
        complexity="low",
        background="opaque",
        extra_body=ONCE,
    ).data
    assert httpx.get(picture.url).content.startswith(b"\x89PNG") and not picture.b64_json
    assert "vivid" not in web.get(f"/v1/runs/{picture.run_id}").text
    assert [run["id"] for run in web.get("/v1/runs?user=u1").json()["runs"]] == [picture.run_id]


def test_each_field_is_honoured_or_named(sdk, web):
    [picture] = sdk.images.generate(
        prompt="a red circle", user="acme", quality="high", moderation="auto", extra_body=ONCE
    ).data
    assert [each.split()[0] for each in picture.warnings if "no effect" in each] == ["quality"]
    assert [run["id"] for run in web.get("/v1/runs?user=acme").json()["runs"]] == [picture.run_id]


@pytest.mark.parametrize("kind", ["png", "webp"])
def test_a_transparent_background_is_in_the_file(sdk, kind):
    [picture] = sdk.images.generate(
        prompt="a red circle", size="300x200", background="transparent", output_format=kind, extra_body=ONCE
    ).data
    file = Image.open(io.BytesIO(base64.b64decode(picture.b64_json)))
    assert (file.format, file.getchannel("A").getextrema()) == (kind.upper(), (0, 255))


def test_a_transparent_jpeg_is_refused(sdk):
    with pytest.raises(openai.UnprocessableEntityError, match="output_format"):
        sdk.images.generate(prompt="a red circle", background="transparent", output_format="jpeg")


def test_an_edit_changes_only_where_the_mask_is_transparent(sdk, web, service):
    extra = ONCE | {"must": ["a circle"], "metadata": {"7": "mug"}, "seed": 3}
    [picture] = sdk.images.edit(
        image=[PHOTO, png(2)], mask=mask(), prompt="a red circle", n=1, extra_body=extra
    ).data

    assert changed(picture.b64_json, LEFT) and not changed(picture.b64_json, RIGHT)
    run = web.get(f"/v1/runs/{picture.run_id}").json()
    assert (run["metadata"], run["best"]["seed"], run["best"]["parent"]["width"]) == ({"7": "mug"}, 3, 128)
    assert 'class="tinted" src="/v1/' in web.get(f"/runs/{picture.run_id}").text
    service.machine.run("report", picture.run_id, "--out", "edit.html")
    assert 'class="tinted" src="data:' in (service.machine.folder / "edit.html").read_text()


def test_an_edit_may_be_json_with_data_urls(web):
    pictures = {"images": [{"image_url": data_url(PHOTO)}], "mask": {"image_url": data_url(mask())}}
    [picture] = web.post("/v1/images/edits", json={"prompt": "a red circle"} | ONCE | pictures).json()["data"]
    assert changed(picture["b64_json"], LEFT) and not changed(picture["b64_json"], RIGHT)


def test_a_wrong_edit_names_its_field_and_starts_no_run(web):
    before, prompt = web.get("/v1/runs").json(), {"prompt": "a red circle"}
    for field, request in [
        ("prompt", {"files": {"image": PHOTO}}),
        ("image", {"data": prompt}),
        ("image", {"data": prompt, "files": {"image": b"no picture"}}),
        ("image", {"data": prompt, "files": [("image[]", PHOTO)] * 6}),
        ("image", {"data": prompt | {"image": "photo.png"}, "files": {"mask": mask()}}),
        ("mask", {"data": prompt, "files": {"image": PHOTO, "mask": png(side=128)}}),
        ("mask", {"data": prompt, "files": {"image": PHOTO, "mask": b"no picture"}}),
        (
            "mask",
            {
                "json": prompt
                | {"images": [{"image_url": data_url(PHOTO)}], "mask": {"image_url": data_url(b"")}}
            },
        ),
        ("n", {"data": prompt | {"n": "many"}, "files": {"image": PHOTO}}),
        ("stream", {"data": prompt | {"stream": "true"}, "files": {"image": PHOTO}}),
        ("images", {"json": prompt | {"images": [{"image_url": str(web.base_url)}]}}),
    ]:
        reply = web.post("/v1/images/edits", **request)
        assert (reply.status_code, reply.json()["error"]["message"].partition(":")[0]) == (422, field)
    assert {run["id"] for run in web.get("/v1/runs").json()["runs"]} == {run["id"] for run in before["runs"]}


LITELLM_USER = """
import json, sys, litellm

to = {"api_base": sys.argv[1], "api_key": sys.argv[2]}
models = litellm.OpenAIGPTConfig().get_models(**to)
drawn = litellm.image_generation("a red circle", model="openai/imageloop", size="256x256", **to)
with open("photo.png", "rb") as image, open("mask.png", "rb") as mask:
    edited = litellm.image_edit(image, "a red circle", mask=mask, model="openai/imageloop", **to)
print(json.dumps([models, drawn.data[0].b64_json, edited.data[0].b64_json]))
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_litellm_lists_our_models_and_gets_pictures(service, tmp_path):
    """It pins many packages, so it gets an environment of its own."""
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    python = tmp_path / "venv" / "bin" / "python"
    subprocess.run(
        [python, "-m", "pip", "install", "--quiet", "--no-compile", "litellm==1.115.1"], check=True
    )
    (tmp_path / "photo.png").write_bytes(PHOTO)
    (tmp_path / "mask.png").write_bytes(mask())

    offline = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}  # Or it fetches its price list.
    printed = subprocess.check_output([python, "-c", LITELLM_USER, f"{service.url}/v1", TOKEN], env=offline)

    models, drawn, edited = json.loads(printed.splitlines()[-1])
    assert models == ["imageloop"] and Image.open(io.BytesIO(base64.b64decode(drawn))).size == (256, 256)
    assert changed(edited, LEFT) and not changed(edited, RIGHT)
