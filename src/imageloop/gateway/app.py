"""Assembles the application."""

import asyncio
from importlib.metadata import version

from fastapi import Depends, FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from imageloop.client import Client
from imageloop.errors import ImageLoopError
from imageloop.gateway import events, images, pages, runs
from imageloop.gateway.access import Access
from imageloop.gateway.errors import ErrorBody, handle_error
from imageloop.gateway.middleware import MAX_BODY_BYTES, AccessMiddleware


def build_app(client: Client, access: Access) -> FastAPI:
    # FastAPI's own docs pages load their scripts from elsewhere, so `pages` has one.
    app = FastAPI(
        title="imageloop", version=version("imageloop"), docs_url=None, redoc_url=None, redirect_slashes=False
    )
    app.state.client, app.state.access = client, access
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.add_middleware(AccessMiddleware, access=access)
    for error in (ImageLoopError, RequestValidationError, HTTPException):
        app.add_exception_handler(error, handle_error)

    documented_token = Depends(HTTPBearer(auto_error=False))
    for router in (runs.router, events.router, images.router):
        errors = {"model": ErrorBody, "description": "The message names the cause"}
        app.include_router(router, prefix="/v1", dependencies=[documented_token], responses={"4XX": errors})
    app.include_router(pages.router, include_in_schema=False)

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
