"""Temporal's web UI, as closed as the gateway: the same token, and the same checks on `Host` and `Origin`."""

import asyncio
import base64
import socket
from contextlib import ExitStack, suppress

import httpx
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from imageloop.config.roles import is_loopback
from imageloop.config.settings import Settings
from imageloop.embedded import leases, processes
from imageloop.embedded.binary import temporal_binary
from imageloop.embedded.server import read_record
from imageloop.errors import ImageLoopError, Unavailable
from imageloop.gateway.access import Access, constant_time_equal
from imageloop.gateway.server import serve_until

SIGN_IN = "Sign in on imageloop's pages, or give any name here and the API token as the password."
ASKED = ("accept", "content-type", "if-none-match", "if-modified-since", "x-csrf-token", "caller-type")
NOT_PASSED_BACK = {"connection", "content-encoding", "content-length", "date", "server", "transfer-encoding"}
WHOLE_PAYLOADS = "application/json+no-payload-shorthand"  # As the UI's own server sends and takes them


async def serve_ui(listener: socket.socket, settings: Settings, token: str, behind: str | None) -> None:
    """Until it is cancelled. `behind` is a cluster's UI; with none, it is the embedded server's."""
    access = Access(token, settings.temporal_ui_url, loopback=is_loopback(listener.getsockname()[0]))
    files = UiFiles(settings)
    try:
        async with httpx.AsyncClient(trust_env=False, timeout=90) as http:  # A long poll lasts a minute.
            await serve_until(TemporalUi(access, http, behind or files), listener, asyncio.Event())
    finally:
        files.stop()


class TemporalUi:
    def __init__(self, access: Access, http: httpx.AsyncClient, source: "str | UiFiles") -> None:
        self.access, self.http, self.source = access, http, source

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._answer(Request(scope, receive)))(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        if header := self.access.foreign_header(request):
            return PlainTextResponse(f"{header}: not this service's own", 403)
        if not self._has_token(request):
            return PlainTextResponse(SIGN_IN, 401, {"WWW-Authenticate": 'Basic realm="imageloop"'})
        try:
            answer = await self.http.send(await self._passed_on(request))
        except (httpx.HTTPError, httpx.InvalidURL, ImageLoopError, OSError):
            return PlainTextResponse("Temporal doesn't answer; try again in a moment.", 502)
        response = Response(answer.content, answer.status_code)
        for name, value in answer.headers.multi_items():
            if name not in NOT_PASSED_BACK:
                response.headers.append(name, value.replace(WHOLE_PAYLOADS, "application/json"))
        return response

    def _has_token(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic":
            with suppress(ValueError):
                given = base64.b64decode(given).decode().partition(":")[2]
        token = self.access.token
        return not token or self.access.is_signed_in(request) or constant_time_equal(given.strip(), token)

    async def _passed_on(self, request: Request) -> httpx.Request:
        """With neither the token nor the session's cookie."""
        path, query = request.scope["raw_path"], request.scope["query_string"]
        headers = {name: request.headers[name] for name in ASKED if name in request.headers}
        if csrf := request.cookies.get("_csrf"):
            headers["cookie"] = f"_csrf={csrf}"
        if isinstance(self.source, str):
            base = self.source
        elif not path.startswith(b"/api/") or path == b"/api/v1/settings":
            base = await self.source.url()
        elif record := read_record(self.source.settings.home):
            base, query = f"http://127.0.0.1:{record.http_port}", query + b"&noPayloadShorthand"
            headers |= {
                "host": record.http_host,
                "accept": "application/json",
                "content-type": WHOLE_PAYLOADS,
            }
        else:
            raise Unavailable("the embedded server is starting")
        url = httpx.URL(base).copy_with(raw_path=path + b"?" + query if query else path)
        return httpx.Request(request.method, url, headers=headers, content=await request.body())


IDLE_SECONDS = 60
REFUSING = "--dynamic-config-value=frontend.httpAllowedHosts=[]"


class UiFiles:
    """The UI's pages and scripts. Only a server can serve them, and with them it gives away its whole API.

    So they come from a second server, which holds no run, and is there only while somebody loads the UI.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings, self._url = settings, ""
        self._stack, self._starting = ExitStack(), asyncio.Lock()
        self._idle: asyncio.TimerHandle | None = None

    async def url(self) -> str:
        async with self._starting:
            if self._idle:
                self._idle.cancel()
            if not self._url:
                binary = await temporal_binary(self.settings.temporal_binary)
                self._url = await asyncio.to_thread(self._start, binary)
            self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, self.stop)
            return self._url

    def stop(self) -> None:
        self._url = ""
        self._stack.close()

    def _start(self, binary: str) -> str:
        home, (port, ui_port) = self.settings.home, processes.free_ports(2)
        database, log = home / "embedded" / "ui-files.db", home / "embedded" / "ui-files.log"
        for leftover in database.parent.glob("ui-files.db*"):
            leftover.unlink()
        command = [binary, "server", "start-dev", "--ip=127.0.0.1", f"--db-filename={database}", REFUSING]
        command += [f"--port={port}", f"--ui-port={ui_port}", "--log-level=error"]
        with ExitStack() as stack:
            stack.enter_context(leases.lease(home, "files"))
            stack.callback(processes.kill, launched := processes.launch(command, log, home, "files"))
            processes.await_port(launched[0], ui_port, log)
            self._stack = stack.pop_all()
        return f"http://127.0.0.1:{ui_port}"
