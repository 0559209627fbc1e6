"""For a client that can't reach the store."""

import asyncio

from imageloop.activities.paid.failures import retried_while_the_store_is_down
from imageloop.activities.resources import Resources
from imageloop.domain.messages import Chunk, RecordCall
from imageloop.errors import BadInput
from imageloop.storage.batches import FILE_KEY, HEAD_KEY
from imageloop.storage.store import Store

PIECE_BYTES = 500_000


async def read_picture(resources: Resources, chunk: Chunk) -> bytes:
    """A piece that fits a payload."""
    with retried_while_the_store_is_down():
        data = await asyncio.to_thread(resources.archive.picture, chunk.uri)
    return data[chunk.offset : chunk.offset + PIECE_BYTES]


async def record_file(resources: Resources, call: RecordCall) -> str | bool | None:
    with retried_while_the_store_is_down():
        if not (HEAD_KEY.fullmatch(call.key) or FILE_KEY.fullmatch(call.key)):
            raise BadInput("key: not a file of a batch's record")
        return await asyncio.to_thread(_on_file, resources.archive.store, call)


def _on_file(store: Store, call: RecordCall) -> str | bool | None:
    if call.action == "get":
        data = store.get(call.key)
        return None if data is None else data.decode(errors="replace")
    if call.action == "delete":
        store.delete(call.key)
        return None
    found: list[str | None] = []

    def swap(data: bytes | None) -> bytes | None:
        found.append(None if data is None else data.decode(errors="replace"))
        return call.data.encode() if found[-1] == call.expected else None

    store.update(call.key, swap)
    return found[-1] in (call.expected, call.data)  # The second, if this is a retry
