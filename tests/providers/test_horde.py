import pytest

from imageloop.providers.errors import Down, Rejected
from tests.support.fake_queues import FakeHorde
from tests.support.orders import order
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


async def test_a_model_that_no_volunteer_runs_is_an_outage_and_doctor_lists_the_others(make, horde):
    generator = make("horde", horde.url, model="Idle")
    with pytest.raises(Down, match="no volunteer"):
        await generator.draw(order())
    with pytest.raises(Rejected, match=r"on offer: SDXL 1.0, Deliberate$"):
        await generator.diagnose()


async def test_diagnose_finds_a_bad_key(make, horde):
    with pytest.raises(Rejected, match="API_KEY"):
        await make("horde", horde.url, model=SDXL, api_key="wrong").diagnose()
