"""`imageloop batch`, as a real command."""

import asyncio
import csv
import json
import signal
import threading
from contextlib import suppress

import httpx
import pytest

from imageloop import NotFound
from imageloop.batches.sheet import read_sheet
from imageloop.batches.tables import TableFile
from tests.support.machine import Machine
from tests.support.models import answered, hung_up, until
from tests.support.wire import Answer, png


def test_a_batch_sorts_its_pictures_outlives_a_failed_row_and_pays_once(machine, models):
    def draw(call):
        return Answer("no", 403) if "doomed" in call.json["prompt"] else models.usual(call)

    models.script("generate", draw)
    models.script("critique", answered("unicorn"))
    (machine.folder / "ideas.csv").write_text(
        "id,prompt,sku,checks\n../up,a cat,=1+1,\nmiss,a unicorn <b>,,Is it a unicorn?\nbad,doomed,,\n"
    )
    command = ("batch", "ideas.csv", "--out", "out", "--json", "--refine", "never", "--candidates", 1)
    first = machine.run(*command)

    results = [json.loads(line) for line in first.out.splitlines()]
    assert first.returncode == 1 and [each["id"] for each in results] == ["../up", "miss", "bad"]
    assert [each["state"] for each in results] == ["completed", "completed", "failed"]
    assert "row 4 (bad): Failed" in first.err
    out = machine.folder / "out"
    table = list(csv.DictReader((out / "results.csv").open(encoding="utf-8-sig")))
    assert (table[0]["sku"], table[1]["file"]) == ("'=1+1", "not-accepted/miss.png") and "403" in table[2][
        "problem"
    ]
    assert {path.relative_to(out).as_posix() for path in out.rglob("*.png")} == {
        row["file"] for row in table[:2]
    }
    sheet = (out / "contact-sheet.html").read_text(encoding="utf-8")
    assert sheet.index("a unicorn &lt;b&gt;") < sheet.index("a cat")

    models.made.clear()
    models.script("generate", models.usual)
    assert machine.run(*command).returncode == 3 and models.count("generate") == 1


def test_one_wrong_row_starts_nothing(machine, models):
    (machine.folder / "ideas.csv").write_text("prompt,seed\na cat,1\na dog,x\na cow,-1\n")
    batch = machine.run("batch", "ideas.csv", "--out", "out")

    assert batch.returncode == 2 and "row 3, column seed" in batch.err and "row 4, column seed" in batch.err
    assert not models.calls


def test_a_code_page_that_was_taken_is_said_and_another_can_be_named(machine):
    (machine.folder / "ideas.csv").write_bytes("prompt,seed\na café,x\n".encode("cp1252"))
    assert "read as cp1252" in machine.run("batch", "ideas.csv", "--out", "out").err

    sheet = read_sheet(TableFile("ideas.csv", "prompt\nрыжий кот\n".encode("cp1251"), "cp1251"))
    assert sheet.table.rows[0].cells == {"prompt": "рыжий кот"}


@pytest.mark.slow
def test_rows_that_wait_for_review_make_room_and_are_collected_later(machine):
    (machine.folder / "ideas.csv").write_text("id,prompt\na,a cat\nb,a dog\n")
    command = ("batch", "ideas.csv", "--out", "out", "--review", "--parallel", 1)
    machine.worker()
    assert "2 waiting for review" in machine.run(*command).err

    machine.run("review", "b", "--approve")
    assert machine.run(*command).returncode == 3
    assert [path.name for path in (machine.folder / "out").rglob("*.png")] == ["b.png"]


async def test_an_interactive_run_goes_before_a_batchs_backlog(start_worker, models):
    client = await start_worker(IMAGELOOP_GENERATOR__CONCURRENCY=1, IMAGELOOP_SEARCH_ATTRIBUTES=True)
    release = threading.Event()
    models.script("generate", lambda call: release.wait(60) and models.usual(call))
    cluster = await client.cluster()

    async def queued(run_id):
        async with asyncio.timeout(60):
            while True:
                with suppress(NotFound):
                    if (await cluster.vitals(run_id)).activities:
                        return run_id
                await asyncio.sleep(0.05)

    plain = {"refine": "never", "strategy": "classic"}
    rows = [{"id": f"backlog-{row}", "prompt": f"row {row}"} for row in range(12)]
    batch = {"name": "ideas.csv", "rows": rows, "defaults": plain}
    await cluster.client.start_workflow("ImageBatch", batch, id="backlog", task_queue=client.queue)
    run_ids = [await queued(row["id"]) for row in rows] + [
        await queued(await client.start("urgent", **plain))
    ]
    await asyncio.sleep(0.5)
    release.set()
    await asyncio.gather(*map(client.result, run_ids))

    assert [call.json["prompt"] for call in models.made["generate"]].index("urgent") <= 3
    query = "ImageLoopBatch = 'ideas.csv' AND ImageLoopOutcome = 'accepted'"
    while (await cluster.client.count_workflows(query)).count < 12:
        await asyncio.sleep(0.1)


