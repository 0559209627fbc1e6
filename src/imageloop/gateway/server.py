"""Listening, safely by default, inside a command that has other work too."""

import asyncio
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from imageloop.batches.actions import wake_unattended
from imageloop.client import Client
from imageloop.client.client import GATEWAY_KEY
from imageloop.config.roles import is_loopback
from imageloop.errors import BadSettings, Unavailable
from imageloop.gateway.access import Access
from imageloop.gateway.app import build_app
from imageloop.telemetry import log


class Gateway:
    def __init__(self, client: Client, host: str, port: int, *, make_token: bool = False) -> None:
        settings, self.client = client.settings, client
        token = settings.api_token.get_secret_value() or (_stored_token(settings.home) if make_token else "")
        if not token and not is_loopback(host):
            raise BadSettings(f"IMAGELOOP_API_TOKEN: required to listen on {host}, where others can connect")
        self.access = Access(token, settings.public_url, loopback=is_loopback(host))
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self.socket = socket.create_server((host, port), family=family, backlog=1024)
        except OSError as error:
            raise Unavailable(
                f"can't listen on {host}:{port} ({error.strerror}); change --port or --host"
            ) from None
        # Accepted connections inherit this. Without it a reply's body waits 40 ms for its headers' ACK.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shown = "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self.socket.getsockname()[1]}"

    async def serve(self, until: asyncio.Event) -> None:
        await self.client.cluster()
        app = build_app(self.client, self.access)
        with suppress(Unavailable):
            url = self.client.settings.public_url or self.url
            await asyncio.to_thread(self.client.archive.store.put, GATEWAY_KEY, url.encode())
            await wake_unattended(self.client)
        log.info("gateway ready", extra={"fields": {"url": self.url}})
        await serve_until(app, self.socket, until)


def _stored_token(home: Path) -> str:
    path = home / "api-token"
    if not path.exists() or not path.read_text().strip():
        home.mkdir(parents=True, exist_ok=True)
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secrets.token_urlsafe(24) + "\n")
    log.info("the token is in a file", extra={"fields": {"path": str(path)}})
    return path.read_text().strip()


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
