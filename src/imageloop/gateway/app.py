"""Assembles the application."""

import asyncio
from functools import cached_property
from importlib.metadata import version

from fastapi import Depends, FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from imageloop.client import Client
from imageloop.errors import ImageLoopError
from imageloop.gateway import batches, images, pages, pictures, runs
from imageloop.gateway.access import Access
from imageloop.gateway.errors import ErrorBody, handle_error
from imageloop.gateway.middleware import AccessMiddleware


class Mcp:
    """The SDK takes a second to load, so that waits for the first call."""

    def __init__(self, client: Client) -> None:
        self.client = client

    @cached_property
    def answer(self) -> ASGIApp:
        from imageloop.gateway.mcp import Tools

        return Tools(self.client, local=False).over_http

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.answer(scope, receive, send)


def build_app(client: Client, access: Access) -> FastAPI:
    # FastAPI's own docs pages load their scripts from elsewhere, so `pages` has one.
    app = FastAPI(
        title="imageloop", version=version("imageloop"), docs_url=None, redoc_url=None, redirect_slashes=False
    )
    app.state.client, app.state.access = client, access
    app.add_middleware(AccessMiddleware, access=access)
    for error in (ImageLoopError, RequestValidationError, HTTPException):
        app.add_exception_handler(error, handle_error)

    documented_token = Depends(HTTPBearer(auto_error=False))
    for router in (runs.router, pictures.router, images.router, batches.router):
        errors = {"model": ErrorBody, "description": "The message names the cause"}
        app.include_router(router, prefix="/v1", dependencies=[documented_token], responses={"4XX": errors})
    app.include_router(pages.router, include_in_schema=False)

    app.router.routes.append(Route("/mcp", Mcp(client), methods=["POST"], include_in_schema=False))

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        """200 if Temporal and the store answer, else 503. It needs no token."""
        await (await client.cluster()).ping()
        await asyncio.to_thread(client.archive.store.get, "store-id")
        return {"status": "ok"}

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """This process's metrics, for Prometheus."""
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return app
