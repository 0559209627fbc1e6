"""Loading an in-process model: once, in the background, and one at a time."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Generic, TypeVar

from imageloop.config.roles import Role
from imageloop.domain.text import one_line
from imageloop.providers.base import progress
from imageloop.providers.common import quoted
from imageloop.providers.errors import Rejected

T = TypeVar("T")

# transformers imports its parts lazily, and its loaders change torch's defaults for the whole process.
_ONE_AT_A_TIME = threading.Lock()


class Loader(Generic[T]):
    """Callers share one load, which none of them can cancel. A failed load is tried again by the next."""

    def __init__(self) -> None:
        self._loading: Future[T] | None = None
        self._lock = threading.Lock()

    async def get(self, role: Role, load: Callable[[], T]) -> T:
        with self._lock:
            if self._loading is None or (self._loading.done() and self._loading.exception()):
                self._loading = _start(role, load)
            loading = self._loading
        if not loading.done():
            progress().note = f"loading {quoted(role, role.model, 80)} (a download, the first time)"
            await asyncio.wrap_future(loading)
            progress().note = ""
        return loading.result()


async def in_background(role: Role, work: Callable[[], T]) -> T:
    """For other work that imports the libraries, such as reading a model's configuration."""
    return await asyncio.wrap_future(_start(role, work))


def _start(role: Role, load: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            with _ONE_AT_A_TIME:
                future.set_result(load())
        except ModuleNotFoundError as error:
            advice = "install imageloop with its extra `local` (pip install '.[local]')"
            future.set_exception(Rejected(f"{role.label} needs {error.name}: {advice}"))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="model-load", daemon=True).start()  # Ctrl-C waits for no download.
    return future


@contextmanager
def explained(role: Role, action: str) -> Iterator[None]:
    """transformers and torch have no common error: a bad name, device or file each raise another kind."""
    try:
        yield
    except Rejected:
        raise
    except Exception as error:
        raise Rejected(
            f"{role.label} could not {action}: {one_line(str(error), 160)} "
            f"(check {role.variable('MODEL')} and {role.variable('DEVICE')})"
        ) from None
