from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator


class Store(ABC):
    location: str
    is_local: bool  # Then a call is too quick to be worth a thread.

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def put(self, key: str, data: bytes, *, replace: bool = True) -> bool:
        """All of it or nothing. With `replace=False`, what is already there stays, and this returns False."""

    @abstractmethod
    def update(self, key: str, change: Callable[[bytes | None], bytes | None]) -> None:
        """Replace a small value with `change(value)`, unless that is None, losing no one else's update."""

    def update_again(self, key: str, change: Callable[[bytes | None], bytes | None]) -> None:
        """For a value that one process updates many times. `change` may first be tried on an outdated one."""
        self.update(key, change)

    @abstractmethod
    def move(self, key: str, to: str) -> None:
        """To another name in the same folder, if the key is there."""

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def keys(self, folder: str, after: str = "") -> Iterator[str]:
        """The keys below a folder in ascending order, read only as far as they are asked for."""

    @abstractmethod
    def versions(self, folder: str) -> dict[str, str]:
        """For each key below a folder, a text that changes when its value does."""

    @abstractmethod
    def modified(self, key: str) -> float | None:
        """When the key was last written, in seconds since the epoch; None if it isn't there."""
