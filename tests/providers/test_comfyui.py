import asyncio
import io
import json
import threading

import pytest
from PIL import Image

from imageloop.providers.base import progress
from imageloop.providers.errors import Flaky, ProviderError, Rejected
from tests.support.fake_comfyui import FakeComfyUI
from tests.support.orders import DownNotes, MemoryNotes, order, start_and_drop, until
from tests.support.wire import Answer, png


@pytest.fixture(params=["new", "old"])
def comfy(request):
    with FakeComfyUI(old=request.param == "old") as server:
        yield server


async def leave_job(generator, comfy, wanted):
    comfy.hold()
    await start_and_drop(generator, wanted, lambda: comfy.submissions)


async def draw_while_held(generator, comfy, wanted):
    comfy.sockets.clear()
    drawing = asyncio.create_task(generator.draw(wanted))
    await until(lambda: comfy.sockets)
    comfy.release()
    return await drawing


async def fail_to_join(generator, comfy, wanted):
    submitted = len(comfy.submissions)
    assert await generator.has_job(wanted)
    with pytest.raises(Flaky, match="forgot"):
        await generator.draw(wanted)
    assert len(comfy.submissions) == submitted and not await generator.has_job(wanted)


def black():
    Image.new("RGB", (64, 64)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


@pytest.mark.parametrize("notes", [MemoryNotes, DownNotes])
async def test_a_retry_joins_the_running_job(make, comfy, notes):
    wanted, comfy.results = order(notes=notes()), [png(1)]
    await leave_job(make("comfyui", comfy.url), comfy, wanted)
    assert await draw_while_held(make("comfyui", comfy.url), comfy, wanted) == png(1)
    assert [body["prompt_id"] for body in comfy.submissions] == [wanted.job_id]


async def test_a_retry_collects_a_job_that_ended_meanwhile_though_its_id_was_never_heard(make, comfy):
    wanted, comfy.results, respond = order(), [png(1)], comfy.respond
    comfy.respond = lambda call: respond(call) if call.path != "/prompt" else respond(call) and None
    with pytest.raises(Flaky, match="dropped"):
        await make("comfyui", comfy.url).draw(wanted)
    assert await make("comfyui", comfy.url).draw(wanted) == png(1)
    assert len(comfy.submissions) == 1


async def test_a_job_that_the_first_release_noted_is_joined(make, comfy):
    wanted, comfy.results = order(), [png(1)]
    await leave_job(make("comfyui", comfy.url), comfy, wanted)
    wanted.notes["comfyui.json"] = json.dumps({"url": comfy.url, "prompt_id": comfy.queue[0][1]}).encode()
    assert await make("comfyui", comfy.url).has_job(wanted)
    assert await draw_while_held(make("comfyui", comfy.url), comfy, wanted) == png(1)
    assert len(comfy.submissions) == 1


async def test_a_job_lost_in_a_restart_is_submitted_again(make, comfy):
    generator, wanted, status = make("comfyui", comfy.url), order(), progress()
    comfy.hold()
    comfy.add_strangers_job()
    drawing = asyncio.create_task(generator.draw(wanted))
    await until(lambda: "queue, place 1" in status.note)
    comfy.restart()
    with pytest.raises(Flaky, match="forgot"):
        await drawing
    assert not await generator.has_job(wanted)
    comfy.release()
    assert await generator.draw(wanted)
    assert len(comfy.submissions) == 2


async def test_a_try_that_expects_a_job_submits_none_when_it_is_lost(make, comfy):
    generator, wanted = make("comfyui", comfy.url), order()
    assert not await generator.has_job(wanted)
    await leave_job(generator, comfy, wanted)
    comfy.restart()
    await fail_to_join(generator, comfy, wanted)


@pytest.mark.parametrize(("status", "may_exist"), [(401, False), (429, False), (503, False), (504, True)])
async def test_a_submission_that_was_turned_away_leaves_no_job(make, comfy, status, may_exist):
    generator, wanted, respond = make("comfyui", comfy.url), order(), comfy.respond
    comfy.respond = lambda call: Answer("", status) if call.path == "/prompt" else respond(call)
    with pytest.raises(ProviderError):
        await generator.draw(wanted)
    assert await generator.has_job(wanted) == may_exist


async def test_a_failed_job_says_why_and_is_not_handed_back(make, comfy):
    generator, wanted, comfy.results = make("comfyui", comfy.url), order(), ["out of memory", png(1)]
    with pytest.raises(Flaky, match="KSampler: out of memory"):
        await generator.draw(wanted)
    assert await generator.draw(wanted) == png(1)


@pytest.mark.parametrize("bad", [png()[:200], black()], ids=["broken", "black"])
async def test_a_bad_picture_is_not_handed_back_twice(make, comfy, bad):
    generator, wanted, comfy.results = make("comfyui", comfy.url), order(), [bad, png(1)]
    assert [await generator.draw(wanted) for _ in range(3)] == [bad, png(1), png(1)]
    assert len(comfy.submissions) == 2


async def test_a_deleted_file_is_drawn_again(make, comfy):
    generator, wanted = make("comfyui", comfy.url), order()
    await generator.draw(wanted)
    comfy.files.clear()
    with pytest.raises(Flaky, match="no longer has"):
        await generator.draw(wanted)
    assert await generator.draw(wanted) in comfy.files.values()


async def test_another_machine_joins_the_first_server_and_keeps_its_key(make, comfy):
    wanted, comfy.results = order(), [png(1)]
    await leave_job(make("comfyui", comfy.url), comfy, wanted)
    with FakeComfyUI() as second:
        generator = make("comfyui", second.url, api_key="second-key")
        assert await draw_while_held(generator, comfy, wanted) == png(1)
    assert not second.submissions
    assert not any("authorization" in call.headers for call in comfy.calls)


@pytest.mark.parametrize("fate", ["gone", "restarted", "locked"])
async def test_another_machine_uses_its_own_server_when_the_first_is_no_help(make, comfy, fate):
    wanted = order()
    with FakeComfyUI() as first:
        await leave_job(make("comfyui", first.url), first, wanted)
        if fate != "gone":
            first.restart()
            first.respond = (lambda _: Answer("", 401)) if fate == "locked" else first.respond
            await fail_to_join(make("comfyui", comfy.url), comfy, wanted)
    if fate == "gone":
        await fail_to_join(make("comfyui", comfy.url), comfy, wanted)
    assert await make("comfyui", comfy.url).draw(wanted) in comfy.files.values()
    assert (len(first.submissions), len(comfy.submissions)) == (1, 1)


async def test_abandon_interrupts_our_running_job_from_any_machine(make, comfy):
    wanted = order()
    await leave_job(make("comfyui", comfy.url), comfy, wanted)
    ours, strangers = comfy.queue[0][1], comfy.add_strangers_job()
    with FakeComfyUI() as second:
        for _ in range(2):
            await make("comfyui", second.url).abandon(wanted)
    assert comfy.interrupted == [ours] and [job[1] for job in comfy.queue] == [strangers]


async def test_abandon_unqueues_our_waiting_job_and_leaves_the_running_one(make, comfy):
    generator, wanted, strangers = make("comfyui", comfy.url), order(), comfy.add_strangers_job()
    await leave_job(generator, comfy, wanted)
    await generator.abandon(wanted)
    assert not comfy.interrupted and [job[1] for job in comfy.queue] == [strangers]


async def test_a_job_cancelled_on_its_way_to_the_server_is_stopped_too(make, comfy):
    generator, wanted, respond, sent = make("comfyui", comfy.url), order(), comfy.respond, threading.Event()

    def slow_to_validate(call):
        if call.path == "/prompt":
            sent.set()
            threading.Event().wait(0.2)
        return respond(call)

    comfy.hold()
    comfy.respond = slow_to_validate
    await start_and_drop(generator, wanted, sent.is_set)
    await generator.abandon(wanted)
    assert len(comfy.interrupted) == 1


async def test_steps_come_from_the_websocket(make, comfy):
    comfy.hold()
    status, drawing = progress(), asyncio.create_task(make("comfyui", comfy.url).draw(order()))
    await until(lambda: comfy.sockets and comfy.queue)
    comfy.report_step(12, 30)
    await until(lambda: (status.note, status.fraction) == ("step 12 of 30", 0.4))
    comfy.release()
    await drawing


async def test_waiting_in_the_queue_uses_no_timeout_and_needs_no_websocket(make, comfy):
    respond = comfy.respond
    comfy.respond = lambda call: Answer("", 404) if call.path.startswith("/ws") else respond(call)
    comfy.hold()
    comfy.add_strangers_job()
    asyncio.get_running_loop().call_later(1.3, comfy.release)
    async with progress().timeout(1):
        assert await make("comfyui", comfy.url).draw(order()) in comfy.files.values()


@pytest.mark.parametrize(
    ("model", "offers", "chosen"),
    [
        ("", ["a_v1-5.ckpt", "sd_xl_refiner.st", "juggernautXL.st", "sd_xl_base.st"], "sd_xl_base.st"),
        ("", ["a_v1-5.ckpt", "a_xl_turbo.st", "sd_xl_refiner.st", "juggernautXL.st"], "juggernautXL.st"),
        ("", ["sd_xl_refiner.st", "v1-5.ckpt"], "v1-5.ckpt"),
        ("pony", ["sd_xl_base.st", "SDXL\\pony.st"], "SDXL\\pony.st"),
    ],
)
async def test_chooses_a_checkpoint(make, model, offers, chosen):
    with FakeComfyUI(offers) as comfy:
        await make("comfyui", comfy.url, model=model).draw(order())
    assert comfy.submissions[0]["prompt"]["1"]["inputs"]["ckpt_name"] == chosen


@pytest.mark.parametrize(("setting", "offers"), [("model", "sd_xl_base_1.0"), ("sampler", "euler, dpmpp_2m")])
async def test_an_unknown_name_lists_those_on_offer(make, comfy, setting, offers):
    generator = make("comfyui", comfy.url, **{setting: "nsfw"})
    for call in (generator.diagnose, lambda: generator.draw(order())):
        with pytest.raises(Rejected, match=f"GENERATOR__{setting.upper()}.*'nsfw'.*on offer: {offers}"):
            await call()
