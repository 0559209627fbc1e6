import asyncio

import pytest

from imageloop.providers.base import progress
from imageloop.providers.errors import Down, Rejected
from tests.support.fake_queues import FakeHorde
from tests.support.orders import order, until
from tests.support.wire import png

SDXL = "SDXL 1.0"


@pytest.fixture
def horde():
    with FakeHorde() as server:
        yield server


async def test_with_no_key_it_draws_anonymously_and_says_who_sees_the_prompt(make, horde):
    generator = make("horde", horde.url, model=SDXL)
    assert await generator.draw(order()) == png()
    assert horde.calls[0].headers["apikey"] == "0000000000"
    assert "volunteers see the prompt" in generator.warnings[0] and "LAION" in generator.warnings[0]


async def test_only_our_own_mark_starts_the_negative_prompt(make, horde):
    await make("horde", horde.url, model=SDXL).draw(order(prompt="cat ### dog #", negative_prompt="#### b"))
    assert horde.submissions[0]["prompt"] == "cat # dog # ### # b"


async def test_extra_params_join_ours_and_a_picture_may_come_inline(make, horde):
    extra = {"r2": False, "params": {"karras": True}}
    assert await make("horde", horde.url, model=SDXL, extra=extra).draw(order()) == png()
    assert horde.submissions[0]["params"] == {
        "width": 1152,
        "height": 896,
        "seed": "7",
        "n": 1,
        "karras": True,
    }
    assert not horde.files.calls


async def test_with_no_volunteer_it_makes_way_for_a_fallback_and_doctor_lists_the_other_models(make, horde):
    generator = make("horde", horde.url, model="Idle")
    with pytest.raises(Down, match="no volunteer"):
        await generator.draw(order(replaceable=True))
    with pytest.raises(Rejected, match=r"on offer: SDXL 1.0, Deliberate$"):
        await generator.diagnose()


async def test_diagnose_finds_a_bad_key(make, horde):
    with pytest.raises(Rejected, match="API_KEY"):
        await make("horde", horde.url, model=SDXL, api_key="wrong").diagnose()


async def test_it_waits_for_a_volunteer_and_says_for_how_long(make, horde):
    status, drawing = progress(), asyncio.create_task(make("horde", horde.url, model="Idle").draw(order()))
    await until(lambda: len(horde.calls) > 10)
    assert "about 95 s, but no volunteer runs 'Idle'" in status.note

    horde.MODELS = ["Idle"]
    assert await drawing == png() and (len(horde.submissions), horde.cancelled) == (1, [])


async def test_it_asks_for_what_is_free_and_else_gives_the_true_cure(make, horde):
    horde.wants_kudos, horde.MODELS = True, ["Flux.1-Schnell fp8 (Compact)"]
    await make("horde", horde.url, model=horde.MODELS[0]).draw(order())
    assert horde.submissions[0]["params"].items() >= {"steps": 4, "cfg_scale": 1}.items()
    with pytest.raises(Rejected, match="GENERATOR__STEPS") as raised:
        await make("horde", horde.url, model=SDXL, extra={"allow_downgrade": False}).draw(order())
    assert "API_KEY" not in str(raised.value)


@pytest.mark.parametrize(("model", "side"), [("Fustercluck", 1024), ("NEW ERA", 1024), ("Deliberate", 576)])
def test_a_model_draws_at_the_size_of_its_baseline(make, horde, model, side):
    assert make("horde", horde.url, model=model).sizes.nearest(1024, 1024) == (side, side)
