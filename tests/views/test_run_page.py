"""What a run's page and its report say, for runs made up of events."""

import re
from datetime import UTC, datetime
from html import unescape

import pytest

from imageloop import pictures
from imageloop.domain.events import (
    AwaitingReview,
    Drawn,
    Ended,
    Judged,
    Listed,
    Problem,
    Prompted,
    Reviewed,
    Started,
)
from imageloop.domain.messages import Manifest
from imageloop.domain.request import Region, Request, Review
from imageloop.domain.result import Box, Usage
from imageloop.domain.run import Run
from imageloop.domain.setup import Editing, Setup
from imageloop.gateway.pages.forms import Form
from imageloop.gateway.pages.home import titles
from imageloop.views.render import page
from imageloop.views.run_view import RunView, download_name, word_diff
from tests.support.machine import ROOT
from tests.support.wire import png

FIRST, SECOND = (pictures.describe(png(name)) for name in ("first", "second"))
CORNER = Region(left=0.1, top=0.2, right=0.5, bottom=0.6)
CORNER_STYLE = "left: 10.00%; top: 20.00%; right: 50.00%; bottom: 40.00%"
WAITS = AwaitingReview(round=1)
RECORDED = sorted((ROOT / "tests" / "recorded" / "format-1").glob("*.manifest.json"))


def started(round=1, setup=None, **fields):
    request = Request(**{"prompt": "a red cat"} | fields)
    at = datetime(2027, 1, 31, 9, 30, tzinfo=UTC)
    return Started(request=request, round=round, format=2, setup=setup or Setup(), at=at)


def played(round=1, odds=(1, 1), image=FIRST, parent=None, **judged):
    score = min(odds)
    return [
        Listed(round=round, questions=[f"Check {number}?" for number in range(len(odds))]),
        Drawn(round=round, slot=1, seed=7, image=image, parent=parent, model="painter-1"),
        Judged(round=round, slot=1, score=score, probabilities=odds, default_threshold=0.5, **judged),
    ]


def html_of(*events, **status):
    view = RunView(Run("r", events).status().model_copy(update=status), list(events))
    return page("run", view=view, form=Form())


def text_of(*events, **status):
    main = html_of(*events, **status).partition("<main>")[2]
    return " ".join(unescape(re.sub("<[^>]*>", "", main.replace("</p>", " "))).split())


def test_the_prompts_changes_are_shown_word_by_word():
    assert word_diff("a red cat, day", "a red cat, night, rain") == [
        ("same", "a red cat,"),
        ("del", "day"),
        ("ins", "night, rain"),
    ]


def test_a_miss_shows_how_near_it_came_who_drew_and_judged_it_and_the_cost():
    spent = Usage(images=3, cost=0.12)
    events = played(odds=(1, 1, 0, 1, 1), model="judge-2", spent=spent)
    text = text_of(started(), *events, Ended(state="completed", stop_reason="max_rounds"))

    for words in ("The closest it came", "4 of 5", "drawn by painter-1", "judged by judge-2", "cost 0.12"):
        assert words in text
    assert "includes 2 draws stopped early" in text


def test_the_locators_boxes_are_drawn_with_their_labels_as_text():
    html = html_of(started(), *played(boxes=[Box(label="<cat>", score=0.9, region=CORNER)]))

    assert html.count(f'class="box found" style="{CORNER_STYLE}"><span>&lt;cat&gt;') == 2


def test_an_edit_stands_beside_its_parent_with_the_reviewers_words_and_box():
    change = Review(action="change", changes="add a hat", round=1, slot=1, box=CORNER)
    events = [
        started(),
        *played(),
        WAITS,
        Reviewed(round=1, review=change),
        *played(2, image=SECOND, parent=FIRST),
    ]
    card = re.search(r'<li class="card best edit">.*?</li>', html_of(*events), re.S)[0]

    assert card.index(FIRST.uri) < card.index(CORNER_STYLE) < card.index(SECOND.uri)
    assert "A reviewer asked, of picture 1.1: add a hat" in text_of(*events)


