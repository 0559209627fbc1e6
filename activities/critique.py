import asyncio
import json
from weakref import WeakValueDictionary

from imageloop.activities.paid.step import paid_step
from imageloop.activities.resources import Resources
from imageloop.activities.storing import run_key, with_store
from imageloop.domain.events import Event
from imageloop.domain.messages import Judge
from imageloop.domain.text import digest
from imageloop.prompting import comparing, critic
from imageloop.prompting.ask import Answer
from imageloop.providers.base import Chat
from imageloop.providers.service import Service
from imageloop.storage import Store

_listing: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock] = WeakValueDictionary()


async def critique(resources: Resources, step: Judge) -> Event:
    """Judge one picture."""
    archive = resources.archive

    async def judge(service: Service[Chat]) -> Event:
        references = [await with_store(archive.picture, uri) for uri in step.references]
        listed: Answer[list[str]] = Answer([], "", 0, 0)
        if references and step.words:
            listed = await _features(archive.store, service, step.references, references)
        others = comparing.Others(
            references=references,
            features=listed.value or [],
            words=step.words,
            style_references=[await with_store(archive.picture, uri) for uri in step.style_references],
            source=await with_store(archive.picture, step.source) if step.source else None,
            purpose=step.purpose,
        )
        judged = await critic.critique(
            service,
            await with_store(archive.picture, step.image.uri),
            brief=step.brief,
            checks=step.typed,
            others=others,
            locator=resources.services.locator,  # It is free, so its calls are not counted.
        )
        return judged.updated(warnings=comparing.no_features_warning(listed) + judged.warnings)

    return await paid_step(resources, resources.services.critic, step, judge)


async def _features(
    store: Store, service: Service[Chat], uris: list[str], references: list[bytes]
) -> Answer[list[str]]:
    """One list for all runs with these references and this critic, so that a series holds one character."""
    name = digest(json.dumps([sorted(uris), service.role.title, comparing.FEATURES]))
    shared, gave_up = f"features/{name}.json", f"{run_key()}/no-features.note"
    async with _listing.setdefault((asyncio.get_running_loop(), name), asyncio.Lock()):
        if problem := await with_store(store.get, gave_up):
            return Answer(None, problem.decode(), 0, 0)
        if not (kept := await with_store(store.get, shared)):
            listed = await comparing.list_features(service, references)
            if not listed.value:
                await with_store(store.put, gave_up, listed.problem.encode())
                return listed
            kept = json.dumps({"of": uris, "features": listed.value}).encode()  # It is pruned with them.
            if not await with_store(store.put, shared, kept, replace=False):  # Another worker was first.
                kept = await with_store(store.get, shared) or kept
    return Answer(json.loads(kept)["features"], "", 0, 0)
