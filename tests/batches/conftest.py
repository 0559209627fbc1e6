import asyncio
import csv
import hashlib
import io
import uuid
from collections import Counter
from pathlib import Path

import pytest

from imageloop.batches import delivery
from imageloop.batches.folder import Folder
from imageloop.batches.rows import rows_in
from imageloop.batches.sheet import read_sheet
from imageloop.batches.tables import TableFile

PLAIN = {"refine": "never", "candidates": 1, "max_rounds": 2}


class Desk:
    """What `imageloop batch` does, in this process. Tests share a Temporal, so ids get a prefix there."""

    def __init__(self, client, models):
        self.client, self.models, self.said, self.prefix = client, models, [], uuid.uuid4().hex[:6]

    async def go(self, sheet, out="out", *, redo=(), parallel=None, max_cost=None, **flags):
        client, folder = self.client, Folder(self.client, Path(out), self.said.append)
        table = read_sheet(TableFile("ideas.csv", sheet.replace("@", self.prefix).encode()))
        jobs = rows_in(table, PLAIN | flags)
        options = delivery.Options([name.replace("@", self.prefix) for name in redo], parallel, max_cost)
        async with folder.locked():
            work = await delivery.planned(client, folder, "ideas.csv", jobs, await client.setup(), options)
            self.said += work.change(work.before).notes
            await work.begin()
            await work.draw(self)
            self.batch = await work.finish()
        return self.batch

    def changed(self, _batch):
        pass

    async def delivered(self, _batch):
        pass

    async def ended(self, batch_id=None):
        """The batch, once no row is at work."""
        async with asyncio.timeout(60):
            while (batch := await self.client.batch(batch_id or self.batch.id)).at_work:
                await asyncio.sleep(0.02)
        return batch

    def removed(self, out="out"):
        return {hashlib.sha256(file.read_bytes()).hexdigest() for file in Path(out).glob("removed/*")}

    def id(self, name):
        return name.replace("@", self.prefix)

    def results(self, out="out"):
        """By id, once it is certain that the folder holds just the pictures that they name."""
        text = Path(out, "results.csv").read_text("utf-8-sig")
        lines = list(csv.DictReader(io.StringIO(text.replace(self.prefix, "@"))))
        assert {line["file"] for line in lines} - {""} == set(self.pictures(out))
        return {line["id"]: line for line in lines}

    def pictures(self, out="out"):
        files = [*Path(out).glob("*.png"), *Path(out).glob("not-accepted/*")]
        return {
            file.relative_to(out).as_posix().replace(self.prefix, "@"): hashlib.sha256(
                file.read_bytes()
            ).hexdigest()
            for file in files
        }

    def drawn(self):
        """The prompts that were paid for since this was last asked."""
        calls, self.models.made["generate"] = self.models.made["generate"], []
        return Counter(call.json["prompt"] for call in calls)


@pytest.fixture
def desk(client, models):
    return Desk(client, models)


@pytest.fixture
def desk_with(start_worker, models):
    async def start(**variables):
        return Desk(await start_worker(**variables), models)

    return start
