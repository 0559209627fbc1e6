import pytest

from imageloop.pictures import data_url
from imageloop.providers.errors import Flaky, Rejected
from imageloop.providers.jobs import JobFailed
from tests.support.fake_queues import FakeReplicate
from tests.support.orders import order
from tests.support.wire import Answer, png

SDXL = "stability-ai/sdxl"


@pytest.fixture
def replicate():
    with FakeReplicate() as server:
        yield server


@pytest.mark.parametrize(("model", "version"), [(SDXL, f"{SDXL}:latest"), (f"{SDXL}:39ed", f"{SDXL}:39ed")])
async def test_a_model_is_looked_up_once_and_runs_at_its_version(make, replicate, model, version):
    generator = make("replicate", replicate.url, model=model, steps=9, extra={"refine": "no_refiner"})
    await generator.draw(order())
    await generator.draw(order())
    inputs = {"prompt": "a red cat", "negative_prompt": "blurry", "seed": 7, "width": 1152, "height": 896}
    inputs |= {"num_inference_steps": 9, "refine": "no_refiner"}
    assert replicate.submissions == [{"version": version, "input": inputs}] * 2
    assert sum(call.path.startswith("/models") for call in replicate.calls) == 1


async def test_another_model_gets_the_inputs_that_its_schema_names(make, replicate):
    await make("replicate", replicate.url, model="black-forest-labs/flux-dev", guidance=3).draw(order())
    assert replicate.submissions[0]["input"] == {
        "prompt": "a red cat",
        "seed": 7,
        "aspect_ratio": "4:3",
        "guidance": 3,
    }


@pytest.mark.parametrize("model", ["nobody/nothing", "sdxl", "../account?x=/y"])
async def test_a_wrong_model_names_the_setting(make, replicate, model):
    with pytest.raises(Rejected, match="GENERATOR__MODEL"):
        await make("replicate", replicate.url, model=model).diagnose()


async def test_a_failed_look_up_costs_nothing(make, replicate):
    replicate.respond = lambda _: Answer("", 500)
    with pytest.raises(Flaky) as raised:
        await make("replicate", replicate.url, model=SDXL).draw(order())
    assert not raised.value.billed


async def test_a_picture_that_was_deleted_needs_a_new_job(make, replicate):
    replicate.picture = None
    with pytest.raises(JobFailed, match="an hour"):
        await make("replicate", replicate.url, model=SDXL).draw(order())


@pytest.mark.parametrize(
    ("model", "ways", "sent"),
    [
        (SDXL, {"mask"}, {"image": data_url(png(1)), "mask": data_url(png(2)), "prompt": "a red cat"}),
        (
            "someone/new-editor",
            {"instruction", "references"},
            {"image_input": [data_url(png(1))], "prompt": "blue"},
        ),
        ("black-forest-labs/flux-dev", set(), None),
    ],
)
async def test_it_edits_as_its_schema_allows(make, replicate, model, ways, sent):
    generator = make("replicate", replicate.url, model=model)
    await generator.learn()
    assert {way for way, can in generator.editing if can} == ways
    if sent:
        await generator.draw(order(image=png(1), mask=png(2) if "mask" in ways else None, instruction="blue"))
        assert replicate.submissions[0]["input"].items() >= sent.items()
