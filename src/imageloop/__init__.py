"""Refine a prompt, draw it with SDXL, check the picture, repeat. Here are the client and the contract."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from imageloop.errors import BadInput, BadSettings, Conflict, ImageLoopError, NotFound, RunFailed, Unavailable

if TYPE_CHECKING:
    from imageloop.client import Client, draw
    from imageloop.domain.request import Request, Review
    from imageloop.domain.result import Status

_LATE = {
    "Client": "client",
    "draw": "client",
    "Request": "domain.request",
    "Review": "domain.request",
    "Status": "domain.result",
}

__all__ = [
    "BadInput",
    "BadSettings",
    "Client",
    "Conflict",
    "ImageLoopError",
    "NotFound",
    "Request",
    "Review",
    "RunFailed",
    "Status",
    "Unavailable",
    "draw",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import on first use, so that `import imageloop` costs next to nothing."""
        if name not in _LATE:
            raise AttributeError(f"module 'imageloop' has no attribute {name!r}")
        return getattr(import_module(f"imageloop.{_LATE[name]}"), name)
