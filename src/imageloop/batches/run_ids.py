"""A row's runs are called ID, ID~2, ID~3 and so on, skipping what others have taken. Calls block."""

from collections.abc import Container, Iterator
from itertools import count, takewhile

from imageloop.storage.manifests import manifest_key
from imageloop.storage.runs import Archive, work_folder

NOBODY = b"-"


def run_ids(row_id: str) -> Iterator[str]:
    yield row_id
    stem = row_id.encode()[:245].decode(errors="ignore")
    yield from (f"{stem}~{number}" for number in count(2))


def reserve(archive: Archive, batch_id: str, row_id: str, used: Container[str]) -> str:
    """The first free id; the same for all who ask for this row.

    Without this, two batches with one sheet and different models would attach to each other's runs.
    """
    store, mine = archive.store, f"{batch_id}/{row_id}".encode()

    def is_mine(run_id: str) -> bool:
        if run_id in used or has_ended(archive, run_id):
            return False
        return store.put(_key(run_id), mine, replace=False) or store.get(_key(run_id)) == mine

    return next(filter(is_mine, run_ids(row_id)))


def give_up(archive: Archive, run_id: str) -> None:
    """Temporal has another run of this id."""
    archive.store.put(_key(run_id), NOBODY)


def owner(archive: Archive, run_id: str) -> str:
    """The id of the batch that this run was drawn for, if any."""
    mark = archive.store.get(_key(run_id)) or NOBODY
    return "" if mark == NOBODY else mark.decode(errors="replace").partition("/")[0]


def inherit(archive: Archive, rerun_id: str, batch_id: str) -> None:
    archive.store.put(_key(rerun_id), f"{batch_id}/".encode())


def has_ended(archive: Archive, run_id: str) -> bool:
    return any(archive.store.get(manifest_key(run_id, failed=failed)) for failed in (False, True))


def taken(archive: Archive, row_id: str) -> list[str]:
    """This row's run ids, up to the first that nobody has had."""
    return list(
        takewhile(lambda run: has_ended(archive, run) or archive.store.get(_key(run)), run_ids(row_id))
    )


def _key(run_id: str) -> str:
    return f"{work_folder(run_id)}/batch"
