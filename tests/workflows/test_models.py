"""Models by name, and refusals, in whole runs."""

import pytest
from PIL import Image

from imageloop import BadInput, RunFailed
from imageloop.config.settings import load_settings
from imageloop.domain import reviews, widths
from imageloop.domain.request import Request
from imageloop.domain.run import Run
from imageloop.errors import BadSettings
from imageloop.pictures import to_png
from imageloop.providers.capabilities import describe
from imageloop.storage import setups
from imageloop.worker import plugin
from imageloop.worker.running import Duties, working
from tests.support.fake_queues import FakeFal
from tests.support.models import Models, answered, check, listed, picture, scored, text_of
from tests.support.wire import Answer, completion, png

BLOCKED = Answer({"error": {"code": "moderation_blocked", "message": "No gore."}}, 400)


def named(name, server, **settings):
    settings = {"KIND": "a1111", "URL": server.url, "MODEL": name, "CONCURRENCY": 0} | settings
    if settings["KIND"] == "a1111":  # It has no list of checkpoints.
        server.respond = lambda call: Answer("", 404) if "sd-models" in call.path else server._respond(call)
    return {f"IMAGELOOP_MODELS__{name.upper()}__{key}": str(value) for key, value in settings.items()}


@pytest.fixture
def cheap():
    with Models() as server:
        server.settings = named("cheap", server, PRICE=0.003)
        yield server


@pytest.fixture
def dear():
    with Models() as server:
        server.settings = named("dear", server, PRICE=0.04, PROMPT_STYLE="sentences")
        yield server


def drawn_by(result):
    return [[each.generator for each in played.candidates] for played in result.rounds]


async def test_each_round_has_its_model_its_price_and_a_prompt_that_fits(start_worker, models, cheap, dear):
    client = await start_worker(**cheap.settings, **dear.settings)
    models.script("critique", answered("cat"))
    result = await client.run("a cat", model=["cheap", "DEAR"], max_rounds=4)

    assert drawn_by(result) == [["cheap"], ["dear"], ["dear"], ["dear", "dear"]]
    assert (result.usage.cost, models.count("generate")) == (0.163, 0)
    assert "another model" in result.rounds[1].reason
    first, second = map(text_of, models.made["refine"][:2])
    assert first.splitlines()[0] != second.splitlines()[0]
    request = Request(prompt="a cat", model=["cheap", "dear"], max_rounds=4)
    assert widths.most_cost(request, await client.setup(), in_batch=True) >= result.usage.cost


async def test_a_budget_is_judged_by_the_model_that_draws(start_worker, models, cheap, dear):
    client = await start_worker(**cheap.settings, **dear.settings)
    models.script("critique", answered("cat"))
    result = await client.run("a cat", model=["cheap", "cheap", "dear"], max_cost=0.02)
    assert (drawn_by(result), result.stop_reason) == ([["cheap"], ["cheap"]], "budget")


async def test_a_flawless_paid_model_draws_one_picture_of_a_hard_request(start_worker, models, dear):
    client = await start_worker(**dear.settings)
    models.script(
        "checks", listed(check("position", "a cat left of a dog", "Is it left?", "cat", "left of", "dog"))
    )
    result = await client.run("a cat left of a dog", model="dear", seed=1, max_rounds=1)
    assert "position" in [each.kind for each in result.best.checks] and result.usage.images == 1


async def test_a_later_rounds_model_takes_over_from_one_that_fails(start_worker, cheap, dear):
    client = await start_worker(**cheap.settings, **dear.settings)
    cheap.script("generate", Answer("no", 401))
    assert drawn_by(await client.run("a cat", model=["cheap", "dear"])) == [["dear"]]
    with pytest.raises(RunFailed, match="IMAGELOOP_MODELS__CHEAP__API_KEY"):
        await client.run("a cat", model="cheap")


async def test_a_request_names_only_a_model_that_is_set_up_and_can_do_it(start_worker, models, cheap):
    client = await start_worker(**cheap.settings, IMAGELOOP_GENERATOR__TRANSPARENCY="true")
    for fields, said in [
        ({"model": "typo"}, "no model is called typo; there are generator, cheap"),
        ({"model": "critic"}, "no model is called critic"),
        ({"model": cheap.url}, "must be a name"),
        ({"model": ["generator", "cheap"], "background": "transparent"}, "the model cheap can't draw"),
    ]:
        with pytest.raises((BadInput, RunFailed), match=said):
            await client.run("a cat", **fields)
    assert not models.count() + cheap.count()


async def test_no_fallback_or_editor_is_paid_for_transparency_that_it_lacks(start_worker, models, cheap):
    others = {
        f"IMAGELOOP_{role}__{name}": value
        for role in ("FALLBACK", "EDITOR")
        for name, value in {"KIND": "a1111", "URL": cheap.url}.items()
    }
    client = await start_worker(**others, IMAGELOOP_GENERATOR__TRANSPARENCY="true")
    models.script("generate", Answer("gone", 404))
    photo = await client.upload(png())
    for fields in ({}, {"image": photo.uri}):
        with pytest.raises(RunFailed, match="gone"):
            await client.run("a cat", background="transparent", candidates=1, **fields)
    assert not cheap.calls


