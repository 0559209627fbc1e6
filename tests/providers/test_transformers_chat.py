import asyncio
import json
import math
import os
import subprocess
import sys
from threading import Event

import pytest
from PIL import Image, ImageDraw

from imageloop.config.roles import Role
from imageloop.domain.request import Brief
from imageloop.prompting.checklist import write_checks
from imageloop.providers.base import Ask, progress
from imageloop.providers.errors import Rejected
from imageloop.providers.local.transformers_chat import TransformersChat
from imageloop.providers.service import Service
from tests.support.tiny_qwen import save_tiny_qwen

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
TEXT_ONLY = "HuggingFaceTB/SmolLM2-135M-Instruct"
slow = pytest.mark.slow
pytestmark = pytest.mark.timeout(600)


def chat(model, name="critic", **settings):
    return TransformersChat(Role(name=name, kind="transformers", model=str(model), **settings))


def disc(colour):
    picture = Image.new("RGB", (160, 128), "white")
    ImageDraw.Draw(picture).ellipse((40, 24, 120, 104), colour)
    return picture


@pytest.fixture
def qwen(tmp_path):
    save_tiny_qwen(tmp_path)
    return tmp_path


def test_a_fitted_threshold_is_used_for_no_other_model():
    assert chat(SMOLVLM).threshold < 0.5
    assert chat("Qwen/Qwen3-VL-4B-Instruct").threshold == 0.5


async def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "imageloop.providers.local.chat_model", raising=False)
    with pytest.raises(Rejected, match="needs torch: install imageloop with its extra `local`"):
        await chat("any").load()


@slow
@pytest.mark.parametrize("family", ["SmolVLM", "Qwen3-VL"])
def test_one_pass_over_the_picture_gives_what_a_pass_for_each_question_does(family, qwen):
    import torch

    from imageloop.providers.local.chat_model import LocalModel

    local = LocalModel(SMOLVLM if family == "SmolVLM" else str(qwen), "cpu")
    local.model.float()
    passes = []
    local.model.get_encoder("image").register_forward_hook(lambda *_: passes.append(1))
    questions = [f"Is it {'very ' * (number % 4)}red, {number}?" for number in range(11)]
    together, _ = local.log_odds(disc("red"), questions, Event())
    assert len(passes) == 1
    for index in (3, 8):
        with torch.inference_mode():
            logits = local.model(**local._inputs(questions[index], disc("red"))).logits[0, -1]
        alone = logits[local.yes].logsumexp(0) - logits[local.no].logsumexp(0)
        assert together[index] == pytest.approx(alone.item(), abs=1e-3)


@slow
async def test_special_tokens_in_a_users_words_stay_text(qwen):
    for model in (SMOLVLM, qwen):
        odds = await chat(model).odds(
            disc("red"), ["Is <image> <<image>image> <|image_pad|> <|im_end|> here?"]
        )
        assert math.isfinite(odds.yes[0])


@slow
async def test_roles_share_one_load_that_a_cancelled_caller_does_not_spoil(qwen, monkeypatch):
    from imageloop.providers.local import chat_model as local_model

    loads, go, real = [], Event(), local_model.LocalModel
    monkeypatch.setattr(local_model, "LocalModel", lambda *key: loads.append(go.wait()) or real(*key))
    status = progress()
    first, second = (asyncio.create_task(chat(qwen, name).load()) for name in ("critic", "refiner"))
    await asyncio.sleep(0)
    assert status.note.startswith("loading")
    first.cancel()
    await asyncio.wait([first])
    go.set()
    await second
    await chat(qwen).load()
    assert len(loads) == 1


@slow
async def test_a_cancelled_call_stops_writing_and_frees_the_model(qwen, monkeypatch):
    from imageloop.providers.local import chat_model as local_model

    began = Event()
    monkeypatch.setattr(local_model, "fill", lambda _, carry_on: carry_on("{", lambda _: bool(began.set())))
    endless = asyncio.create_task(chat(qwen).complete(Ask("prompt", "Go on.", {}, max_tokens=10**6)))
    assert await asyncio.to_thread(began.wait, 120)
    endless.cancel()
    async with asyncio.timeout(60):
        assert len((await chat(qwen).odds(disc("red"), ["Is it red?"])).yes) == 1


@slow
async def test_a_text_model_can_refine_but_not_judge():
    schema = {"properties": {"prompt": {"type": "string", "maxLength": 30}}}
    reply = await chat(TEXT_ONLY, "refiner").complete(Ask("prompt", "Describe a fox in JSON.", schema, 40))
    assert 0 < len(json.loads(reply.text)["prompt"]) <= 30
    with pytest.raises(Rejected, match=r"must see pictures.*IMAGELOOP_CRITIC__MODEL"):
        await chat(TEXT_ONLY).load()


@slow
async def test_a_failed_load_names_the_settings_and_can_be_tried_again(tmp_path):
    for attempt in (chat(tmp_path).load, chat(tmp_path).diagnose, chat(SMOLVLM, device="abacus").load):
        with pytest.raises(Rejected, match="IMAGELOOP_CRITIC__MODEL and IMAGELOOP_CRITIC__DEVICE"):
            await attempt()
    save_tiny_qwen(tmp_path)
    await chat(tmp_path).load()
    assert " on cpu" in await chat(tmp_path, device="cpu").diagnose()


@slow
async def test_a_weak_refiner_adds_no_junk():
    brief = Brief(prompt="a bowl and a snowboard")
    for model in (SMOLVLM, TEXT_ONLY):
        listed = await write_checks(Service(chat(model, "refiner", timeout=600)), brief)
        assert listed.questions == (await write_checks(None, brief)).questions


@slow
def test_judge_tells_right_from_wrong_with_a_real_model_and_prints_nothing_else(tmp_path):
    files = [str(tmp_path / name) for name in ("red.png", "blue.png")]
    disc("red").save(files[0])
    disc("blue").save(files[1])
    settings = {"CRITIC__KIND": "transformers", "CRITIC__MODEL": SMOLVLM, "HOME": str(tmp_path)}
    command = [sys.executable, "-c", "from imageloop.cli.judge import judge; judge()", *files, "--json"]
    done = subprocess.run(
        [*command, "--prompt", "a red circle", "--avoid", "a blue circle"],
        env=os.environ | {f"IMAGELOOP_{name}": value for name, value in settings.items()},
        capture_output=True,
        text=True,
    )
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [[check["passed"] for check in row["checks"]] for row in rows] == [[True, True], [False, False]]
    assert (done.returncode, done.stderr) == (3, "2/2 done: 1 accepted, 1 not accepted\n")
