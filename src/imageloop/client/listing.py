"""The list of runs: open ones from Temporal, then ended ones from the store's index."""

import asyncio
from collections.abc import Awaitable, Callable

from imageloop.domain.result import Page, Summary
from imageloop.errors import BadInput, Unavailable
from imageloop.storage.runs import Archive

FromTemporal = Callable[[int, str], Awaitable[tuple[list[Summary], str]]]


async def page_of_runs(from_temporal: FromTemporal, archive: Archive, limit: int, after: str | None) -> Page:
    source, _, position = (after or "temporal:").partition(":")
    if source not in ("temporal", "store") or not position.isascii():
        raise BadInput("after: not a value that `next` gave")
    runs: list[Summary] = []
    warnings = []
    if source == "temporal":
        try:
            runs, token = await from_temporal(limit, position)
        except Unavailable as error:
            token, warnings = "", [f"Only stored runs are listed: {error}"]
        if token:
            return Page(runs=runs, next=f"temporal:{token}")
        position = ""
    ended, key = await asyncio.to_thread(archive.page, limit - len(runs), position)
    listed = {run.id for run in runs}
    runs += [run for run in ended if run.id not in listed]
    return Page(runs=runs, next=None if key is None else f"store:{key}", warnings=warnings)