async def test_a_named_model_edits_as_its_schema_says(start_worker, models):
    with FakeFal() as fal:
        client = await start_worker(**named("new", fal, KIND="fal", MODEL="fal-ai/unheard-of"))
        result = await client.run(
            "make it blue", model="new", image=(await client.upload(png(1))).uri, max_rounds=1
        )
    assert fal.paths[0] == "/fal-ai/unheard-of/edit" and result.best.parent and not models.count("generate")


async def test_workers_may_have_only_some_of_the_models(start_worker, models, cheap, dear, monkeypatch):
    client = await start_worker(**cheap.settings)
    for name, value in dear.settings.items():
        monkeypatch.setenv(name, value)
    models.script("critique", answered("cat"), models.usual)
    temporal = (await client.cluster()).temporal
    async with working(temporal, load_settings(), Duties([client.queue], ["dear"], loop=False)):
        assert (await client.setup()).names == ["generator", "cheap", "dear"]
        result = await client.run("a cat", model=["cheap", "dear"])
    assert (drawn_by(result), result.usage.cost) == ([["cheap"], ["dear"]], 0.043)


async def test_a_name_that_no_worker_has_any_more_is_withdrawn(start_worker, cheap, monkeypatch):
    client = await start_worker(**cheap.settings)
    setup = await client.setup()
    setups.publish_name(
        client.archive.store, client.queue, "old", setup.model_copy(update={"models": {"old": "x"}})
    )
    assert "old" in (await client.setup()).names and (await client.run("a cat", model="cheap")).accepted

    monkeypatch.setattr(plugin, "STARTING_SECONDS", -1)
    await start_worker(client.queue)
    assert (await client.setup()).names == ["generator", "cheap"]


def test_a_named_model_has_a_generators_settings_and_its_own_key(monkeypatch, cheap):
    monkeypatch.setenv("IMAGELOOP_PROFILE", "sandbox")
    before = load_settings()
    for name, value in named(
        "flux_2", cheap, API_KEY="123456789", EXTRA='{"a": 1}', MODEL="1.5", EDITS="none"
    ).items():
        monkeypatch.setenv(name, value)
    settings = load_settings()
    role = settings.role("flux_2")

    assert (role.model, role.extra) == ("1.5", {"a": 1}) and "123456789" in settings.secrets
    assert not describe(settings).generators["flux_2"].editing.possible
    assert (
        settings.own_queue != before.own_queue
        and describe(settings).fingerprint == describe(before).fingerprint
    )
    for variable, said in [
        ("CRITIC__KIND", "can't be a model's name"),
        ("X__EDITS", "IMAGELOOP_MODELS__X__EDITS"),
    ]:
        with monkeypatch.context() as wrong, pytest.raises(BadSettings, match=said):
            wrong.setenv(f"IMAGELOOP_MODELS__{variable}", "fal")
            load_settings()


async def test_a_generators_refusal_ends_the_run_and_goes_to_no_other_model(
    start_worker, models, cheap, dear, caplog
):
    client = await start_worker(**cheap.settings, **dear.settings)
    cheap.script("generate", BLOCKED)
    result = await client.run("a cat", model=["cheap", "dear"], id="gory", review=True)

    assert (result.state, result.stop_reason, result.best) == ("completed", "refused", None)
    assert result.refusal == "No gore." and cheap.url.removeprefix("http://") not in result.model_dump_json()
    assert (
        "the model cheap refused" in caplog.text and "No gore" not in caplog.text
    )  # It may quote the prompt.
    assert await client.run("a cat", model=["cheap", "dear"], id="gory", review=True) == result
    assert (cheap.count("generate"), dear.count(), models.count("refine")) == (1, 0, 1)


@pytest.mark.parametrize("reply", [completion("I'm sorry, but I can't help with that."), BLOCKED])
async def test_after_a_refiners_refusal_nothing_is_drawn(client, models, reply):
    models.script("refine", reply)
    result = await client.run("a cat")
    assert (result.stop_reason, models.count("generate")) == ("refused", 0) and result.refusal


async def test_a_filter_that_withholds_one_picture_is_no_refusal(start_worker):
    with FakeFal() as fal:

        def flag_the_first(call):
            fal.ending = "refused" if "job-1" in call.path else None
            return fal.route(call)

        fal.respond = flag_the_first
        client = await start_worker(**named("fast", fal, KIND="fal", MODEL="fal-ai/fast-sdxl", PRICE=1))
        result = await client.run("a cat", model="fast")
    assert (result.accepted, result.usage.cost) == (True, 2) and "withheld" in result.warnings[0]


