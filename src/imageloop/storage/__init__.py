"""Bytes by key, in a folder or on S3. Calls block, and raise `Unavailable` when the store fails."""

from typing import TYPE_CHECKING

from imageloop.storage.files import make_home
from imageloop.storage.store import FolderStore, Store

if TYPE_CHECKING:
    from imageloop.config.settings import Settings

__all__ = ["Store", "open_store"]


def open_store(settings: "Settings") -> Store:
    make_home(settings.home)
    if settings.store:
        from imageloop.storage.s3 import S3Store

        return S3Store(settings.store)
    return FolderStore(settings.home)
