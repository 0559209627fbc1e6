"""Where a batch meets budgets, `prune`, redos, picks, reruns and reviews."""

import asyncio
import shutil
import threading
import time
from pathlib import Path

import pytest

from imageloop import BadInput
from imageloop.batches import actions
from imageloop.batches.folder import Folder
from imageloop.client.pruning import prune
from imageloop.domain.events import Ended
from imageloop.domain.request import Review
from imageloop.providers.service import Limits
from tests.batches.test_delivery import SHEET
from tests.batches.test_pacing import rows
from tests.support.models import answered
from tests.support.wire import Answer
from tests.workflows.test_recorded import RECORDED


def pick(round_number):
    return Review(action="approve", round=round_number, slot=1)


async def test_a_budget_stays_until_it_is_lifted_in_so_many_words(desk_with, models):
    desk = await desk_with(IMAGELOOP_GENERATOR__PRICE=1)
    await desk.go(rows(6), max_cost=3)
    assert (await desk.go(rows(6))).spent == models.count("generate") == 3
    assert (await desk.go(rows(6), max_cost="none")).spent == 6


async def test_more_rounds_are_only_for_the_rows_that_missed(desk, models):
    models.script("critique", answered(), answered("cat"))
    await desk.go(rows(2), parallel=1, max_rounds=1)
    accepted = {name: each for name, each in desk.pictures().items() if "/" not in name}
    assert len(accepted) == 1 and desk.drawn().total() == 2

    models.script("critique", answered())
    assert (await desk.go(rows(2), max_rounds=5, max_images=9)).counts == {"accepted": 2}
    assert desk.drawn().total() == 1 and accepted.items() <= desk.pictures().items()

    assert (await desk.go(rows(2), max_rounds=1)).counts == {"accepted": 2} and not desk.drawn()


async def test_a_row_that_waits_for_review_keeps_waiting_when_the_search_changes(desk):
    before = (await desk.go(rows(1), review=True)).rows[0].open_run
    assert (await desk.go(rows(1), review=True, candidates=2)).rows[0].open_run == before
    assert desk.drawn().total() == 1


async def test_a_budget_holds_a_generator_that_has_no_price_beside_priced_models(desk_with, models):
    desk = await desk_with(IMAGELOOP_MODELS__CHEAP__PRICE=1)
    assert "IMAGELOOP_GENERATOR__PRICE" in (await desk.go(rows(1), max_cost=5)).stopped
    assert not desk.drawn()
    assert (await desk.go(rows(1), model="cheap")).spent == 1


async def test_a_rows_box_is_refused_where_nothing_edits(desk_with, models):
    desk = await desk_with(IMAGELOOP_GENERATOR__EDITS="none")
    batch = await desk.go(rows(1))
    change = Review(action="change", changes="blue", box={"left": 0, "top": 0, "right": 0.5, "bottom": 0.5})
    with pytest.raises(BadInput, match="box: this run's models can't edit"):
        await actions.review(desk.client, batch.id, batch.rows[0].id, None, change)


async def test_a_rows_budget_holds_over_all_its_tries_until_a_redo(desk_with, models):
    desk = await desk_with(IMAGELOOP_GENERATOR__ATTEMPTS=1)
    models.script("generate", Answer("broken", 500))
    for _ in range(3):
        await desk.go(rows(1), max_images=2)
    assert models.count("generate") == 2 and "max_images is used up" in desk.results()["@0"]["problem"]

    models.script("generate", models.usual)
    assert (await desk.go(rows(1), max_images=2, redo=["@0"])).counts == {"accepted": 1}


@pytest.mark.parametrize(
    ("critic", "standing"), [(answered(), "accepted"), (answered("cat"), "not-accepted")]
)
async def test_a_row_with_no_picture_left_to_draw_still_has_its_own_judged(desk, models, critic, standing):
    models.script("critique", Answer("no", 401), critic)
    assert (await desk.go(rows(1), max_images=1)).counts == {"failed": 1}
    assert (await desk.go(rows(1), max_images=1)).counts == {standing: 1} and models.count("generate") == 1


