"""Finding runs: the ended ones in the store's index, and in Temporal those that the store lacks."""

import asyncio
import math
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from imageloop.domain.listing import FILTERS, Entry, Page, Search, Summary, total_usage
from imageloop.domain.result import Usage
from imageloop.domain.text import digest
from imageloop.errors import BadInput, BadSettings, NotFound, Unavailable
from imageloop.storage.manifests import damage_note

if TYPE_CHECKING:
    from imageloop.client import Client

MAX_QUERY = 1000
MAX_WARNINGS = 5
Cursor = tuple[float, str]
TOP: Cursor = math.inf, ""


class Listing:
    """The runs that a search finds, at one moment."""

    def __init__(self, client: "Client", search: Search, entries: list[Entry], warnings: list[str]) -> None:
        self.client, self.search, self.entries, self.warnings = client, search, entries, warnings

    @classmethod
    async def of(cls, client: "Client", search: Search) -> "Listing":
        unstored, warnings = [], []
        if client.deployment.may_have_runs():
            try:
                unstored = await (await client.visible_runs()).entries(
                    ended_too=not await client.shares_store(), with_requests=search.needs_requests
                )
            except Unavailable as error:
                warnings.append(f"Only stored runs are listed: {error}")
        stored = await asyncio.to_thread(client.archive.index.read)
        entries = stored.entries
        for entry, started_at in unstored:
            # Temporal's list lags, so what this very try has stored is newer.
            if entry.id not in entries or entries[entry.id].at < started_at:
                entries[entry.id] = entry
        warnings += [damage_note(client.archive.store, key) for key in sorted(stored.damaged)[:MAX_WARNINGS]]
        if len(stored.damaged) > MAX_WARNINGS:
            warnings.append(f"{len(stored.damaged) - MAX_WARNINGS} more manifests are damaged")
        return cls(client, search, search.among(list(entries.values())), warnings)

    async def page(self, limit: int, after: tuple[Cursor, Cursor], state: str | None) -> Page:
        counts = Counter(name for entry in self.entries for name in entry.filters)
        found = [entry for entry in self.entries if not state or state in entry.filters]
        found.sort(key=lambda entry: entry.at, reverse=True)
        opened = _below(after[0], [entry for entry in found if entry.filters[0] == "running"])
        ended = _below(after[1], [entry for entry in found if entry.filters[0] != "running"])
        # Open runs come first, but leave half of a page to the others.
        top = _first(opened, max(limit - len(ended), math.ceil(limit / 2)))
        rest = _first(ended, limit - len(top))
        places = [_place(some[-1]) if some else was for some, was in zip((top, rest), after, strict=True)]
        more = len(top) + len(rest) < len(opened) + len(ended)
        # Temporal's list knows nothing of an answer that no worker has acted on yet.
        shown = await self._summaries(top + rest)
        passed_over = [run for run in shown if state and state not in run.filters]
        listed = {entry.id: entry.filters for entry in top + rest}
        for run in shown:
            counts.subtract(listed[run.id])
            counts.update(run.filters)
        return Page(
            runs=[run for run in shown if run not in passed_over],
            next="_".join(f"{at!r}_{name}" for at, name in places) if more else None,
            total=len(found) - len(passed_over),
            usage=await self._usage(found),
            counts={"all": len(self.entries)} | {name: counts[name] for name in FILTERS},
            warnings=self.warnings,
        )

    async def _usage(self, entries: list[Entry]) -> Usage:
        """A run that is not stored has to be read, which is done only for an exact filter."""
        usages = [entry.usage for entry in entries if entry.summary]
        if self.search.user is not None or self.search.metadata:
            unstored = await self._summaries([entry for entry in entries if not entry.summary])
            usages += [run.usage.model_dump() for run in unstored]
        return total_usage(usages)

    async def _summaries(self, entries: list[Entry]) -> list[Summary]:
        return [run for run in await asyncio.gather(*map(self._summary, entries)) if run]

    async def _summary(self, entry: Entry) -> Summary | None:
        if entry.summary:
            return Summary.model_validate_json(entry.summary)
        with suppress(NotFound):
            try:
                status, request = await (await self.client.cluster()).status_and_request(entry.id)
            except (BadSettings, Unavailable) as error:
                self.warnings.append(str(error))
                return None
            ended_at = None if status.state == "running" else datetime.fromtimestamp(entry.at, UTC)
            return Summary.of(status, request, ended_at=ended_at, batch=entry.batch)
        return None


async def page_of_runs(
    client: "Client", search: Search, state: str | None, limit: int, after: str | None
) -> Page:
    if limit < 1:
        raise BadInput("limit: must be at least 1")
    if len(search.q) > MAX_QUERY:
        raise BadInput(f"q: must be at most {MAX_QUERY} characters")
    state, places = _known_state(state), _places(after)
    return await (await Listing.of(client, search)).page(limit, places, state)


def _known_state(state: str | None) -> str | None:
    name = "-".join((state or "").lower().replace("_", " ").split()).removesuffix("-for-review")
    if name and name not in ("all", *FILTERS):
        raise BadInput(f"state: must be one of {', '.join(FILTERS)}")
    return name if name in FILTERS else None


def _places(after: str | None) -> tuple[Cursor, Cursor]:
    """How far the open runs have been listed, and how far the ended ones."""
    if not after:
        return TOP, TOP
    try:
        open_at, open_name, ended_at, ended_name = after.split("_")
        return (float(open_at), open_name), (float(ended_at), ended_name)
    except ValueError:
        raise BadInput("after: not a value that `next` gave") from None


def _place(entry: Entry) -> Cursor:
    return entry.at, digest(entry.id)[:12]


def _below(place: Cursor, entries: list[Entry]) -> list[Entry]:
    return [each for each in entries if each.at < place[0] or (each.at == place[0] and _place(each) < place)]


def _first(entries: list[Entry], count: int) -> list[Entry]:
    """Of entries that are newest first. Only those that may be shown are put in their exact order."""
    oldest = entries[:count][-1].at if entries[:count] else math.inf
    return sorted((each for each in entries if each.at >= oldest), key=_place, reverse=True)[:count]
