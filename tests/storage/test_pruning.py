"""`prune` on a store alone. tests/client/test_pruning.py has it beside real runs."""

import os
import time

import pytest

from imageloop import NotFound
from imageloop.domain.batch.outcomes import RunReport, after
from imageloop.domain.batch.record import Batch, Row
from imageloop.storage.accounts import Account
from imageloop.storage.batches import Records, latest
from imageloop.storage.manifests import manifest_key
from imageloop.storage.pruning import Try, find_old
from imageloop.storage.runs import Archive, work_folder
from imageloop.storage.store import FolderStore
from tests.support.stored import manifest_of, store_picture, store_run

DAY = 86400


@pytest.fixture
def archive(tmp_path):
    return Archive(FolderStore(tmp_path / "store"))


def found(archive, age=0, unstored=(), **options):
    return find_old(archive, time.time() - age, unstored, **options)


def aged(archive, key, seconds):
    os.utime(archive.store.root / key, (time.time() - seconds,) * 2)


def pictures(archive):
    return set(archive.store.keys("pictures"))


def unfinished(archive, run_id, age):
    """The work of a run that has no manifest."""
    image, key = store_picture(archive, run_id), f"{work_folder(run_id)}/try-1/generate-1-1-0.json"
    archive.store.put(key, image.model_dump_json().encode())
    aged(archive, key, age)
    return image.uri


def test_an_old_run_leaves_nothing_behind_but_the_pictures_that_others_use(archive):
    shared = store_picture(archive, "shared").uri
    store_run(archive, "old", "a secret", ago=100, image=shared)
    young = store_run(archive, "young", references=[shared])
    archive.store.put("index/1/2/3/4.json", b"a secret")

    found(archive, 50).carry_out()

    assert pictures(archive) == {shared, young.result.best.image.uri}
    assert list(archive.index.read().entries) == ["young"] and not list(archive.store.keys("index"))


def test_an_upload_that_nothing_names_is_kept_for_a_day_at_least(archive):
    fresh, stale = (store_picture(archive, name).uri for name in ("fresh", "stale"))
    aged(archive, stale, 2 * DAY)

    assert found(archive, 3 * DAY).pictures == set()
    found(archive).carry_out()
    assert pictures(archive) == {fresh}


def test_a_picture_that_is_uploaded_again_outlives_the_run_that_had_it(archive):
    uri = store_run(archive, "old", ago=100).result.best.image.uri
    archive.keep_picture(uri, archive.picture(uri))

    found(archive).carry_out()

    assert archive.manifest("old") is None and pictures(archive) == {uri}


@pytest.mark.parametrize("wanted", ["held", "drawn again"])
def test_a_picture_that_is_wanted_at_any_moment_of_a_prune_is_whole_or_said_to_be_gone(tmp_path, wanted):
    class Interrupted(FolderStore):
        """Before its call number `moment`, a run comes in."""

        calls = 0

        def _reported(self):
            self.calls += 1
            if self.calls == moment:
                outcomes.append(archive.hold([uri]) if wanted == "held" else archive.keep_picture(uri, data))
            return super()._reported()

    outcomes, moment = [], 0
    while len(outcomes) == moment:
        archive, moment = Archive(FolderStore(tmp_path / str(moment))), moment + 1
        uri = store_run(archive, "old", ago=100).result.best.image.uri
        data = archive.picture(uri)
        found(Archive(Interrupted(archive.store.root))).carry_out()

        is_gone = len(outcomes) < moment or outcomes[-1] == [uri]
        assert pictures(archive) == (set() if is_gone else {uri}), moment
    assert moment > 20 and not outcomes[0]


def test_what_a_killed_prune_had_set_aside_is_still_read_and_is_put_back(archive):
    uri = store_run(archive, "young").result.best.image.uri
    archive.store.move(uri, f"{uri}.going")

    assert archive.picture(uri)
    found(archive, 50).carry_out()
    assert pictures(archive) == {uri}