async def test_only_a_models_own_misses_widen_it(start_worker, models, cheap, dear):
    client = await start_worker(**cheap.settings, **dear.settings)
    models.script("critique", answered("cat"))
    await client.run("a cat", model="cheap", id="missed")
    request = await client.rerun_request("missed", None, model="dear", max_rounds=6)
    result = await client.result(await client.submit(request))
    assert drawn_by(result)[3:] == [["dear"], ["dear"], ["dear", "dear"]]


async def test_a_budget_needs_each_listed_models_price_and_0_is_one(start_worker, models, cheap, dear):
    client = await start_worker(**named("cheap", cheap, PRICE=0), **named("dear", dear))
    for name, variable in [("dear", "MODELS__DEAR__PRICE"), ("generator", "GENERATOR__PRICE")]:
        with pytest.raises((BadInput, RunFailed), match=f"max_cost: .* set IMAGELOOP_{variable}"):
            await client.run("a cat", model=["cheap", name], max_cost=0.01)
    assert not models.count() + cheap.count() + dear.count()
    assert (await client.run("a cat", model="cheap", max_cost=0.01)).accepted
    with pytest.raises((BadInput, RunFailed), match=r"max_cost: .* set IMAGELOOP_GENERATOR__PRICE"):
        await client.run("a cat", max_cost=0.01)


def test_transparency_in_words_rules_out_the_same_models_as_the_field(monkeypatch, cheap, dear):
    others = {"IMAGELOOP_PROFILE": "sandbox", "IMAGELOOP_GENERATOR__TRANSPARENCY": "false"}
    others |= {"IMAGELOOP_FALLBACK__KIND": "a1111", "IMAGELOOP_FALLBACK__URL": cheap.url}
    for name, value in (cheap.settings | named("dear", dear, TRANSPARENCY="true") | others).items():
        monkeypatch.setenv(name, value)
    setup, words = describe(load_settings()), "a cat on a transparent background"
    for fields in ({"prompt": words}, {"prompt": "a cat", "background": "transparent"}):
        with pytest.raises(BadInput, match="the model cheap can't draw a transparent"):
            setup.check(Request(model=["cheap", "dear"], **fields))
        assert setup.line_up(Request(model="dear", **fields), 1) == ["dear"]
    setup.check(Request(prompt=words))
    setup.check(Request(prompt="a cat, with no transparent background", model="cheap"))


@pytest.mark.parametrize("strategy", ["checklist", "classic"])
async def test_no_round_is_bought_for_transparency_that_the_model_cannot_draw(start_worker, strategy):
    client = await start_worker()
    result = await client.run("a cat on a transparent background", strategy=strategy, candidates=1)

    assert (result.accepted, result.stop_reason, result.usage.images) == (False, "no_progress", 1)
    assert "The model can't draw a transparent background; use one that can." in result.warnings


def cut_out(_call):
    sticker = Image.new("RGBA", (512, 512))
    sticker.paste(Image.effect_noise((200, 200), 60), (150, 150))
    return picture(to_png(sticker))


async def test_a_later_model_that_can_draw_transparency_gets_its_turn(start_worker, models, cheap, dear):
    client = await start_worker(**cheap.settings, **named("dear", dear, TRANSPARENCY="true"))
    dear.script("generate", cut_out)
    clear = check("transparent", "die-cut", "Is the background transparent?")
    models.script("checks", listed(check("object", "a cat", "Is there a cat?", "cat"), clear))
    result = await client.run("a cat, die-cut", model=["cheap", "cheap", "dear"], candidates=1)

    assert result.accepted and drawn_by(result) == [["cheap"], ["cheap"], ["dear"]]


async def test_a_real_cut_out_that_scores_nothing_is_tried_again(client, models):
    models.script("generate", cut_out)
    models.script("critique", scored(0, "That is a dog."), scored(0.95, "Good"))

    assert (await client.run("a cat on a transparent background", strategy="classic")).accepted


async def test_other_misses_are_still_tried_again_without_transparency(start_worker, models):
    client = await start_worker()
    models.script("critique", answered("cat"))
    result = await client.run("a cat on a transparent background", candidates=1)

    assert (result.stop_reason, result.usage.images) == ("max_rounds", 3)


@pytest.mark.parametrize("typed", ["cheap,dear", "Cheap | dear", "cheap, dear", "cheap dear"])
def test_a_list_of_models_may_be_one_text(typed):
    assert Request(prompt="a cat", model=typed).model == ["cheap", "dear"]


async def test_whether_a_change_is_an_edit_goes_by_the_next_rounds_model(start_worker, cheap, dear):
    client = await start_worker(**named("cheap", cheap, EDITS="none"), **named("dear", dear, MODEL="d1"))
    for model, edits in [(["dear", "cheap"], False), (["cheap", "dear"], True)]:
        result = await client.run("a cat", model=model)
        assert reviews.would_edit(Run(result.id, await client.events_so_far(result.id))) == edits
        assert result.best.generator == ("cheap" if edits else "dear (d1)")
