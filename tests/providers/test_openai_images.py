import pytest

from imageloop.providers.errors import Flaky, Refused, Rejected
from tests.support.fake_generators import FakeImagesApi
from tests.support.orders import order
from tests.support.wire import Answer, Wire, png


@pytest.mark.parametrize(
    ("url", "dialect"),
    [
        ("https://api.openai.com/v1", "openai"),
        ("https://api.together.ai/v1", "together"),
        ("https://api.together.xyz/v1", "together"),
        ("https://altogether.ai/v1", "openai"),
    ],
)
async def test_the_dialect_follows_the_host(make, url, dialect):
    assert make("openai", url).dialect == dialect


async def test_together_gets_steps_and_guidance(make):
    with FakeImagesApi("together") as api:
        await make("openai", api.url, model="painter", dialect="together", steps=9, guidance=0).draw(order())
    assert api.submissions[0].items() >= {"steps": 9, "guidance_scale": 0, "width": 1152}.items()


async def test_localai_sees_only_our_own_pipe(make):
    with FakeImagesApi("localai") as api:
        generator = make("openai", api.url, model="painter", dialect="localai", steps=9)
        await generator.draw(order(prompt="cat|dog", negative_prompt="a|b"))
    assert api.submissions[0].items() >= {"prompt": "cat,dog|a,b", "step": 9, "size": "1152x896"}.items()


@pytest.mark.parametrize("dialect", FakeImagesApi.FIELDS)
@pytest.mark.parametrize("model", ["retired", ""])
async def test_an_unknown_model_lists_those_on_offer(make, dialect, model):
    with FakeImagesApi(dialect) as api:
        generator = make("openai", api.url, model=model, dialect=dialect)
        for call in (generator.diagnose, lambda: generator.draw(order())):
            with pytest.raises(Rejected, match=r"GENERATOR__MODEL.*on offer: painter, a-chat-model"):
                await call()


@pytest.mark.parametrize(
    "answer",
    [
        Answer({"error": {"code": "moderation_blocked", "message": "Rejected."}}, 400),
        Answer({"error": {"message": "image may contain NSFW content"}}, 422),
    ],
)
async def test_a_policy_refusal_is_refused_after_one_call(make, answer):
    with Wire(lambda _: answer) as api, pytest.raises(Refused):
        await make("openai", api.url, model="painter").draw(order())
    assert len(api.calls) == 1


async def test_a_link_is_downloaded_without_the_key_even_from_the_same_host(make):
    with Wire(lambda call: png() if call.method == "GET" else {"data": [{"url": "/a.png"}]}) as api:
        assert await make("openai", api.url, api_key="secret-key").draw(order()) == png()
    assert ["authorization" in call.headers for call in api.calls] == [True, False]


async def test_a_dead_link_is_a_broken_reply_and_its_page_is_not_quoted(make):
    with (
        Wire(lambda _: Answer("private page", 403)) as files,
        Wire(lambda _: {"data": [{"url": files.url}]}) as api,
        pytest.raises(Flaky, match=r"downloaded$"),
    ):
        await make("openai", api.url).draw(order())
