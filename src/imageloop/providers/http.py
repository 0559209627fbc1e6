"""HTTP for every provider: one kind of client, bounded replies, and one reading of failures."""

import json
import math
import ssl
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping
from email.utils import parsedate_to_datetime
from functools import cache, cached_property
from typing import Any

import httpx

from imageloop.domain.text import one_line
from imageloop.providers.errors import Busy, Down, Flaky, ProviderError, Refused, Rejected
from imageloop.roles import Role, may_use_proxy, origin

MAX_REPLY_BYTES = 96 * 2**20  # The largest picture, in base64.
POLICY_WORDS = ("moderation_blocked", "content_policy", "content policy", "nsfw", "safety system")


@cache
def tls() -> ssl.SSLContext:
    """Shared, because reading the trusted certificates is slow."""
    return httpx.create_ssl_context()


class Http:
    """A role's connection. It follows no redirect, and sends the key to the role's own host alone."""

    def __init__(self, role: Role, *, basic_auth: bool = False, max_bytes: int = MAX_REPLY_BYTES) -> None:
        self.role, self.max_bytes = role, max_bytes
        self.authorization = (
            f"Basic {b64encode(role.key.encode()).decode()}" if basic_auth else f"Bearer {role.key}"
        )

    @cached_property
    def client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            verify=tls(),
            trust_env=may_use_proxy(self.role.url),
            timeout=httpx.Timeout(None, connect=5),
            limits=httpx.Limits(max_connections=None),
            event_hooks={"response": [self._limit_size]},
        )

    def headers(self, url: str) -> dict[str, str]:
        ours = self.role.key and origin(url) == origin(self.role.url)
        return {"Authorization": self.authorization} if ours else {}

    async def send(self, method: str, url: str, *, accept: str = "*/*", **options: Any) -> bytes:
        """The body of a successful reply; anything else is a `ProviderError`."""
        headers = self.headers(url) | {"Accept": accept}
        try:
            response = await self.client.request(method, url, headers=headers, **options)
        except httpx.HTTPError as error:
            raise connection_failure(self.role, error) from None
        if not response.is_success:
            raise failure(self.role, response.status_code, response.headers, response.content)
        return response.content

    async def json(self, method: str, url: str, **options: Any) -> Any:
        body = await self.send(method, url, accept="application/json", **options)
        try:
            return json.loads(body)
        except (ValueError, RecursionError):
            raise Flaky(f"{self.role.label} sent no JSON: {error_text(self.role, body)}") from None

    async def close(self) -> None:
        if "client" in vars(self):
            await self.client.aclose()

    async def _limit_size(self, response: httpx.Response) -> None:
        """httpx has no limit of its own. This one counts unpacked bytes, whoever reads the reply."""
        chunks = response.aiter_bytes()

        async def limited() -> AsyncIterator[bytes]:
            size = 0
            async for chunk in chunks:
                yield chunk
                if (size := size + len(chunk)) > self.max_bytes:
                    await response.aclose()
                    if response.is_success:
                        raise Flaky(f"{self.role.label} sent more than {self.max_bytes // 2**20} MB")
                    return  # An error's status and first words are enough.

        response.aiter_bytes = limited  # type: ignore[method-assign, assignment]


def connection_failure(role: Role, cause: BaseException) -> Down | Flaky:
    if not isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        return Flaky(f"{role.label} dropped the connection ({type(cause).__name__})")
    reason = one_line(role.redact(str(cause)), 80) or "no answer"
    return Down(f"{role.label} can't be reached ({reason}); check {role.variable('URL')}")


def failure(role: Role, status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    message = f"{role.label} answered {status}: {error_text(role, body)}"
    hints = body[:20_000].decode(errors="replace").lower()
    if status == 429 and "insufficient_quota" not in hints:
        return Busy(message, _retry_after(headers))
    if status in (502, 503, 504):
        return Down(message, billed=status == 504)  # Behind a gateway that gave up, the work may go on.
    if status == 408 or (status >= 500 and status != 501):
        return Flaky(message)
    if status in (400, 403, 422) and any(word in hints for word in POLICY_WORDS):
        return Refused(message)
    if status in (401, 402, 403, 429):
        settings = ["API_KEY"]
    else:
        settings = ["MODEL", "URL"] if role.model and status >= 400 else ["URL"]
    return Rejected(f"{message}; check {' and '.join(map(role.variable, settings))}", status)


def error_text(role: Role, body: bytes) -> str:
    text = body[:100_000].decode(errors="replace")
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        found = text
    for name in ("error", "message", "detail"):
        if isinstance(found, dict) and found.get(name):
            found = found[name]
    return one_line(role.redact(str(found)), 200) or "(no text)"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    try:
        seconds = float(value)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        except ValueError:
            return None
    return seconds if math.isfinite(seconds) and seconds > 0 else None
