"""Which candidates are edits, and what an edit may change."""

import base64
import io

import pytest
from PIL import Image as Pillow
from PIL import ImageChops

from imageloop import Review, RunFailed, pictures
from imageloop.domain.checks import Question
from imageloop.domain.events import Drawn, Judged, Listed, Started
from imageloop.domain.request import Region, Request
from imageloop.domain.result import Box
from imageloop.domain.run import Run
from imageloop.domain.setup import Editing, Setup
from imageloop.errors import BadInput
from imageloop.workflows.edits import edit_for
from tests.support.models import answered, picture, text_of
from tests.support.wire import Answer, Wire, png

WORDS, BRUSH = Editing(instruction=True), Editing(mask=True)
REFUSAL = Answer({"error": {"code": "moderation_blocked"}}, 400)
CORNER = Region(left=0, top=0, right=0.5, bottom=0.25)


def after_a_miss(editing, *missed, boxes=(), **fields):
    checks = [
        Question(question=f"Is its {kind} right?", kind=kind, subject="Mug") for kind in ("object", *missed)
    ]
    started = Started(
        request=Request(prompt="a blue mug", **fields), round=1, format=2, setup=Setup(editing=editing)
    )
    answers = [1.0] + [0.0] * len(missed)
    return Run(
        "id",
        [
            started,
            Listed(questions=[each.question for each in checks], checks=checks),
            Drawn(round=1, slot=1, seed=0, image=pictures.describe(png())),
            Judged(round=1, slot=1, score=0, probabilities=answers, default_threshold=0.5, boxes=list(boxes)),
        ],
    )


def test_one_candidate_of_the_next_round_mends_the_best_picture_once():
    run = after_a_miss(WORDS, "attribute", "lettering")
    edit = edit_for(run, 2, 1)
    assert edit.image == run.best.image.uri and not edit.regions and edit_for(run, 2, 2) is None
    assert "attribute" in edit.instruction and "object" not in edit.instruction

    run.apply(Drawn(round=2, slot=1, seed=1, image=pictures.describe(png(1)), parent=run.best.image))
    run.apply(Judged(round=2, slot=1, score=0, probabilities=[0, 0, 0], default_threshold=0.5))
    assert run.best.round == 1 and edit_for(run, 3, 1) is None


@pytest.mark.parametrize(
    "run",
    [
        after_a_miss(WORDS, "position"),
        after_a_miss(WORDS, "attribute", "count", "defect"),
        after_a_miss(WORDS, "attribute", mend=False),
        after_a_miss(Editing(), "attribute"),
        after_a_miss(BRUSH, "attribute"),
    ],
    ids=["a position", "three misses", "turned off", "no editor", "no box to repaint"],
)
def test_what_an_edit_cannot_fix_is_drawn_again(run):
    assert edit_for(run, 2, 1) is None


def test_a_back_end_that_repaints_gets_the_locators_box_of_the_thing_that_is_wrong():
    elsewhere = Region(left=0.6, top=0.6, right=1, bottom=1)
    boxes = Box(label="mug", score=0.9, region=CORNER), Box(label="cat", score=0.9, region=elsewhere)

    assert edit_for(after_a_miss(BRUSH, "attribute", boxes=boxes), 2, 1).regions == [CORNER]


def opened(data):
    return Pillow.open(io.BytesIO(data)).convert("RGB")


def changed(before, after):
    return ImageChops.difference(opened(before), opened(after)).getbbox()


def encoded(image):
    return pictures.to_png(image)


async def with_changes(client, *reviews, **fields):
    run_id, answers = await client.start("a mug", review=True, **fields), [*reviews, Review(action="approve")]
    async for event in client.events(run_id):
        if event.type == "review":
            await client.review(run_id, answers.pop(0))
    return await client.result(run_id)


async def test_a_reviewers_change_edits_the_box_of_the_picture_they_chose_and_is_checked(client, models):
    change = Review(action="change", changes="make the mug blue", round=1, slot=2, box=CORNER)
    result = await with_changes(client, change, candidates=2, seed=1)

    chosen = result.rounds[0].candidates[1].image
    assert result.best.round == 2 and result.best.parent == chosen
    assert changed(await client.picture(chosen), await client.picture(result.best.image)) == (0, 0, 32, 16)
    assert any("make the mug blue" in check.question for check in result.best.checks)


async def test_an_ended_runs_picture_can_be_changed_by_a_rerun(client):
    first = await client.run("a mug", candidates=1)
    change = {"action": "change", "changes": "make it blue"}
    result = await client.result(
        await client.submit(await client.rerun_request(first.id, change="make it blue"))
    )

    assert (result.accepted, result.best.round, result.best.parent) == (True, 2, first.best.image)
    with pytest.raises(RunFailed, match="a picture of the kept rounds"):
        await client.run(
            "a mug", rerun={"id": first.id, "from_round": 2, "change": change | {"round": 1, "slot": 5}}
        )


