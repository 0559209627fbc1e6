"""What every request passes through first."""

from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from imageloop.gateway.access import Access
from imageloop.gateway.errors import is_page, refusal

MAX_BODY_BYTES = 2**20
TOO_LARGE = "body: over the limit of 1 MB"
HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; script-src 'self'; "
        b"connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self.access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Routes see the path still escaped, so that an id may hold a slash.
        scope["path"] = scope["raw_path"].decode("latin-1")
        received = 0

        async def bounded() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > MAX_BODY_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS]
            await send(message)

        await (self._refusal(Request(scope)) or self.app)(scope, bounded, with_headers)

    def _refusal(self, request: Request) -> Response | None:
        if header := self.access.foreign_header(request):
            return refusal(
                request, 403, f"{header}: not this service's own; behind a proxy, set IMAGELOOP_PUBLIC_URL"
            )
        if not self.access.admits(request):
            if (
                is_page(request)
                and request.method == "GET"
                and "text/html" in request.headers.get("accept", "")
            ):
                return RedirectResponse(f"/login?next={quote(request.scope['path'], safe='')}", 303)
            message = "Authorization: send `Bearer` and the value of IMAGELOOP_API_TOKEN"
            return refusal(request, 401, message, {"WWW-Authenticate": "Bearer"})
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return refusal(request, 413, TOO_LARGE)
        return None