@pytest.mark.parametrize("edits", [False, True])
def test_a_reviewer_is_told_beforehand_if_a_change_is_drawn_anew(edits):
    text = text_of(started(setup=Setup(editing=Editing(mask=edits))), *played(), WAITS)

    assert ("will be drawn anew" in text, "Drag a box" in text) == (not edits, edits)


def test_a_run_out_of_budget_offers_no_change():
    text = text_of(started(max_images=1), *played(), WAITS)

    assert "Approve" in text and "should change" not in text and "used up its budget" in text


@pytest.mark.parametrize(
    ("sent", "says"),
    [
        ({"answer": Review(action="change", changes="add a hat")}, "Answered"),
        ({"cancelling": True}, "Cancelling"),
    ],
)
def test_what_no_worker_has_acted_on_leaves_no_live_buttons(sent, says):
    text = text_of(started(), *played(), WAITS, waiting_for_worker=True, **sent)

    assert (
        f"{says}: waiting for a worker" in text and "Approve" not in text and "Waiting for review" not in text
    )


def test_a_picture_that_passed_is_not_called_the_closest_after_a_cancel():
    text = text_of(started(), *played(), WAITS, Ended(state="cancelled", stop_reason="cancelled"))

    assert "Cancelled" in text and "It passed its checks" in text and "closest" not in text


def test_a_reruns_kept_rounds_are_marked_and_counted_apart():
    kept = [started(), *played(1, odds=(0, 1)), *played(2, odds=(0, 1))]
    text = text_of(*kept, started(3, rerun={"id": "old", "from_round": 3}), *played(3))

    assert re.findall(r"Round (\d) Kept", text) == ["1", "2"] and "A rerun ofold, from round 3" in text
    assert re.search("1 round, 1 picture, .*; and 2 kept rounds with 2 pictures", text)


@pytest.mark.parametrize("kind", ["refused", "failed", "blank"])
def test_a_round_that_drew_nothing_shows_its_prompt(kind):
    problem = Problem(round=1, slot=1, role="generator", kind=kind, message="No picture came.")
    text = text_of(started(), Prompted(round=1, prompt="a refined cat"), problem)

    assert "Round 1 No picture came. a refined cat" in text


def test_the_request_and_its_date_are_shown_but_not_the_webhooks_address():
    hook = "https://shop.example/hook?key=secret"
    text = text_of(started(size="16:9", checks=["Is it calm?"], threshold=[0.9, 0.5], callback_url=hook))

    for words in ("Size or ratio 16:9", "Your own checks Is it calm?", "0.9, 0.5", "31 Jan 2027, 09:30 UTC"):
        assert words in text
    assert "secret" not in text


@pytest.mark.parametrize(
    ("run_id", "prompt", "name"),
    [
        ("sku-1042", "a cat", "sku-1042.png"),
        ("20270131-093000-abc123", "A red cat, in the rain!", "a-red-cat-in-the-rain-abc123.png"),
        ("20270131-093000-abc123", '../"猫"\r\n', "猫-abc123.png"),
    ],
)
def test_a_download_is_named_by_the_users_id_or_else_the_prompt(run_id, prompt, name):
    status = Run(run_id, [started(prompt=prompt), *played(), *played(2, odds=(0, 0))]).status()

    assert download_name(status, status.best) == name
    assert download_name(status, status.rounds[1].candidates[0]) == name.replace(".png", "-2.1.png")


@pytest.mark.parametrize(
    "opening", ["Studio photo on white, in soft light, " * 9, "白い背景のスタジオ写真" * 30]
)
def test_cards_keep_the_words_that_differ(opening):
    mug, hat, cat = titles([f"{opening}a blue mug", f"{opening}a red hat", "a cat"])

    assert "blue mug" in mug[:60] and "red hat" in hat[:60] and cat == "a cat"


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.name.split(".")[0])
def test_a_run_that_the_first_release_stored_is_shown_whole(path):
    stored = Manifest.model_validate_json(path.read_bytes())
    view = RunView(stored.result, stored.events)
    html = page("run", view=view, form=Form())

    assert all(each.image.uri in html for round in stored.result.rounds for each in round.candidates)
    assert stored.result.id in html and all(each.prompt for each in view.rounds if each.candidates)