async def test_a_box_is_refused_where_nothing_edits(start_worker):
    client = await start_worker(IMAGELOOP_GENERATOR__EDITS="none")
    with pytest.raises(BadInput, match="box: this run's models can't edit"):
        await with_changes(client, Review(action="change", changes="blue", box=CORNER), candidates=1)

    first = await client.run("a mug", candidates=1)
    change = Review(action="change", changes="blue", box=CORNER)
    with pytest.raises(RunFailed, match="box: this run's models can't edit"):
        await client.run("a mug", rerun={"id": first.id, "from_round": 2, "change": change})


async def test_where_the_edit_fails_the_change_is_drawn_anew(client, models):
    models.script(
        "generate", lambda call: Answer("no", 404) if "img2img" in call.path else models.usual(call)
    )
    result = await with_changes(client, Review(action="change", changes="blue"), candidates=1)

    assert (result.best.round, result.best.parent) == (2, None) and "404" in " ".join(result.warnings)


async def test_a_users_picture_keeps_its_size_and_every_pixel_outside_the_mask(client, models):
    photo, mask = opened(png(side=300)).crop((0, 0, 300, 170)), Pillow.new("L", (300, 170))
    mask.paste(255, (100, 50, 180, 90))

    def repaint_all(call):
        sent = opened(base64.b64decode(call.json["init_images"][0].rpartition(",")[2]))
        return picture(encoded(ImageChops.invert(sent)))

    models.script("generate", repaint_all)
    image, mask = [await client.upload(encoded(each)) for each in (photo, mask)]
    result = await client.run("a red hat", image=image.uri, mask=mask.uri, candidates=1)

    assert result.best.parent == image
    assert changed(encoded(photo), await client.picture(result.best.image)) == (100, 50, 180, 90)


async def test_what_cannot_be_honoured_is_refused_before_any_call(client, models):
    image, black, wide = [
        (await client.upload(encoded(each))).uri
        for each in (opened(png()), Pillow.new("L", (64, 64)), Pillow.new("L", (200, 64), 255))
    ]
    for fields, why in (
        ({"references": [image]}, "references: .*IMAGELOOP_EDITOR__KIND"),
        ({"image": image, "mask": black}, "mask: it has no white"),
        ({"image": image, "mask": wide}, "mask: must have the same shape"),
        ({"image": f"pictures/00/{'0' * 64}.png"}, "image: .* no such picture"),
    ):
        with pytest.raises(RunFailed, match=why):
            await client.run("a mug", **fields)
    assert not models.calls


@pytest.mark.parametrize(
    "fault", [REFUSAL, picture(encoded(Pillow.new("RGB", (64, 64))))], ids=["refused", "blank"]
)
async def test_an_old_picture_is_not_accepted_in_place_of_a_change_that_never_came(client, models, fault):
    first = await client.run("a mug", candidates=1)
    models.script("generate", fault)
    rerun = {"id": first.id, "from_round": 2, "change": {"action": "change", "changes": "add a hat"}}
    result = await client.run("a mug", candidates=1, rerun=rerun)

    assert (result.accepted, result.stop_reason) == (
        False,
        "refused" if fault is REFUSAL else "generator_failed",
    )


async def test_a_round_that_is_played_again_is_for_the_latest_change(client, models):
    models.script("generate", models.usual, Answer("no", 401), Answer("no", 401), models.usual)
    hat, zebra = [Review(action="change", changes=words) for words in ("add a hat", "add a zebra")]
    result = await with_changes(client, hat, zebra, candidates=1)

    assert result.best.round == 2 and "add a zebra" in text_of(models.made["refine"][-1])
    assert any("add a zebra" in check.question for check in result.best.checks)


async def test_a_kept_picture_that_passes_can_still_be_changed(client, models):
    models.script("critique", Answer("bad key", 401), models.usual)
    first = await client.run("a mug", candidates=1)
    change = Review(action="change", changes="add a hat")
    result = await with_changes(client, change, candidates=1, rerun={"id": first.id, "from_round": 2})

    assert result.best.parent == first.best.image


@pytest.mark.parametrize("fault", [REFUSAL, Answer("back soon", 503)], ids=["refused", "down"])
async def test_a_mend_that_fails_is_drawn_anew_and_not_tried_again(start_worker, models, fault):
    models.script("critique", answered("red"))
    with Wire(lambda _: fault) as editor:
        client = await start_worker(
            IMAGELOOP_EDITOR__KIND="openai",
            IMAGELOOP_EDITOR__URL=editor.url,
            IMAGELOOP_EDITOR__MODEL="gpt-image-2.6-flare",
            IMAGELOOP_OUTAGE_SECONDS=3600,
        )
        result = await client.run("a cat", candidates=1)

    assert (result.stop_reason, models.count("generate"), len(editor.calls)) == ("max_rounds", 3, 1)