async def test_prune_at_any_moment_loses_nothing(desk, models):
    going = asyncio.create_task(desk.go(rows(30), parallel=4))
    while not going.done():
        await prune(desk.client, time.time())
        await asyncio.sleep(0.1)

    assert (await going).counts == {"accepted": 30} and len(desk.pictures()) == models.count("generate") == 30


async def test_prune_keeps_a_batch_until_its_folder_has_it_all(desk, models):
    batch = await desk.go(SHEET)
    await actions.redo(desk.client, batch.id, desk.id("@mug"))
    redone = (await desk.ended()).rows[0].outcome.image
    assert "until its command has filled" in (await prune(desk.client, time.time())).warnings[0]

    await desk.go(SHEET)
    assert desk.pictures()["@mug.png"] == redone.sha256 and models.count("generate") == 3
    assert len((await prune(desk.client, time.time())).runs) == 3
    assert not list(desk.client.archive.store.keys("batch-rows"))


async def test_removals_are_named_first_and_no_delivered_picture_is_destroyed(desk):
    await desk.go(SHEET)
    spring, _ = desk.pictures(), desk.drawn()
    await desk.go("id,prompt\n@mug,a cup\n")
    assert desk.id("no longer has 1 row: @hat.") in desk.said[0] and desk.removed() == set(spring.values())

    summer, _ = desk.pictures(), desk.drawn()
    await prune(desk.client, time.time())
    await desk.go(SHEET)
    assert desk.pictures() == spring and not desk.drawn() and desk.removed() == set(summer.values())


async def test_only_a_rerun_of_the_same_request_is_delivered_and_only_in_its_own_batch(desk):
    await desk.go(SHEET)
    await desk.go(SHEET, "sharing")
    client, before = desk.client, desk.pictures()
    await client.result(await client.submit(await client.rerun_request(desk.id("@mug"), 1, prompt="a dog")))
    first = await client.result(await client.submit(await client.rerun_request(desk.id("@hat"), 1)))
    second = await client.result(await client.submit(await client.rerun_request(first.id, 1)))

    for out in ("out", "sharing"):
        await desk.go(SHEET, out)
    assert desk.pictures() == before | {"@hat.png": second.best.image.sha256}
    assert desk.pictures("sharing") == before


async def test_a_redo_that_misses_leaves_the_accepted_picture_and_can_be_picked(desk, models):
    await desk.go(SHEET)
    before = desk.pictures()
    models.script("critique", answered("cat"))
    batch = await desk.go(SHEET, redo=["@mug"])
    assert desk.pictures() == before and "@mug~2, was not accepted" in desk.results()["@mug"]["problem"]

    await actions.review(desk.client, batch.id, desk.id("@mug"), desk.id("@mug~2"), pick(2))
    await desk.go(SHEET)
    assert desk.results()["@mug"]["run"] == "@mug~2" and desk.removed() == {before["@mug.png"]}


@pytest.mark.parametrize("later_run", ["@mug", "@mug~2"])
async def test_a_withdrawn_pick_is_the_chosen_picture_nowhere(desk, models, later_run):
    models.script("critique", answered("cat"))
    client, mug, sheet = desk.client, desk.id("@mug"), "id,prompt\n@mug,a mug\n"
    await desk.go(sheet)
    batch = await desk.go(sheet, redo=["@mug"], review=True)
    await actions.review(client, batch.id, mug, desk.id("@mug~2"), pick(2))
    await desk.ended()
    await actions.review(client, batch.id, mug, desk.id(later_run), pick(1))

    runs = {name: await client.status(desk.id(name)) for name in ("@mug", "@mug~2")}
    assert [name for name, run in runs.items() if run.accepted or run.review == "approved"] == [later_run]
    listed = (await client.runs(q=desk.prefix, state="accepted")).runs
    await desk.go(sheet, "new")
    chosen = runs[later_run].best
    assert chosen.round == 1 and [run.image for run in listed] == [chosen.image]
    assert desk.pictures("new") == {"@mug.png": chosen.image.sha256}


