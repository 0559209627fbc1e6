"""`batch`: reading rows, and working through them."""

import asyncio
import csv
import json
import threading
from pathlib import Path

import openpyxl
import pytest

from imageloop import BadInput
from imageloop.batches.folder import inert
from imageloop.batches.rows import jobs_in, read_rows
from imageloop.domain.request import Request
from imageloop.settings import load_settings
from tests.support.machine import Machine
from tests.support.models import answered, until
from tests.support.wire import Answer

CLEAN = "id,prompt,max_rounds,threshold,must,sku\na,Un café crème,2,0.8,a cup|steam,007\n"
WANTED = Request(
    prompt="Un café crème", max_rounds=2, threshold=0.8, must=["a cup", "steam"], metadata={"sku": "007"}
)


def jobs_from(name, data, profile="sandbox", **defaults):
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return jobs_in(read_rows(Path(name)), name, defaults, load_settings(profile=profile))


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("clean.csv", CLEAN),
        ("pasted.csv", CLEAN.replace("é c", "e\u0301\xa0c")),
        (
            "excel.csv",
            "Ideas\r\n\r\nID;Prompt;Max Rounds;Threshold;Must;sku\r\n;;;;;\r\n"
            "a;Un café crème;2;0,8;a cup | steam;007\r\n".encode("cp1252"),
        ),
        ("unicode.txt", CLEAN.replace(",", "\t").replace("0.8", "80%").encode("utf-16")),
        (
            "rows.jsonl",
            json.dumps(
                {"id": "a", "sku": "007"} | WANTED.model_dump(exclude={"metadata"}, exclude_defaults=True)
            ),
        ),
    ],
    ids=["clean", "pasted", "excel", "utf-16", "jsonl"],
)
def test_a_file_as_people_save_it_gives_the_same_requests(name, data):
    assert [(job.id, job.request) for job in jobs_from(name, data)] == [("a", WANTED)]


def test_a_workbook_is_read_too():
    book = openpyxl.Workbook()
    for row in (["id", "Prompt", "Max Rounds", "Review", "Size"], [1042, "a cat", 2.0, True, "512 x 512"]):
        book.active.append(row)
    book.save("ideas.xlsx")

    (job,) = jobs_in(read_rows(Path("ideas.xlsx")), "ideas.xlsx", {}, load_settings())
    assert (job.id, job.request) == (
        "1042",
        Request(prompt="a cat", max_rounds=2, review=True, size="512x512"),
    )


def test_flags_are_defaults_for_empty_cells():
    jobs = jobs_from("a.csv", "prompt,style\na cat,\na dog,ink\n", style="oil")

    assert [job.request.style for job in jobs] == ["oil", "ink"]


def test_rows_with_no_id_keep_their_names_when_moved_but_not_when_the_generator_is_another():
    first = [job.id for job in jobs_from("a.txt", "a cat, asleep\na dog\na dog\n")]
    moved = [job.id for job in jobs_from("a.txt", "a bird\na dog\na dog\na cat, asleep\n")]

    assert len(set(first)) == 3 and set(first) < set(moved)
    assert jobs_from("a.txt", "a dog\n", profile="ovh")[0].id not in first


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("prompt,max round\na,1\n", "column max round: did you mean max_rounds"),
        ("prompt,Negative\na,b\n", "did you mean negative_prompt"),
        ("prompt,max_rounds\na,1\n\nb,many\n", "row 4, column max_rounds"),
        ("prompt,sku\n,1\n", "row 2, column prompt"),
        ("id,prompt\nA,a\na,b\n", "row 3, column id: the same as in row 2"),
        ("prompt;max_seconds\na;1.200\n", "row 2, column max_seconds: 1.200 could be thousands"),
    ],
)
def test_a_mistake_names_its_row_and_column(data, message):
    with pytest.raises(BadInput, match=message):
        jobs_from("a.csv", data)


@pytest.mark.parametrize("cell", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r\n=1", " =1"])
def test_no_cell_acts_as_a_formula(cell):
    assert inert(cell).startswith("'") and inert(f"a;{cell}").startswith("a;'")


def test_a_batch_sorts_its_pictures_outlives_a_failed_row_and_pays_once(machine, models):
    def draw(call):
        return Answer("no", 403) if "doomed" in call.json["prompt"] else models.usual(call)

    models.script("generate", draw)
    models.script("critique", answered("unicorn"))
    (machine.folder / "ideas.csv").write_text(
        "id,prompt,sku\n../up,a cat,=1+1\nmiss,a unicorn <b>,\nbad,doomed,\n"
    )
    command = ("batch", "ideas.csv", "--out", "out", "--json", "--refine", "never", "--candidates", 1)
    first = machine.run(*command)

    results = [json.loads(line) for line in first.out.splitlines()]
    assert first.returncode == 1 and [each["id"] for each in results] == ["../up", "miss", "bad"]
    assert [each["state"] for each in results] == ["completed", "completed", "failed"]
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

    Path("ideas.csv").write_bytes("prompt\nрыжий кот\n".encode("cp1251"))
    assert read_rows(Path("ideas.csv"), "cp1251").rows[0].cells == {"prompt": "рыжий кот"}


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

    async def queued(prompt, batch):
        run_id = await client.submit(Request(prompt=prompt, refine="never", strategy="classic"), batch=batch)
        while not (await cluster.vitals(run_id)).activities:
            await asyncio.sleep(0.05)
        return run_id

    run_ids = [await queued(f"row {row}", "ideas.csv") for row in range(12)] + [await queued("urgent", None)]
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
    assert list((machine.folder / "out").rglob("*.png")) == [machine.folder / "out" / "mug.png"]
