import pytest
from PIL import Image

from imageloop import pictures
from imageloop.domain.setup import Editing
from imageloop.pictures import data_url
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


async def test_a_download_that_fails_once_does_not_buy_another_picture(make):
    answers = iter(
        [{"data": [{"url": "/a.png"}]}, Answer("", 503), Answer("", 302, {"Location": "/b"}), png()]
    )
    with Wire(lambda _: next(answers)) as api:
        assert await make("openai", api.url).draw(order()) == png()
    assert [call.method for call in api.calls] == ["POST", "GET", "GET", "GET"]


@pytest.fixture
def api():
    with Wire(lambda _: {"data": [{"b64_json": data_url(png())}]}) as server:
        yield server


async def test_azures_query_stays_after_the_path_and_extra_fields_are_sent(make, api):
    url = f"{api.url}/openai/deployments/art/?api-version=1"
    await make("openai", url, api_key="secret", extra={"quality": "low"}).draw(order())
    [call] = api.calls
    assert call.path == "/openai/deployments/art/images/generations?api-version=1"
    assert (call.headers["api-key"], call.json["quality"]) == ("secret", "low")


async def test_an_edit_is_a_form_whose_mask_is_transparent_where_ours_is_white(make, api):
    mask = Image.new("L", (64, 64))
    mask.paste(255, (0, 0, 32, 64))
    edit = order(image=png(1), mask=pictures.to_png(mask), references=[png(2)], instruction="make it blue")
    await make("openai", api.url, "editor", model="gpt-image-2.6-flare", extra={"store": False}).draw(edit)

    form = api.calls[0].form
    assert api.calls[0].path == "/images/edits" and form["image[]"] == [png(1), png(2)]
    assert form["prompt"][0].startswith("make it blue") and (form["size"], form["store"]) == (
        ["1152x896"],
        ["false"],
    )
    alpha = pictures.decode(form["mask"][0]).getchannel("A")
    assert (alpha.getpixel((31, 5)), alpha.getpixel((32, 5))) == (0, 255)


async def test_references_alone_go_to_the_edits_route_with_the_prompt(make, api):
    await make("openai", api.url, "editor", model="gpt-image-2.6-flare").draw(order(references=[png(2)]))
    form = api.calls[0].form
    assert form["image"] == [png(2)] and form["prompt"][0].startswith("a red cat") and "mask" not in form


@pytest.mark.parametrize(
    ("model", "sent"),
    [
        ("FLUX.1-kontext-pro", {"image_url": data_url(png(1))}),
        ("FLUX.2-pro", {"reference_images": [data_url(png(1))]}),
    ],
)
async def test_together_edits_on_its_one_route(make, api, model, sent):
    generator = make("openai", api.url, dialect="together", model=f"black-forest-labs/{model}")
    await generator.draw(order(image=png(1), instruction="make it blue"))
    body = api.calls[0].json
    assert {name: body[name] for name in body if "image" in name} == sent
    assert body["prompt"] == "make it blue" and "negative_prompt" not in body


@pytest.mark.parametrize(
    ("url", "settings", "editing"),
    [
        (
            "https://api.openai.com/v1",
            {"model": "gpt-image-2.6-flare"},
            Editing(instruction=True, mask=True, references=True),
        ),
        ("http://127.0.0.1:9", {"model": "gpt-image-2.6-flare"}, Editing()),
        ("http://127.0.0.1:9", {"model": "painter", "dialect": "openai"}, Editing()),
        ("http://127.0.0.1:9", {"model": "painter", "name": "editor"}, Editing(instruction=True)),
        ("https://api.together.ai/v1", {"model": "black-forest-labs/FLUX.1-schnell"}, Editing()),
    ],
)
async def test_a_server_is_said_to_edit_only_if_it_is_known_to_or_the_user_says_so(
    make, url, settings, editing
):
    assert make("openai", url, **settings).editing == editing


@pytest.mark.parametrize(
    ("settings", "style"),
    [
        ({"model": "gpt-image-2.6-flare"}, "sentences"),
        ({"model": "an-azure-deployment"}, "sentences"),
        ({"model": "stabilityai/stable-diffusion-xl-base-1.0"}, "clip"),
        ({"model": "painter", "prompt_style": "clip"}, "clip"),
    ],
)
async def test_only_a_model_that_reads_75_tokens_gets_so_few(make, settings, style):
    generator = make("openai", "http://127.0.0.1:9", **settings)
    assert generator.prompt_style == style and generator.prompt_length >= 2000


async def test_togethers_403_names_the_opt_in_and_not_the_key(make):
    blocked = Answer({"error": {"message": "Blocked.", "code": "third_party_data_sharing_blocked"}}, 403)
    with Wire(lambda _: blocked) as api, pytest.raises(Rejected, match="opt in") as raised:
        await make("openai", api.url, dialect="together").draw(order())
    assert "API_KEY" not in str(raised.value)


@pytest.mark.parametrize(
    ("path", "listed"),
    [("/v1beta/openai", "models/painter"), ("/openai/deployments/art?api-version=1", "a-base-model")],
)
async def test_diagnose_passes_on_geminis_names_and_azures_unlisted_deployments(make, path, listed):
    with Wire(lambda _: {"data": [{"id": listed}]}) as api:
        assert "dialect" in await make("openai", api.url + path, model="painter").diagnose()


async def test_xai_gets_a_shape_and_no_size(make):
    with Wire(lambda _: {"data": [{"b64_json": data_url(png())}]}) as api:
        assert await make("openai", api.url, model="grok-imagine-image").draw(order()) == png()
    assert api.calls[0].json["aspect_ratio"] == "4:3" and "size" not in api.calls[0].json


@pytest.mark.parametrize("image", [None, png()])
async def test_gpt_image_is_asked_for_a_transparent_background(make, image):
    with Wire(lambda _: {"data": [{"b64_json": data_url(png())}]}) as api:
        generator = make("openai", api.url, model="gpt-image-2.6-flare")
        await generator.draw(order(transparent=True, image=image))
    sent = api.calls[0].form["background"][0] if image else api.calls[0].json["background"]
    assert generator.transparency and sent == "transparent"


def test_openrouters_url_gets_its_own_route(make):
    assert type(make("openai", "https://openrouter.ai/api/v1")).__name__ == "OpenRouter"