def test_a_failed_id_that_fails_again_during_a_prune_stays(archive):
    store_run(archive, "again", ending="failed", ago=100)
    pruning = found(archive)
    again = archive.save(manifest_of("again", store_picture(archive, "again"), ending="failed"))
    pruning.carry_out()

    assert not pruning.runs and archive.manifest("again", failed=True) == again
    assert archive.picture(again.result.best.image.uri)


def enter(archive, run_id, began_by, execution):
    account = Account(archive.store, f"{work_folder(run_id)}/{began_by}", execution=execution)
    account.open("a cat", seed=1)
    return account.key


@pytest.mark.parametrize("during", [False, True])
def test_a_failed_id_that_goes_on_in_its_old_folder_keeps_its_work(archive, during):
    store_run(archive, "again", ending="failed", ago=100)
    account, pruning = enter(archive, "again", "e", "e"), found(archive, 50, None)
    assert [run.id for run in pruning.runs] == ["again"]

    enter(archive, "again", "e", "second")
    (pruning if during else found(archive, 50, None)).carry_out()

    assert archive.store.get(account) and len(pictures(archive)) == 1


def test_a_run_that_ended_in_an_earlier_trys_folder_is_pruned_like_any_other(archive):
    store_run(archive, "again", ago=100)
    for execution in ("first", "e"):
        enter(archive, "again", "first", execution)

    found(archive, 50, None).carry_out()

    assert archive.manifest("again") is None and not list(archive.store.keys("work"))


def test_a_run_with_no_manifest_goes_only_once_it_has_surely_ended(archive):
    ages = {"open": 9 * DAY, "terminated": 100, "just begun": 1, "forgotten": 9 * DAY}
    uris = {run_id: unfinished(archive, run_id, age) for run_id, age in ages.items()}
    listed = [Try("open", "try-1", None), Try("terminated", "try-1", time.time() - 50)]

    assert found(archive, unstored=None).pictures == set()
    assert found(archive, unstored=listed, sole=False).pictures == {uris["terminated"]}
    found(archive, unstored=listed).carry_out()
    assert (
        pictures(archive) == {uris["open"], uris["just begun"]} and len(list(archive.store.keys("work"))) == 2
    )


def test_an_ended_batch_keeps_its_pictures_until_it_is_old_itself_and_unchanged(archive):
    run = store_run(archive, "mug", ago=3 * DAY)
    row = after(Row(number=2, id="mug", request=run.request), RunReport(run.result, run.events))
    batch = Batch(id="shop", name="shop", created_at=run.events[0].at, rows=[row])
    records = Records(archive.store)
    records.update("shop", lambda batch: batch, missing=batch)
    find_old(archive, time.time() - DAY, []).carry_out()
    assert pictures(archive) == {row.outcome.image.uri} and not archive.manifest("mug")

    for key in ("batches/shop.json", row.outcome.image.uri):
        aged(archive, key, 3 * DAY)
    found = find_old(archive, time.time() - DAY, [])
    records.update("shop", lambda batch: batch.updated(name="changed meanwhile"))
    found.carry_out()
    assert pictures(archive) and records.get("shop")

    find_old(archive, time.time(), []).carry_out()
    assert not pictures(archive) and not latest(archive.store) and not list(archive.store.keys("batch-rows"))


def test_a_damaged_manifest_is_named_and_keeps_its_pictures_while_the_rest_is_pruned(archive):
    kept, gone = (store_run(archive, run_id, ago=100).result.best.image.uri for run_id in ("hurt", "whole"))
    aged(archive, kept, 2 * DAY)
    archive.store.put(manifest_key("hurt"), archive.store.get(manifest_key("hurt"))[:-20] + b"\xff")

    (pruning := found(archive)).carry_out()

    assert [run.id for run in pruning.runs] == ["whole"] and manifest_key("hurt") in pruning.warnings[0]
    assert archive.picture(kept)
    with pytest.raises(NotFound):
        archive.picture(gone)


def test_a_sheet_that_waits_between_two_forms_stays_for_a_day(archive):
    records = Records(archive.store)
    old, new = (records.add_file("form", data) for data in (b"old", b"new"))
    aged(archive, f"batch-rows/form/{old}", 2 * DAY)
    found(archive).carry_out()
    assert (records.file("form", old), records.file("form", new)) == (None, b"new")
