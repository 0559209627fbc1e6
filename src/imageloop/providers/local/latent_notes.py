"""A drawing's checkpoint in the store, written while the next step is computed."""

from concurrent.futures import Future, ThreadPoolExecutor, wait

from imageloop.providers.base import Notes
from imageloop.providers.common import OptionalNotes

NAME = "latents.safetensors"
PATIENCE_SECONDS = 5.0


class LatentNotes:
    def __init__(self, notes: Notes) -> None:
        self.notes = OptionalNotes(notes)
        self.patience = PATIENCE_SECONDS
        self._thread = ThreadPoolExecutor(1, "latents")
        self._last: Future[bytes | None] | Future[None] | None = None

    def read(self) -> bytes | None:
        self._last = reading = self._thread.submit(self.notes.read, NAME)
        return reading.result() if self.settle() else None

    def write(self, checkpoint: bytes) -> None:
        """Waiting for the write before keeps the store at most one finished step behind."""
        if self.settle():
            self._last = self._thread.submit(self.notes.write, NAME, checkpoint)

    def clear(self) -> None:
        self._last = self._thread.submit(self.notes.delete, NAME)
        self.settle()

    def settle(self) -> bool:
        """Whether the last call is over. A store that hangs is waited for once, and not again."""
        if self._last and not wait([self._last], self.patience).done:  # type: ignore[misc]
            self.patience = 0
            return False
        return True
