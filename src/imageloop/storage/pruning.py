"""Deleting old runs and unused pictures, beside running work. It needs no free space. Calls block."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from imageloop.domain.request import PICTURE_URI
from imageloop.domain.text import digest
from imageloop.errors import NotFound, Unavailable
from imageloop.storage.accounts import read_entries
from imageloop.storage.batches import HEAD_KEY, PRUNED, Records, Stored, as_bytes, head_key, page_key
from imageloop.storage.holds import GOING, Hold, read_holds
from imageloop.storage.manifests import Damaged, parse_manifest
from imageloop.storage.runs import Archive
from imageloop.storage.store import Store

T = TypeVar("T")

GRACE_SECONDS = 86400  # What nothing names yet may be about to be used, whatever age was asked for.
FOLDER_SECONDS = 7 * 86400  # A batch's folder may be gone, and so never be filled.
AT_A_TIME = 50  # Holds are read again for each so many runs or pictures.


class Try(NamedTuple):
    """One execution of a run."""

    run_id: str
    execution: str
    ended_at: float | None  # None while it is open


@dataclass
class OldRun:
    tries: list[Try]
    as_found: dict[str, bytes | None]  # What a new try would change: failed manifests, and accounts
    keys: list[str]
    pictures: set[str]

    @property
    def id(self) -> str:
        return self.tries[0].run_id


@dataclass
class OldBatch:
    record: Stored
    files: list[str]
    pictures: set[str]

    def delete(self, store: Store) -> bool:
        """False if it has changed since it was found."""
        key, unchanged = head_key(self.record.batch.id), []

        def change(head: bytes | None) -> bytes | None:
            unchanged.append(head == self.record.data)
            return PRUNED if unchanged[-1] else None

        try:
            store.update(key, change)
        except Unavailable:  # The disk is full, so nobody else can write it either.
            if unchanged and not unchanged[-1]:
                return False
            store.delete(key)
            unchanged.append(True)
        for file in self.files if unchanged[-1] else []:
            store.delete(file)
        return unchanged[-1]


@dataclass
class Pruning:
    """What would go. Finding it deletes nothing."""

    archive: Archive
    runs: list[OldRun] = field(default_factory=list)
    pictures: set[str] = field(default_factory=set)
    leftovers: dict[str, float] = field(default_factory=dict)  # Keys, and when each was written
    warnings: list[str] = field(default_factory=list)
    holds: dict[str, Hold] = field(default_factory=dict)
    batches: list[OldBatch] = field(default_factory=list)

    def carry_out(self) -> None:
        """A run that began meanwhile keeps what it uses. `runs` and `pictures` are left as what went."""
        store, wanted, self.runs = self.archive.store, self.runs, []
        for key, written in self.leftovers.items():
            if store.modified(key) == written:
                store.delete(key)
        revived = [batch for batch in self.batches if not batch.delete(store)]
        self.pictures.difference_update(*(batch.pictures for batch in revived))
        needed = {run_id for batch in revived for run_id in batch.record.batch.run_ids}
        newer: dict[str, Hold] = {}
        for some in _in_groups(wanted):
            newer |= read_holds(store, but=self.holds | newer)
            sources = needed | {hold.source for hold in newer.values()}
            for run in some:
                # A failed id may have been started again.
                if run.id in sources or any(store.get(key) != was for key, was in run.as_found.items()):
                    self.pictures -= run.pictures
                    continue
                for key in run.keys:
                    store.delete(key)
                self.runs.append(run)
        for uris in _in_groups(sorted(self.pictures)):
            for uri in uris:
                store.move(uri, uri + GOING)
            newer |= read_holds(store, but=self.holds | newer)
            self.pictures -= {uri for hold in newer.values() for uri in hold.pictures}
            for uri in uris:
                if uri in self.pictures:
                    store.delete(uri + GOING)
                else:
                    store.move(uri + GOING, uri)
        for key in store.keys("pictures"):  # A `prune` that was killed may have set aside what is in use now.
            if key.endswith(GOING):
                store.move(key, key.removesuffix(GOING))
        self.archive.index.refresh()


def find_old(
    archive: Archive, before: float, unstored: Iterable[Try] | None, *, sole: bool = True
) -> Pruning:
    """`unstored` is what Temporal says is open or was terminated; None if it can't be asked.

    `sole` says that no other Temporal uses this store, so that a run which this one doesn't know has ended.
    """
    return _Survey(archive, before, unstored, sole).pruning()


def find_named(archive: Archive, tries: Iterable[Try], pictures: Iterable[str] = ()) -> Pruning:
    """These ended runs, and what nothing else names of their pictures and of `pictures`."""
    survey = _Survey(archive, 0, tries, sole=False)
    survey.doomed, survey.released = set(survey.tries), dict.fromkeys(pictures, time.time())
    found = survey.pruning()
    ids = {run.id for run in found.runs}
    for key, hold in found.holds.items():
        if hold.by in ids or hold.source in ids or found.pictures.issuperset(hold.pictures or [""]):
            found.leftovers[key] = archive.store.modified(key) or 0
    return found


class _Survey:
    def __init__(self, archive: Archive, before: float, unstored: Iterable[Try] | None, sole: bool) -> None:
        self.store, self.before, self.found = archive.store, before, Pruning(archive)
        self.long_ago = min(before, time.time() - GRACE_SECONDS)
        self.knows_all = unstored is not None and sole
        self.tries: dict[str, list[Try]] = defaultdict(list)
        for each in unstored or ():
            self.tries[digest(each.run_id)].append(each)
        self.doomed: set[str] = set()  # Runs that go whatever their age
        self.in_use: set[str] = set()
        self.released: dict[str, float] = {}  # For a picture of old runs, when the last of them ended
        # In the order in which a run writes them, so that one that moves on meanwhile is seen somewhere.
        self.found.holds = read_holds(self.store)
        self.work = self._by_run("work", 1)
        self.manifests = self._by_run("runs", 2)

    def pruning(self) -> Pruning:
        awaited = [hold for hold in self.found.holds.values() if self._is_awaited(hold)]
        sources = {digest(hold.source) for hold in awaited if hold.source}
        self.in_use.update(*(hold.pictures for hold in awaited))
        sources |= self._sort_batches()
        for name in sorted({*self.work, *self.manifests, *self.tries}):
            if name in self.doomed:
                self._doom(name)
            else:
                self._sort_run(name, needed=name in sources)
        for key, hold in self.found.holds.items():
            if hold not in awaited and not self._note_if_older(key, self.long_ago):
                self.in_use |= {uri for uri in hold.pictures if hold.at > self.released.get(uri, 0)}
        for key in self.store.keys("drafts"):  # Of a writer that was killed
            self._note_if_older(key, self.long_ago)
        # Format 1's index, which repeats each run's prompt, and format 2's leases
        for key in (*self.store.keys("index"), *self.store.keys("workers")):
            self._note_if_older(key, time.time())
        for key in self.store.keys("pictures"):
            uri = key.removesuffix(GOING)
            if not PICTURE_URI.fullmatch(uri) or uri in self.in_use:
                continue
            if uri in self.released or (self.store.modified(key) or self.long_ago) < self.long_ago:
                self.found.pictures.add(uri)
        for key in self.store.keys("features"):  # What a critic listed of some pictures
            if self._named_in([key]) & self.found.pictures:
                self.found.leftovers[key] = self.store.modified(key) or 0
        return self.found

    def _sort_batches(self) -> set[str]:
        """The names of the runs that batches still need. They are read last, so they know every ended run."""
        files, needed, records = self._by_run("batch-rows", 1), set[str](), Records(self.store)
        for key in self.store.keys("batches"):
            if not (named := HEAD_KEY.fullmatch(key)):
                continue
            own = files.pop(named[1], [])
            try:
                record = records.stored(named[1])
            except NotFound:
                files[named[1]] = [*own, key]
                continue
            except Damaged as error:
                self.found.warnings.append(str(error))
                self.in_use |= _named_by(self.store.get(each) or b"" for each in (key, *own))
                continue
            batch = record.batch
            used = [*record.pages, *([batch.draft.file] if batch.draft else [])]
            files[batch.id] = list(set(own) - {page_key(batch.id, name) for name in used})
            pictures = _named_by([as_bytes(batch), (batch.draft and records.file(batch.id, used[-1])) or b""])
            written = self.store.modified(key) or time.time()
            awaited = batch.undelivered and batch.rows and written > self.before - FOLDER_SECONDS
            # One that waits for Start gets the day that an upload gets.
            just_held = (batch.state == "held" or batch.draft) and written >= self.long_ago
            if batch.at_work or batch.open_rows or awaited or just_held:
                needed |= set(map(digest, batch.run_ids))
                if awaited and written < self.before and not batch.at_work:
                    self.found.warnings.append(
                        f"batch {batch.id} stays a week more, or until its command has filled {batch.folder}"
                    )
            elif written < self.before or not batch.every_row:
                self.found.batches.append(OldBatch(record, own, pictures))
                continue
            self.in_use |= pictures
        for key in (key for keys in files.values() for key in keys):  # No head names them.
            self._note_if_older(key, self.long_ago)
        return needed

    def _is_awaited(self, hold: Hold) -> bool:
        """Whether it is for a run that was sent, and that no worker has opened yet."""
        name = digest(hold.by or "")
        opened = name in self.manifests or any(key.count("/") > 2 for key in self.work.get(name, []))
        is_open = any(each.ended_at is None for each in self.tries.get(name, []))
        return (
            bool(hold.by) and not opened and name not in self.doomed and (is_open or hold.at >= self.long_ago)
        )

    def _doom(self, name: str) -> None:
        keys = [*self.work.get(name, []), *self.manifests.get(name, [])]
        pictures = self._named_in(keys)
        self.released |= dict.fromkeys(pictures, time.time())
        self.found.runs.append(OldRun(self.tries[name], {}, keys, pictures))

    def _sort_run(self, name: str, *, needed: bool) -> None:
        work, tries, stored = self.work.get(name, []), [*self.tries.get(name, [])], dict[str, bytes]()
        for key in self.manifests.get(name, []):
            if (data := self.store.get(key)) is None:
                continue
            try:
                manifest, stored[key] = parse_manifest(self.store, key, data), data
            except Damaged as error:
                self.found.warnings.append(str(error))
                self.in_use |= self._named_in([*self.manifests[name], *work])
                return
            tries.append(Try(manifest.result.id, manifest.execution, manifest.events[-1].at.timestamp()))
        pictures = _named_by(stored.values())
        ended_at = max((each.ended_at or time.time() for each in tries), default=0)
        is_open = any(each.ended_at is None for each in tries)
        # Work of a try that is neither stored nor listed: it has just begun, or Temporal has forgotten it.
        known = {each.execution for each in tries}
        executions = known | ({"batch"} if tries else set())  # Whose run it is
        accounts = {key: self.store.get(key) for key in work if key.endswith("/account")}
        for key, account in accounts.items():  # A folder belongs to the last try that went on in it.
            folder, entered = key.split("/")[2], read_entries(account).executions
            if entered and entered[-1] in known:
                executions.add(folder)
            elif entered:
                executions.discard(folder)
        other = [key for key in work if key.split("/")[2] not in executions]
        written = max((self.store.modified(key) or 0 for key in other), default=0)
        if is_open or (written > ended_at and not (self.knows_all and written < self.long_ago)):
            self.in_use |= pictures | self._named_in(work)
        elif needed or ended_at >= self.before:
            self.in_use |= pictures | (set() if stored and not other else self._named_in(work))
        else:
            pictures |= self._named_in(work)
            for uri in pictures:
                self.released[uri] = max(ended_at, written, self.released.get(uri, 0))
            if tries:
                failures = {key: data for key, data in stored.items() if ".failed" in key}
                self.found.runs.append(OldRun(tries, accounts | failures, [*work, *stored], pictures))
            else:
                for key in work:
                    self._note_if_older(key, self.long_ago)

    def _note_if_older(self, key: str, than: float) -> bool:
        written = self.store.modified(key)
        if written is not None and written < than:
            self.found.leftovers[key] = written
        return key in self.found.leftovers

    def _by_run(self, folder: str, depth: int) -> dict[str, list[str]]:
        found = defaultdict(list)
        for key in self.store.keys(folder):
            if key.count("/") >= 2:
                found[key.split("/")[depth].partition(".")[0]].append(key)
        return dict(found)

    def _named_in(self, keys: list[str]) -> set[str]:
        return _named_by(self.store.get(key) or b"" for key in keys if key.endswith(".json"))


def _named_by(files: Iterable[bytes]) -> set[str]:
    """By their text, so that a damaged file still keeps the pictures that can be made out in it."""
    return {match[0] for data in files for match in PICTURE_URI.finditer(data.decode(errors="replace"))}


def _in_groups(things: list[T]) -> Iterator[list[T]]:
    return (things[start : start + AT_A_TIME] for start in range(0, len(things), AT_A_TIME))
