"""What was paid for is stored before Temporal hears of it, so that no later attempt pays again."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from imageloop.activities.storing import with_store
from imageloop.storage import Store

T = TypeVar("T")


async def cached(store: Store, key: str, shape: TypeAdapter[T], make: Callable[[], Awaitable[T]]) -> T:
    if kept := await with_store(store.get, key):
        with suppress(ValidationError):
            return shape.validate_json(kept)
    made = await make()
    with suppress(ValueError):  # A reply with broken Unicode has no JSON, and is used all the same.
        await with_store(store.put, key, shape.dump_json(made))
    return made