async def test_a_change_stays_an_edit_of_the_chosen_picture(desk, models):
    batch = await desk.go("id,prompt\n@mug,a mug\n", max_rounds=3, mend=False)
    models.script("critique", answered("cat"))
    await actions.review(
        desk.client, batch.id, desk.id("@mug"), None, Review(action="change", changes="blue")
    )
    await desk.ended()

    rounds = (await desk.client.status(desk.id("@mug~2"))).rounds
    assert [each.candidates[0].parent for each in rounds[1:]] == [batch.rows[0].outcome.image] * 3


async def test_rows_that_leave_the_table_at_their_review_are_cancelled_and_come_back_for_nothing(desk):
    await desk.go(SHEET, review=True)
    await desk.go("id,prompt\n@mug,a cup\n", review=True)
    assert [(await desk.client.status(desk.id(name))).state for name in ("@mug", "@hat")] == ["cancelled"] * 2

    desk.drawn()
    assert (await desk.go(SHEET, review=True)).counts == {"review": 2} and not desk.drawn()


async def test_no_file_is_written_and_no_lock_is_waited_for_on_the_event_loop(desk, monkeypatch, tmp_path):
    threads = set()
    for owner, name in ((Folder, "_write"), (Folder, "_move"), (Limits, "_recent_calls")):
        real = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *given, real=real: threads.add(threading.current_thread()) or real(*given)
        )
    await desk.go(SHEET)
    await desk.go(SHEET, redo=["@mug"])
    role = desk.client.settings.role("critic").model_copy(update={"rate_per_minute": 600})
    async with Limits(role, tmp_path).turn():
        assert len(threads) > 1 and threading.current_thread() not in threads


def test_an_event_reads_no_clock():
    assert Ended(state="failed").at.year == 1970


async def test_format_2s_records_and_folders_open_whole(desk, models):
    shutil.copytree(RECORDED / "format-2/batches", ".", dirs_exist_ok=True)
    before = desk.pictures("spring")
    sheet = Path("spring.csv").read_text()
    batch = await desk.go(sheet, "spring", max_rounds=1)
    assert (batch.counts, batch.spent, batch.max_cost) == ({"accepted": 2, "not-accepted": 1}, 0.4, 5)
    assert desk.pictures("spring") == before

    await desk.go(sheet.replace("a cap", "a hat"), "spring", max_rounds=1)
    assert desk.results("spring")["hat"]["run"] == "hat" and not models.count()
    half_done = await desk.client.batch(Folder(desk.client, Path("summer"), print).read().id)
    assert half_done.counts == {"accepted": 1, "review": 2, "drawing": 1, "held": 1}


async def test_a_budget_that_no_price_can_hold_stops_the_batch(desk, desk_with, models):
    priced = await desk_with(IMAGELOOP_GENERATOR__PRICE=1)
    priced.prefix = desk.prefix
    await priced.go(rows(3), max_cost=1)

    assert "no price is known" in (await desk.go(rows(3))).stopped and models.count("generate") == 1


async def test_a_copy_of_a_folder_cancels_none_of_the_originals_runs(desk):
    await desk.go(SHEET, review=True)
    shutil.copytree("out", "copy")
    await desk.go("id,prompt\n@cap,a cap\n", "copy")

    assert (await desk.client.status(desk.id("@mug"))).review == "waiting"


async def test_a_review_counts_in_the_cost_and_its_change_gets_a_new_share_of_the_budget(desk_with, models):
    desk = await desk_with(IMAGELOOP_GENERATOR__PRICE=1)
    batch = await desk.go(rows(1), review=True, max_rounds=1, max_cost=10)
    assert batch.cost == 1 and desk.results()["@0"]["cost"] == "1.0"

    await actions.review(desk.client, batch.id, desk.id("@0"), None, Review(action="change", changes="blue"))
    changed = await desk.client.status((batch := await desk.ended()).rows[0].open_run)
    assert (batch.counts, batch.cost, changed.best.changes) == ({"review": 1}, 2, ["blue"])
