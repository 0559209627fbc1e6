"""Refine a prompt, draw it, check the picture, repeat. Here are the client, the plugin and the contract."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from imageloop.errors import BadInput, BadSettings, Conflict, ImageLoopError, NotFound, RunFailed, Unavailable

if TYPE_CHECKING:
    from imageloop.client import Client
    from imageloop.domain.listing import Page, Summary
    from imageloop.domain.request import Request, Review
    from imageloop.domain.result import Status
    from imageloop.providers.base import Order
    from imageloop.worker.plugin import ImageLoopPlugin
    from imageloop.worker.standalone import draw
    from imageloop.workflows.definitions import run_child

_LATE = {
    "Client": "client",
    "ImageLoopPlugin": "worker.plugin",
    "Order": "providers.base",
    "Page": "domain.listing",
    "Summary": "domain.listing",
    "Request": "domain.request",
    "Review": "domain.request",
    "Status": "domain.result",
    "draw": "worker.standalone",
    "run_child": "workflows.definitions",
}

__all__ = [
    "BadInput",
    "BadSettings",
    "Client",
    "Conflict",
    "ImageLoopError",
    "ImageLoopPlugin",
    "NotFound",
    "Order",
    "Page",
    "Request",
    "Review",
    "RunFailed",
    "Status",
    "Summary",
    "Unavailable",
    "draw",
    "run_child",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Import on first use, so that `import imageloop` costs next to nothing."""
        if name not in _LATE:
            raise AttributeError(f"module 'imageloop' has no attribute {name!r}")
        return getattr(import_module(f"imageloop.{_LATE[name]}"), name)
