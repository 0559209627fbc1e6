"""From a table to requests."""

import json
from pathlib import Path

import openpyxl
import pytest

from imageloop import BadInput
from imageloop.batches.rows import rows_in
from imageloop.batches.sheet import read_sheet
from imageloop.batches.tables import TableFile
from imageloop.config.settings import load_settings
from imageloop.domain.request import Request
from imageloop.domain.setup import Setup

CLEAN = "id,prompt,max_rounds,threshold,must,sku\na,Un café crème,2,0.8,a cup|steam,007\n"
WANTED = Request(
    prompt="Un café crème", max_rounds=2, threshold=0.8, must=["a cup", "steam"], metadata={"sku": "007"}
)


def jobs_from(name, data, profile="sandbox", **defaults):
    sheet = read_sheet(TableFile(name, data if isinstance(data, bytes) else data.encode()))
    return rows_in(sheet, defaults, load_settings(profile=profile), Setup())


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

    (job,) = jobs_from("ideas.xlsx", Path("ideas.xlsx").read_bytes())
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
        ("prompt,max_rounds\na,1\n\nb,many\n", "row 4, column max_rounds: Use a whole number"),
        ("prompt,sku\n,1\n", "row 2, column prompt"),
        ("prompt,Resolution\na,4K\n", "did you mean size"),
        ("prompt,size,aspect_ratio\na,64x64,1:1\n", "row 2, column aspect_ratio: another column"),
        ("prompt,max_cost\na,1\n", "row 2, column max_cost: no price is known"),
        ("id,prompt\nA,a\na,b\n", "row 3, column id: the same as in row 2"),
        ("prompt;max_seconds\na;1.200\n", "row 2, column max_seconds: 1.200 could be thousands"),
    ],
)
def test_a_mistake_names_its_row_and_column(data, message):
    with pytest.raises(BadInput, match=message):
        jobs_from("a.csv", data)


@pytest.mark.parametrize(
    ("name", "data", "prompts"),
    [
        (
            "a.tsv",
            'prompt\tkind\n"OPEN" on a sign\tx\n"two\n""lines"""\ty\n',
            ['"OPEN" on a sign', 'two\n"lines"'],
        ),
        ("a.csv", "Prompts,Group\na circle,shapes\n", ["a circle"]),
        ("a.txt", "Prompts\na circle, red\n", ["a circle, red"]),
        ("a.csv", "Prompts\nid,prompt\n1,a circle\n", ["a circle"]),
        ("a.csv", "prompt,price\ntotal eclipse,1\nprompt,price\nTotal:,1\n", ["total eclipse"]),
        ("a.csv", "id,prompt,price\n1,42,1\nGrand total,1,1\n", ["42"]),
    ],
)
def test_what_is_not_a_prompt_is_not_paid_for(name, data, prompts):
    assert [job.request.prompt for job in jobs_from(name, data)] == prompts


def test_other_tools_names_for_columns_are_understood():
    uri = f"pictures/00/{'0' * 64}.png"
    sheet = read_sheet(
        TableFile(
            "a.csv", b"prompt,Aspect Ratio,reference_image,checks\na,16:09:00,a.png|a.png,Red?|Round?\n"
        )
    )
    (job,) = rows_in(sheet, {}, pictures={"a.png": uri})

    assert job.request == Request(prompt="a", size="16:9", references=[uri, uri], checks=["Red?", "Round?"])
