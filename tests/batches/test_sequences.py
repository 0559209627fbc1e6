"""After anything, a batch's folder agrees with results.csv, and nothing unchanged is paid for again."""

import itertools
import random
from contextlib import suppress

import pytest

from imageloop.batches import actions
from imageloop.batches.folder import Folder
from imageloop.batches.records import Records
from imageloop.client import Client
from imageloop.domain.request import Review
from tests.support.models import text_of
from tests.support.wire import completion

STEPS = ["edit", "sku", "add", "remove", "reorder", "redo", "pick", "flag", "undo"]


class Killed(BaseException):
    pass


def kill_at(patch, moment):
    """The command dies just before its nth write or start of a run."""
    moments = itertools.count()

    def mortal(real):
        def dying(*arguments, **options):
            if next(moments) >= moment:
                raise Killed
            return real(*arguments, **options)

        return dying

    for owner, name in [(Folder, "_write"), (Folder, "_remove"), (Records, "update"), (Client, "submit")]:
        patch.setattr(owner, name, mortal(getattr(owner, name)))


@pytest.mark.parametrize(
    ("seed", "length"), [(0, 12), *(pytest.param(seed, 40, marks=pytest.mark.slow) for seed in range(1, 6))]
)
@pytest.mark.timeout(600)
async def test_any_sequence_of_changes(desk, models, seed, length):
    # A hard row misses twice, so it has two pictures to pick from.
    models.script(
        "critique", lambda call: completion({"score": float("hard" not in text_of(call)), "feedback": "."})
    )
    chance, serial = random.Random(seed), itertools.count()

    def new_row():
        number = next(serial)
        kind = chance.choice(["easy", "hard"])
        return {"id": chance.choice(["", f"@{number}"]), "prompt": f"{kind} @ {number}", "sku": str(number)}

    def words(row):
        return desk.id(", ".join(filter(None, [row["prompt"], style])))

    def sheet():
        return "id,prompt,sku\n" + "".join(",".join(row.values()) + "\n" for row in rows)

    rows, style, history = [new_row() for _ in range(3)], "", []
    delivered, lines = {}, []  # Each picture's hash by its words; results.csv
    for step in ["first", *chance.sample(STEPS, len(STEPS)), *chance.choices(STEPS, k=length - len(STEPS))]:
        history.append((rows, style))
        rows, index, redo, replaced = [dict(row) for row in rows], chance.randrange(len(rows)), [], None
        match step:
            case "edit":
                rows[index]["prompt"] = new_row()["prompt"]
            case "sku":
                rows[index]["sku"] += "x"
            case "add":
                rows.insert(index, new_row())
            case "remove" if len(rows) > 1:
                del rows[index]
            case "reorder":
                chance.shuffle(rows)
            case "flag":
                style = chance.choice(["", "ink", "oil"])
            case "undo":
                rows, style = chance.choice(history)
            case "redo":
                redo, replaced = [lines[index]["id"]], delivered.pop(words(rows[index]))
            case "pick":
                run = await desk.client.status(desk.id(lines[index]["run"]))
                picture = chance.choice(run.rounds).candidates[0]
                pick = Review(action="approve", round=picture.round, slot=1)
                await actions.review(desk.client, desk.batch.id, desk.id(lines[index]["id"]), None, pick)
                delivered[words(rows[index])] = picture.image.sha256

        command = {"strategy": "classic", "style": style, "redo": redo}
        finished = False
        if chance.random() < 0.5:
            with pytest.MonkeyPatch.context() as patch, suppress(Killed):
                kill_at(patch, chance.randrange(25))
                finished = await desk.go(sheet(), **command)
        if not finished:
            await desk.go(sheet(), **command)

        lines, files = list(desk.results().values()), desk.pictures()
        new = [words(row) for row in rows if words(row) not in delivered]
        assert desk.drawn() == {each: 2 if "hard" in each else 1 for each in new}, step
        for row, line in zip(rows, lines, strict=True):
            assert (line["prompt"], line["sku"]) == (row["prompt"], row["sku"]) and row["id"] in (
                "",
                line["id"],
            )
            assert (line["accepted"] == "true") != line["file"].startswith("not-accepted/")
            picture = files[line["file"]]
            assert picture == delivered.setdefault(words(row), picture) != replaced, step
            run = await desk.client.status(desk.id(line["run"]))
            assert picture in [each.image.sha256 for played in run.rounds for each in played.candidates]
    assert not [said for said in desk.said if "--redo" not in said]
