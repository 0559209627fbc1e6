import pytest

from imageloop.providers.errors import Rejected
from tests.support.fake_generators import FakeOvh
from tests.support.orders import order
from tests.support.wire import Answer, Wire


async def test_an_anonymous_call_has_two_prompts_and_no_authorization(make):
    with FakeOvh() as ovh:
        await make("ovh", ovh.url).draw(order())
    [call] = ovh.calls
    assert call.json == {"prompt": "a red cat", "negative_prompt": "blurry"}
    assert call.headers["accept"] == "application/octet-stream" and "authorization" not in call.headers


async def test_a_retired_endpoint_points_to_the_other_back_ends(make):
    with Wire(lambda _: Answer("", 404)) as ovh, pytest.raises(Rejected, match=r"2027-02-10.*KIND can be"):
        await make("ovh", ovh.url).draw(order())


async def test_diagnose_finds_a_bad_key(make):
    with Wire(lambda _: Answer("", 403)) as ovh, pytest.raises(Rejected, match="API_KEY"):
        await make("ovh", ovh.url, api_key="wrong").diagnose()
