import pytest

from imageloop.pictures import data_url
from imageloop.providers.errors import Rejected
from imageloop.providers.families import COMPARES
from tests.support.fake_generators import encoded
from tests.support.orders import order
from tests.support.wire import Answer, Wire, png

TAKEN = {
    "aspect_ratio": {"type": "enum", "values": ["1:1", "5:4", "auto"]},
    "background": {"type": "enum", "values": ["opaque", "transparent"]},
    "input_references": {"type": "range", "min": 0, "max": 14},
}
MODELS = [
    {"id": "maker/new", "supported_parameters": TAKEN},
    {"id": "maker/plain", "supported_parameters": {}},
]


@pytest.fixture
def router():
    answers = {
        "/api/v1/images/models": {"data": MODELS},
        "/api/v1/images": {"data": [{"b64_json": encoded(png())}]},
        "/api/v1/key": {"data": {}},
    }
    with Wire(lambda call: answers.get(call.path, Answer("", 404))) as server:
        yield server


async def test_a_model_gets_the_fields_that_the_list_names(make, router):
    generator = make("openrouter", f"{router.url}/api/v1", model="maker/new")
    await generator.learn()
    assert generator.editing == COMPARES and generator.transparency
    assert await generator.draw(order(image=png(1), instruction="blue", transparent=True)) == png()
    assert router.calls[-1].json == {
        "model": "maker/new",
        "prompt": "blue",
        "aspect_ratio": "5:4",
        "background": "transparent",
        "input_references": [{"type": "image_url", "image_url": {"url": data_url(png(1))}}],
    }


async def test_a_plain_model_gets_only_a_prompt_and_doctor_finds_a_wrong_name(make, router):
    generator = make("openrouter", f"{router.url}/api/v1", model="maker/plain")
    assert await generator.diagnose() == "model maker/plain" and not generator.editing.possible
    await generator.draw(order())
    assert router.calls[-1].json == {"model": "maker/plain", "prompt": "a red cat"}
    with pytest.raises(Rejected, match="on offer: maker/new, maker/plain"):
        await make("openrouter", f"{router.url}/api/v1", model="maker/typo").diagnose()
