from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from imageloop.domain.batch.record import Batch, OwedRun, Row
from imageloop.domain.request import Request
from imageloop.storage.batches import Records, latest
from imageloop.storage.manifests import Damaged
from imageloop.storage.store import FolderStore


class Counting(FolderStore):
    moved = 0

    def get(self, key):
        self.moved += len((data := super().get(key)) or b"")
        return data

    def put(self, key, data, **options):
        self.moved += len(data)
        return super().put(key, data, **options)


def stored(store, size):
    rows = [
        Row(number=n, id=str(n), request=Request(prompt="a cat " * 99), order=OwedRun()) for n in range(size)
    ]
    batch = Batch(id="shop", name="shop", created_at=datetime.now(UTC), rows=rows)
    return Records(store).update("shop", lambda batch: batch, missing=batch)


def end(records, number):
    records.update("shop", lambda batch: batch.with_row(str(number), lambda row: row.updated(order=None)))


def test_a_rows_ending_costs_its_writer_and_its_readers_a_page_not_the_record(tmp_path):
    stored(store := Counting(tmp_path), 10_000)
    whole, writer, reader = store.moved, Records(store), Records(store)
    assert writer.get("shop") == reader.get("shop")

    store.moved = 0
    end(writer, 5000)
    assert reader.get("shop").counts == latest(store)[0].counts == {"not-accepted": 1, "waiting": 9999}
    assert store.moved < whole / 50


def test_writers_side_by_side_lose_no_change_and_leave_no_page_behind(tmp_path):
    stored(store := FolderStore(tmp_path), 100)

    def end_and_read(number):
        end(Records(store), number)
        return Records(store).get("shop").row(str(number)).order

    with ThreadPoolExecutor(8) as threads:
        assert not any(threads.map(end_and_read, range(100)))
    assert (
        Records(store).get("shop").counts == {"not-accepted": 100}
        and len(list(store.keys("batch-rows"))) == 4
    )


def test_a_lost_page_is_damage_which_a_copy_of_the_record_mends(tmp_path):
    copy = stored(store := FolderStore(tmp_path), 30)
    store.delete(next(store.keys("batch-rows")))
    with pytest.raises(Damaged, match=r"batches/shop\.json"):
        Records(store).get("shop")

    Records(store).update("shop", lambda batch: batch, missing=copy)
    assert Records(store).get("shop") == copy
