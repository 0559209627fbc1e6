import asyncio
import json
import re
import shutil
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from imageloop import BadInput, Client
from imageloop.cli.list import list_runs
from imageloop.domain.phrases import standing
from imageloop.storage.manifests import manifest_key
from tests.support.machine import ROOT
from tests.support.stored import store_run


@pytest.fixture
def stored():
    """A client whose home has never had a Temporal, so all its runs are stored ones."""
    client = Client()
    long = "a studio photograph, " * 20 + "of a Café crème"
    store_run(client.archive, "cup", long, ago=40, batch="shop", metadata={"sku": "K-1007"})
    store_run(client.archive, "mug", "a red mug", ago=30, batch="shop", ending="not-accepted")
    store_run(client.archive, "fox", "赤い狐, red", ago=20, ending="failed")
    store_run(client.archive, "hat", "a hat, mug red", ago=10, ending="cancelled")
    return client


async def ids(client, **filters):
    return [run.id for run in (await client.runs(**filters)).runs]


async def all_pages(client, limit, **filters):
    pages = [await client.runs(limit, **filters)]
    while pages[-1].next:
        pages.append(await client.runs(limit, pages[-1].next, **filters))
    return [[run.id for run in page.runs] for page in pages]


async def until_listed(client, wanted, **filters):
    for _ in range(600):
        if (page := await client.runs(**filters)).total == wanted:
            return page
        await asyncio.sleep(0.1)
    raise AssertionError(page)


@pytest.mark.parametrize(
    ("filters", "found"),
    [
        ({}, ["hat", "fox", "mug", "cup"]),
        ({"q": "CAFE  creme"}, ["cup"]),
        ({"q": "k-1007"}, ["cup"]),
        ({"q": "sku=K-1007"}, ["cup"]),
        ({"q": "fox"}, ["fox"]),
        ({"q": "狐"}, ["fox"]),
        ({"q": "red mug"}, ["hat", "mug"]),
        ({"q": '"red mug"'}, ["mug"]),
        ({"q": "%' OR .*"}, []),
        ({"state": "completed"}, ["mug", "cup"]),
        ({"state": "Not accepted"}, ["mug"]),
        ({"state": "waiting for review"}, []),
        ({"state": "failed", "q": "red"}, ["fox"]),
        ({"batch": "shop", "state": "accepted"}, ["cup"]),
        ({"until": datetime.now(UTC) - timedelta(days=1)}, []),
    ],
)
async def test_runs_are_found_by_their_words_state_and_batch(stored, filters, found):
    assert await ids(stored, **filters) == found


async def test_a_page_counts_what_each_state_would_find(stored):
    page = await stored.runs(1, q="red", state="failed")

    assert page.total == 1 and page.runs[0].ended_at
    counted = {state: count for state, count in page.counts.items() if count}
    assert counted == {"all": 3, "completed": 1, "not-accepted": 1, "failed": 1, "cancelled": 1}


async def test_paging_gives_each_run_once_even_those_that_ended_together():
    client, at = Client(), datetime.now(UTC)
    for number in range(7):
        store_run(client.archive, f"run-{number}", at=at)

    pages = await all_pages(client, 3)

    assert list(map(len, pages)) == [3, 3, 1] and len(set().union(*pages)) == 7


@pytest.mark.parametrize("wrong", [{"state": "done"}, {"after": "store:x"}, {"q": "a" * 1001}, {"limit": 0}])
async def test_a_wrong_filter_is_named(wrong):
    with pytest.raises(BadInput, match=f"^{next(iter(wrong))}: "):
        await Client().runs(**wrong)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: b"", lambda data: None])
async def test_a_damaged_or_missing_index_is_made_again(stored, damage):
    store, before = stored.archive.store, await stored.runs()
    for key in list(store.keys("search")):
        data = damage(store.get(key))
        store.delete(key) if data is None else store.put(key, data)

    assert await stored.runs() == before and await Client().runs() == before
    assert all(map(store.get, store.keys("search"))) and len(list(store.keys("search"))) == 4


async def test_a_damaged_manifest_is_named_until_it_is_restored(stored):
    store, key = stored.archive.store, manifest_key("mug")
    whole = store.get(key)
    store.put(key, whole[:100])
    shutil.rmtree(store.root / "search")

    page = await stored.runs()
    assert [run.id for run in page.runs] == ["hat", "fox", "cup"] and key in page.warnings[0]

    store.put(key, whole)
    page = await stored.runs()
    assert page.total == 4 and not page.warnings


async def test_runs_that_the_first_release_stored_are_found():
    client = Client()
    for path in (ROOT / "tests/recorded/format-1").glob("*.manifest.json"):
        result = json.loads(path.read_bytes())["result"]
        client.archive.store.put(
            manifest_key(result["id"], failed=result["state"] == "failed"), path.read_bytes()
        )

    page = await client.runs(100)

    assert page.total == len(list(client.archive.store.keys("runs"))) > 15 and not page.warnings
    assert result["id"] in await ids(client, q=result["id"])


async def test_waiting_runs_are_found_but_leave_room_and_a_terminated_one_stays_listed(client):
    word = uuid.uuid4().hex
    store_run(client.archive, "old", word, ago=60)
    waiting = [await client.start(f"a {word}", review=True, candidates=1) for _ in range(3)]
    await until_listed(client, 3, q=word, state="waiting")

    assert await all_pages(client, 2, q=word) == [[waiting[2], "old"], [waiting[1], waiting[0]]]

    for run_id in waiting:
        await (await client.cluster()).client.get_workflow_handle(run_id).terminate()
    page = await until_listed(client, 3, q=word, state="failed")
    assert {standing(run) for run in page.runs} == {"Terminated"}


def test_the_command_shows_dates_nearness_counts_and_how_to_go_on(stored):
    listed = CliRunner().invoke(list_runs, ["red", "--limit", "2"])
    assert "2 of 3 runs: 1 not accepted, 1 failed, 1 cancelled." in listed.stderr

    more = CliRunner().invoke(list_runs, listed.stderr.partition("More: imageloop list")[2].split())
    assert re.fullmatch(r"mug  \d{4}-\d\d-\d\d \d\d:\d\d  Not accepted  4 of 5  a red mug\n", more.stdout)
