"""One suite for both stores, and workers that share nothing but Temporal and S3."""

import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from imageloop import Unavailable
from imageloop.storage.pruning import find_old
from imageloop.storage.runs import Archive
from imageloop.storage.s3 import S3Store
from imageloop.storage.store import FolderStore
from tests.client.test_customers import delete_a_user_beside_running_work
from tests.support.machine import Machine, free_port
from tests.support.models import hung_up, scored, until
from tests.support.stored import store_run
from tests.support.wire import Answer, Wire


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def store(request, tmp_path, monkeypatch):
    if request.param == "folder":
        return FolderStore(tmp_path / "store")
    for name, value in request.getfixturevalue("s3").items():
        monkeypatch.setenv(name, value)
    return S3Store(f"s3://pictures/{uuid.uuid4()}")


def test_a_value_is_kept_replaced_only_if_asked_and_deleted(store):
    assert store.get("a/b/c") is None and store.put("a/b/c", b"1", replace=False)
    assert not store.put("a/b/c", b"2", replace=False) and store.get("a/b/c") == b"1"
    assert store.put("a/b/c", b"3") and store.get("a/b/c") == b"3"
    assert abs(store.modified("a/b/c") - time.time()) < 60

    store.delete("a/b/c")
    store.delete("a/b/c")
    assert store.get("a/b/c") is None and list(store.keys("a")) == []


def test_keys_come_in_order_from_where_the_last_page_ended(store):
    keys = ["i/1/1", "i/1/2", "i/2/1", "i/3/1"]
    for key in [*reversed(keys), "j/1/1"]:
        store.put(key, b"x")

    assert [list(store.keys("i", after)) for after in ["", *keys]] == [keys[start:] for start in range(5)]


def test_no_update_is_lost(store):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: store.update("t/n", lambda value: (value or b"") + b"x"), range(20)))

    assert store.get("t/n") == b"x" * 20


def test_updating_again_sees_what_others_did_meanwhile(store):
    def add(value):
        if value == b"xx":
            raise ValueError("full")
        return (value or b"") + b"x"

    store.update_again("t/n", add)
    store.put("t/n", b"theirs ")
    store.update_again("t/n", add)
    assert store.get("t/n") == b"theirs x"

    store.delete("t/n")
    store.update_again("t/n", add)
    store.update_again("t/n", add)
    assert store.get("t/n") == b"xx"

    store.put("t/n", b"room ")
    store.update_again("t/n", add)
    assert store.get("t/n") == b"room x"


def test_a_write_that_runs_out_of_room_leaves_nothing_behind(tmp_path):
    resource = pytest.importorskip("resource")
    store, limits = FolderStore(tmp_path / "store"), resource.getrlimit(resource.RLIMIT_FSIZE)
    store.put("a/b", b"whole")
    resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_000, limits[1]))
    try:
        with pytest.raises(Unavailable, match="IMAGELOOP_HOME"):
            store.put("a/b", bytes(6_000_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert [path.read_bytes() for path in store.root.rglob("*") if path.is_file()] == [b"whole"]


def test_an_s3_that_is_down_is_named(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")

    with pytest.raises(Unavailable, match=r"s3://pictures failed.*IMAGELOOP_STORE"):
        S3Store("s3://pictures").get("a")


@pytest.mark.parametrize(("busy_seconds", "replace"), [(1, False), (1, True), (60, True)])
def test_an_s3_that_allows_one_write_a_second_is_waited_for(monkeypatch, busy_seconds, replace):
    def respond(call):
        busy = call.at < wire.calls[0].at + busy_seconds
        return Answer("", 429) if busy else Answer(headers={"ETag": '"1"'})

    with Wire(respond) as wire:
        monkeypatch.setenv("AWS_ENDPOINT", wire.url)
        monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
        store = S3Store("s3://pictures")
        if busy_seconds == 1:
            assert store.put("a", b"1", replace=replace)
        else:
            with pytest.raises(Unavailable, match=r"is busy[^_]*$"):
                store.put("a", b"1")


@pytest.mark.slow
def test_workers_that_share_only_temporal_and_s3_finish_each_others_runs(s3, machine, models, tmp_path):
    shared = {"TEMPORAL_ADDRESS": machine.temporal(), "IMAGELOOP_STORE": f"s3://pictures/{uuid.uuid4()}"} | s3
    models.script("critique", scored(0.1), lambda call: hung_up(call, 60) and None, scored(0.9))
    with (
        Machine(tmp_path / "first", **shared, **models.environment) as first,
        Machine(tmp_path / "second", **shared, **models.environment) as second,
        Machine(tmp_path / "laptop", **shared) as laptop,
    ):
        doomed = first.worker()
        run = laptop.spawn("run", "a cat", "--strategy", "classic", "--json")
        until(lambda: models.count("critique") == 2, 90)
        doomed.kill()
        second.worker()

        assert run.finished().json["best"]["round"] == 2 and models.count("generate") == 2
        assert [each["id"] for each in laptop.run("list", "--json").json] == [run.json["id"]]
        assert not list(tmp_path.glob("*/home/pictures"))


def test_a_worker_that_only_draws_needs_no_other_settings(machine, models, tmp_path):
    shared = {"TEMPORAL_ADDRESS": machine.temporal(), "IMAGELOOP_HOME": str(tmp_path / "shared")}
    drawing = {name: value for name, value in models.environment.items() if "GENERATOR" in name}
    others = {name: value for name, value in models.environment.items() if name not in drawing}
    with (
        Machine(tmp_path / "cpu", **shared, **others) as cpu,
        Machine(tmp_path / "gpu", **shared, **drawing) as gpu,
    ):
        cpu.worker("--role", "loop", "--role", "refiner", "--role", "critic")
        drawer = gpu.worker("--role", "generator")

        assert cpu.run("run", "a cat").returncode == 0
        assert '"step": "generate"' in drawer.err and '"step": "critique"' not in drawer.err


def test_a_write_syncs_its_file_and_then_every_folder_that_leads_to_it(tmp_path, monkeypatch):
    synced, sync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda handle: synced.append(os.fstat(handle).st_ino) or sync(handle))
    FolderStore(tmp_path).put("a/b/c", b"1")

    assert synced[-4:] == [(tmp_path / name).stat().st_ino for name in ("a/b/c", ".", "a", "a/b")]


def test_a_value_is_moved_and_its_version_changes_with_it(store):
    store.put("a/b", b"1")
    before = store.versions("a")
    store.put("a/b", b"2")
    assert before.keys() == {"a/b"} and store.versions("a") != before

    store.move("a/b", "a/c")
    store.move("a/b", "a/c")
    assert (store.get("a/c"), store.modified("a/b")) == (b"2", None)


def test_runs_are_indexed_and_pruned(store):
    archive = Archive(store)
    kept, *_ = (store_run(archive, f"run-{age}", ago=age) for age in (1, 1000, 2000))
    store.put(next(store.keys("search")), b"damaged")
    assert len(Archive(store).index.read().entries) == 3

    find_old(archive, time.time() - 500, []).carry_out()

    assert list(Archive(store).index.read().entries) == ["run-1"]
    assert list(store.keys("pictures")) == [kept.result.best.image.uri]


@pytest.mark.slow
async def test_a_user_is_deleted_whole_from_s3(s3, start_worker, models):
    client = await start_worker(**s3, IMAGELOOP_STORE=f"s3://pictures/{uuid.uuid4()}")
    await delete_a_user_beside_running_work(client, models)