@pytest.mark.slow
def test_a_batch_that_is_killed_half_way_ends_with_every_row_done_once(tmp_path):
    rows = 200
    with Machine(tmp_path, IMAGELOOP_PROFILE="sandbox") as machine:
        (tmp_path / "ideas.txt").write_text("".join(f"a red circle, number {row}\n" for row in range(rows)))
        command = ("batch", "ideas.txt", "--out", "out", "--size", "256x256", "--json")
        first = machine.spawn(*command)
        until(lambda: len(first.out.splitlines()) > rows // 2, 300)
        first.kill()
        machine.kill_server()
        second = machine.spawn(*command).finished(300)

    done, results = first.out.splitlines()[: rows // 2], second.out.splitlines()
    assert results[: len(done)] == done
    assert [json.loads(line)["state"] for line in results] == ["completed"] * rows
    assert len(list((tmp_path / "out").rglob("*.png"))) == len(list(tmp_path.glob("home/runs/*/*"))) == rows


@pytest.mark.slow
def test_rows_from_the_sandbox_or_a_broken_critic_are_drawn_anew_and_then_kept(machine, models):
    (machine.folder / "ideas.csv").write_text("id,prompt\nmug,a circle\n")
    command = ("batch", "ideas.csv", "--out", "out", "--json", "--candidates", 1)
    with Machine(machine.folder, IMAGELOOP_PROFILE="sandbox") as trial:
        assert trial.run(*command).json["id"] == "mug"
    assert "drawn by the sandbox" in machine.run("run", "a circle", "--candidates", 1, "--id", "mug").err
    assert "the sandbox's" in machine.run("rerun", "mug").err

    models.script("critique", Answer("no", 401), models.usual)
    broken = machine.run(*command)
    assert broken.returncode == 1 and "IMAGELOOP_CRITIC__API_KEY" in broken.err
    assert [machine.run(*command).json["id"] for _ in range(2)] == ["mug~3"] * 2
    assert list((machine.folder / "out").glob("*.png")) == [machine.folder / "out" / "mug.png"]


def test_a_dry_run_says_what_it_would_cost_and_writes_nothing(machine, models):
    sheets = machine.folder / "sheets"
    sheets.mkdir()
    (sheets / "mug.png").write_bytes(png("mug"))
    (sheets / "ideas.csv").write_text("id,prompt,image\na,make it blue,mug.png\nb,a dog,\n")
    command = ("batch", "sheets/ideas.csv", "--out", "out", "--candidates", 2, "--dry-run", "--json")
    dry = machine.run(*command, IMAGELOOP_GENERATOR__PRICE="0.05")

    assert dry.json == {
        "keep": 0,
        "draw": ["a", "b"],
        "remove": [],
        "most_pictures": 12,
        "most_cost": pytest.approx(0.6),
    }
    assert "at most 0.60" in dry.err and not models.calls and not (machine.folder / "out").exists()


@pytest.mark.slow
def test_a_dead_critic_is_named_once(machine, models):
    models.script("critique", Answer("no", 401))
    (machine.folder / "ideas.txt").write_text("".join(f"thing {number}\n" for number in range(150)))
    batch = machine.run("batch", "ideas.txt", "--out", "out")

    assert batch.returncode == 1 and models.count("generate") <= 40
    assert batch.err.count("IMAGELOOP_CRITIC__API_KEY") == 1 and "no more is drawn" in batch.err


@pytest.mark.slow
def test_after_a_kill_and_a_change_of_critic_the_pictures_are_judged_and_not_drawn_again(machine, models):
    models.script("critique", lambda call: hung_up(call, 60) and Answer("late", 500))
    (machine.folder / "ideas.txt").write_text("a cat\na dog\n")
    command = ("batch", "ideas.txt", "--out", "out", "--candidates", 1)
    first = machine.spawn(*command)
    until(lambda: models.count("critique") == 2, 90)
    first.kill()

    models.script("critique", models.usual)
    assert machine.run(*command, IMAGELOOP_CRITIC__MODEL="another").returncode == 0
    assert models.count("generate") == 2


@pytest.mark.slow
def test_a_short_outage_is_sat_out(machine, models):
    def draw(call):
        return Answer("away", 503) if models.count("generate") <= 4 else models.usual(call)

    models.script("generate", draw)
    (machine.folder / "ideas.txt").write_text("a cat\n")
    assert machine.run("batch", "ideas.txt", "--out", "out", "--candidates", 1).returncode == 0


PLAIN = ("--refine", "never", "--candidates", 1)


def things(machine, count):
    (machine.folder / "ideas.csv").write_text(
        "id,prompt\n" + "".join(f"t{n},thing {n}\n" for n in range(count))
    )
    return "batch", "ideas.csv", "--out", "out", *PLAIN


def only_batch(url, wait=0):
    (batch,) = httpx.get(f"{url}/v1/batches").json()
    return httpx.get(f"{url}/v1/batches/{batch['id']}?wait={wait}", timeout=wait + 30).json()


def held_at(models, step, nth):
    """The nth call and those after it wait for the event."""
    go = threading.Event()
    models.script(step, *[models.usual] * (nth - 1), lambda call: go.wait(90) and models.usual(call))
    return go


@pytest.mark.slow
@pytest.mark.parametrize("killed", ["command", "gateway"])
def test_with_a_worker_up_a_kill_changes_nothing(machine, models, killed):
    machine.worker()
    go = held_at(models, "critique", 4)
    if killed == "command":
        # With calls of its own in flight, a killed process would lose those. So it gets no worker.
        process = machine.spawn(*things(machine, 12), "--parallel", 2, TEMPORAL_ADDRESS=machine.address)
    else:
        rows, process = [{"prompt": f"thing {number}"} for number in range(12)], machine.serve("--no-worker")
        httpx.post(
            f"{process.url}/v1/batches", json={"rows": rows, "defaults": {"candidates": 1}, "parallel": 2}
        )
    until(lambda: models.count("critique") >= 4, 90)
    process.kill()
    go.set()

    until(lambda: len(list(machine.home.glob("runs/*/*"))) == 12, 90)
    assert only_batch(machine.serve("--no-worker").url, wait=30)["counts"] == {"accepted": 12}
    assert models.count("generate") == models.count("critique") == 12


@pytest.mark.slow
def test_serve_goes_on_with_a_killed_commands_batch(machine, models):
    url, go = machine.serve().url, held_at(models, "critique", 4)
    command = machine.spawn(*things(machine, 12), "--parallel", 2)
    until(lambda: models.count("critique") == 5, 90)
    command.kill()
    go.set()

    assert only_batch(url, wait=80)["counts"] == {"accepted": 12} and models.count("generate") == 12
    assert machine.run(*things(machine, 12)).returncode == 0 and models.count("generate") == 12


def test_ctrl_c_pauses_a_batch_and_leaves_its_folder_whole(machine, models):
    assert machine.run(*things(machine, 1)).returncode == 0
    go = held_at(models, "critique", 1)
    second = machine.spawn(*things(machine, 5), "--parallel", 1)
    until(lambda: models.count("critique") == 2, 90)
    second.send_signal(signal.SIGINT)

    assert second.finished().returncode == 130 and "Paused. The same command again" in second.err
    assert "thing 4" in (machine.folder / "out/contact-sheet.html").read_text()
    assert (machine.folder / "out/results.xlsx").exists()
    go.set()
    assert only_batch(machine.serve().url, wait=60)["counts"] == {"accepted": 2, "held": 3}


@pytest.mark.slow
def test_a_price_set_after_a_kill_strands_nothing_but_is_refused_beside_a_worker_without_it(machine, models):
    go, price = held_at(models, "critique", 1), {"IMAGELOOP_GENERATOR__PRICE": "0.1"}
    first = machine.spawn(*things(machine, 2))
    until(lambda: models.count("critique") == 2, 90)
    refused = machine.run("run", "a cat", **price)
    assert refused.returncode == 2 and "another PRICE" in refused.err
    first.kill()
    go.set()

    assert "2 rows: 2 accepted" in machine.run("resume", **price).err and models.count("generate") == 2
    assert not list(machine.folder.glob("*.png"))


@pytest.mark.slow
def test_a_service_with_other_models_shows_a_pick_and_what_the_rows_wait_for(machine, models):
    command = (*things(machine, 2), "--review", "--candidates", 2, "--seed", 1)
    assert "2 waiting for review" in machine.run(*command).err
    url = machine.serve(IMAGELOOP_CRITIC__MODEL="another").url
    path = f"/batches/{only_batch(url)['id']}"
    httpx.post(f"{url}{path}/rows", data={"row": "t0", "picture": "1.2 t0"})

    page = httpx.get(url + path).text
    assert 'value="1.2 t0" checked' in page and 'value="1.1 t0" checked' not in page
    assert "1 waiting for a worker" in page and "1 drawing" not in page and "Run its command again" in page
    assert "1 accepted, 1 waiting for review" in machine.run(*command).err


@pytest.mark.slow
def test_a_machine_without_the_workers_store_runs_a_batch_through_them(machine, models, tmp_path):
    machine.worker()
    with Machine(tmp_path / "laptop", TEMPORAL_ADDRESS=machine.address) as laptop:
        for _ in range(2):
            assert (batch := laptop.run(*things(laptop, 3))).returncode == 0, batch.err

    assert len(list(laptop.folder.glob("out/*.png"))) == models.count("generate") == 3
