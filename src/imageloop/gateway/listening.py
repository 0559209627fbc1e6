"""Answering HTTP on a socket, inside a command that has other work too."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They are the command's: it has a worker to stop as well.


async def serve_until(app: ASGIApp, listener: socket.socket, until: asyncio.Event) -> None:
    server = _Server(
        uvicorn.Config(
            app, log_config=None, access_log=False, lifespan="off", ws="none", timeout_graceful_shutdown=2
        )
    )
    serving = asyncio.create_task(server.serve([listener]))
    serving.add_done_callback(lambda _: until.set())
    try:
        await until.wait()
    finally:
        server.should_exit = True
        await asyncio.wait([serving], timeout=1)
        # An open page never ends its event stream, and uvicorn would log cancelling it as an error.
        for connection in list(server.server_state.connections):
            connection.transport.close()
        await serving
