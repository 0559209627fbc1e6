import asyncio

import pytest

from imageloop.providers import a1111
from imageloop.providers.base import progress
from imageloop.providers.errors import Flaky, Rejected
from tests.support.fake_generators import FakeA1111, encoded
from tests.support.orders import order, start_and_drop, until
from tests.support.wire import Answer, Wire, png


@pytest.fixture
def webui():
    with FakeA1111() as server:
        yield server


def calls_to(server, path):
    return sum(call.path == path for call in server.calls)


async def test_a_quick_picture_costs_one_call(make, webui, monkeypatch):
    monkeypatch.setattr(a1111, "POLL_SECONDS", 30)
    await make("a1111", webui.url, steps=12, guidance=4.5).draw(order())
    [call] = webui.calls
    assert (
        call.json.items() >= {"steps": 12, "cfg_scale": 4.5, "width": 1152, "height": 896, "seed": 7}.items()
    )


async def test_a_server_with_no_other_route_still_draws_slow_pictures(make):
    def respond(call):
        if not call.path.endswith("txt2img"):
            return Answer("", 404)
        asyncio.run(until(lambda: calls_to(server, "/internal/progress") > 1))
        return {"images": [encoded(png())]}

    with Wire(respond) as server:
        assert await make("a1111", server.url, model="any", sampler="any").draw(order()) == png()


@pytest.mark.parametrize("model", ["sd_xl", "sd_xl.safetensors", "31e35c80fc"])
async def test_names_are_sent_as_the_server_spells_them(make, webui, model):
    await make("a1111", webui.url, model=model, sampler="dpm++ 2m karras").draw(order())
    [body] = webui.submissions
    assert body["override_settings"] == {"sd_model_checkpoint": "sd_xl.safetensors [31e35c80fc]"}
    assert body["sampler_name"] == "DPM++ 2M Karras"


@pytest.mark.parametrize(("setting", "offers"), [("model", "sd_xl"), ("sampler", "Euler, DPM")])
async def test_an_unknown_name_lists_those_on_offer_and_draws_nothing(make, webui, setting, offers):
    with pytest.raises(Rejected, match=f"GENERATOR__{setting.upper()}.*'nope'.*on offer: {offers}"):
        await make("a1111", webui.url, **{setting: "nope"}).draw(order())
    assert not webui.submissions


async def test_reports_its_own_steps(make, webui):
    webui.held, status = True, progress()
    await start_and_drop(make("a1111", webui.url), order(), lambda: status.note == "step 6 of 30")


async def test_behind_a_strangers_job_it_waits_and_abandon_interrupts_nothing(make, webui):
    webui.held, generator, ours = True, make("a1111", webui.url), order()
    await start_and_drop(generator, order(), lambda: webui.running)
    status = progress()
    await start_and_drop(generator, ours, lambda: "queue" in status.note)
    await generator.abandon(ours)
    assert webui.interrupts == 0


@pytest.mark.parametrize(("step", "interrupts"), [(6, 1), (29, 0)])
async def test_abandon_interrupts_our_job_unless_it_is_about_to_give_way(make, webui, step, interrupts):
    webui.held, generator, ours = True, make("a1111", webui.url), order()
    await start_and_drop(generator, ours, lambda: webui.running)
    webui.state["sampling_step"] = step
    await generator.abandon(ours)
    assert webui.interrupts == interrupts


async def test_a_retry_does_not_wait_for_its_own_orphan(make, webui):
    webui.held, generator, ours = True, make("a1111", webui.url), order()
    await start_and_drop(generator, ours, lambda: webui.running)
    retry = asyncio.create_task(generator.draw(ours))
    await until(lambda: webui.interrupts and not webui.pending)
    webui.release()
    assert await retry == png()


@pytest.mark.parametrize("has_webui", [True, False])
async def test_an_interrupted_picture_is_never_delivered(make, has_webui):
    with FakeA1111(has_webui) as server:
        server.held = True
        drawing = asyncio.create_task(make("a1111", server.url).draw(order()))
        await until(lambda: server.running and calls_to(server, "/internal/progress"))
        server.interrupt()
        with pytest.raises(Flaky, match="interrupted"):
            await drawing


async def test_an_edit_starts_from_the_picture_and_keeps_what_is_under_its_mask(make, webui):
    generator = make("a1111", webui.url)
    await generator.draw(order(image=png(1)))
    await generator.draw(order(image=png(1), mask=png(2)))

    light, masked = webui.submissions
    assert calls_to(webui, "/sdapi/v1/img2img") == 2
    assert light["init_images"] == masked["init_images"] == [encoded(png(1))]
    assert "mask" not in light and light["denoising_strength"] < masked["denoising_strength"] < 1
    assert (
        masked.items() >= {"mask": encoded(png(2)), "inpainting_fill": 1, "inpaint_full_res": False}.items()
    )


async def test_extra_fields_are_sent_beside_the_chosen_checkpoint(make, webui):
    extra = {"denoising_strength": 0.3, "override_settings": {"CLIP_stop_at_last_layers": 2}}
    await make("a1111", webui.url, model="sd_xl", extra=extra).draw(order(image=png(1)))
    [body] = webui.submissions
    assert body["denoising_strength"] == 0.3
    assert body["override_settings"].keys() == {"sd_model_checkpoint", "CLIP_stop_at_last_layers"}
