"""What every request passes through first: access checks, a limit on its size, and security headers."""

import re
from urllib.parse import quote

from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from imageloop import pictures
from imageloop.batches import tables
from imageloop.gateway.access import Access
from imageloop.gateway.errors import error_response, is_opened_in_a_browser
from imageloop.views.render import signed_in

MB = 2**20
MOST_PICTURES = 10  # Of one request: an image, a mask, and four references of each kind
BATCH_PICTURES_BYTES = 512 * MB

# Files in a multipart form go to disk as they arrive. Any other body is held in memory, so it gets less.
IN_A_FORM = {
    r"/v1/pictures": pictures.MAX_BYTES,
    r"/v1/images/edits|/|/runs/[^/]+/rerun": MOST_PICTURES * pictures.MAX_BYTES,
    r"(/v1)?/batches(/[^/]+(/sheet)?)?": tables.MAX_BYTES + BATCH_PICTURES_BYTES,
}
IN_MEMORY = {r"/v1/pictures|/v1/images/edits|/mcp": pictures.MAX_BYTES, r"/v1/batches": tables.MAX_BYTES}


def body_limit(path: str, content_type: str) -> int:
    """One MB, and on some paths room for files as well."""
    files = IN_A_FORM if content_type.lower().startswith("multipart/form-data") else IN_MEMORY
    return MB + next((size for pattern, size in files.items() if re.fullmatch(pattern, path)), 0)


HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; script-src 'self'; "
        b"connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
]


class AccessMiddleware:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self.access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Routes see the path still escaped, so that an id may hold a slash.
        scope["path"] = scope["raw_path"].decode("latin-1")

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS]
            await send(message)

        request = Request(scope)
        signed_in.set(self.access.is_signed_in(request))
        limit = body_limit(scope["path"], request.headers.get("content-type", ""))
        app = self._refusal(request, limit) or RequestBodyLimitMiddleware(self.app, limit)
        await app(scope, receive, with_headers)

    def _refusal(self, request: Request, limit: int) -> Response | None:
        if header := self.access.foreign_header(request):
            return error_response(
                request, 403, f"{header}: not this service's own; behind a proxy, set IMAGELOOP_PUBLIC_URL"
            )
        if not self.access.is_authorized(request):
            if is_opened_in_a_browser(request):
                return RedirectResponse(f"/login?next={quote(_way_back(request), safe='')}", 303)
            message = "Authorization: send `Bearer` and the value of IMAGELOOP_API_TOKEN"
            return error_response(request, 401, message, {"WWW-Authenticate": "Bearer"})
        # Starlette's limit would answer this case in plain text, where clients expect our JSON.
        if int(request.headers.get("content-length", 0)) > limit:
            return error_response(request, 413, f"body: over the limit of {limit // MB} MB")
        return None


def _way_back(request: Request) -> str:
    """Where to go after signing in: the page that was asked for, or the one whose form was sent."""
    if request.method == "GET":
        return f"{request.scope['path']}?{request.scope['query_string'].decode('latin-1')}".removesuffix("?")
    return re.sub(r"^https?://[^/]*", "", request.headers.get("referer", "/")) + "#unsent"
