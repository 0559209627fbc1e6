"""Deleting old runs, and the pictures that no other run uses."""

import time
from collections import defaultdict
from dataclasses import dataclass, field

from imageloop.storage.manifests import read_manifest
from imageloop.storage.runs import PICTURE_URI, Archive, work_folder


@dataclass
class Pruning:
    """What would go. Finding it deletes nothing."""

    archive: Archive
    found_at: float = field(default_factory=time.time)
    runs: list[str] = field(default_factory=list)
    records: list[str] = field(default_factory=list)
    pictures: set[str] = field(default_factory=set)

    def carry_out(self) -> None:
        store = self.archive.store
        for key in self.records:
            store.delete(key)
        self.archive.index.rebuild(set(self.runs))
        for key in store.keys("pictures"):
            # One that was written since has just been drawn again, by a run that wasn't counted.
            if key in self.pictures and store.modified(key) <= self.found_at:
                store.delete(key)


def find_old(archive: Archive, before: float, open_runs: set[str]) -> Pruning:
    store, pruning = archive.store, Pruning(archive)
    work = defaultdict(list)
    for key in store.keys("work"):
        work["/".join(key.split("/")[:2])].append(key)

    def pictures_in(keys: list[str]) -> set[str]:
        texts = ((store.get(key) or b"").decode() for key in keys if key.endswith(".json"))
        return {match[0] for text in texts for match in PICTURE_URI.finditer(text)}

    in_use = pictures_in([key for run_id in open_runs for key in work.pop(work_folder(run_id), [])])
    for key in store.keys("runs"):
        if not (manifest := read_manifest(store, key)):
            continue
        run_id = manifest.result.id
        keys = [key, *work.pop(work_folder(run_id), [])]
        if manifest.events[-1].at.timestamp() < before and run_id not in open_runs:
            pruning.runs.append(run_id)
            pruning.records += keys
            pruning.pictures |= pictures_in(keys)
        else:
            in_use |= pictures_in(keys)
    for keys in work.values():  # Runs that were terminated, or that belong to another Temporal.
        in_use |= pictures_in(keys)
    pruning.pictures -= in_use
    return pruning
