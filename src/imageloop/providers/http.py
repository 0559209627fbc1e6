"""HTTP for every provider: one kind of client, bounded replies, and one reading of failures."""

import json
import math
import ssl
import time
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cache, cached_property
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpx

from imageloop.config.roles import Role, may_use_proxy, origin
from imageloop.domain.text import one_line
from imageloop.providers.errors import Busy, Down, Expired, Flaky, ProviderError, Refused, Rejected, Withheld

MAX_REPLY_BYTES = 96 * 2**20  # The largest picture, in base64.
POLICY_WORDS = (
    "moderation_blocked",
    "content_policy",
    "content policy",
    "nsfw",
    "safety system",
    "corruptprompt",
    "flagged as sensitive",
    "content_filter",
    "input was flagged",
    "prohibited_content",
)
# These are said of a picture that was drawn, and not of its prompt.
FILTER_WORDS = ("'moderation_stage': 'output'", "nsfw content detected", "generated image rejected")
CREDIT_WORDS = ("exhausted balance", "user is locked", "credit balance")


@cache
def tls() -> ssl.SSLContext:
    """Shared, because reading the trusted certificates is slow."""
    return httpx.create_ssl_context()


class Http:
    """A role's connection. It follows no redirect, and sends the key to the role's own host alone."""

    def __init__(
        self,
        role: Role,
        *,
        basic_auth: bool = False,
        credentials: dict[str, str] | None = None,
        max_bytes: int = MAX_REPLY_BYTES,
    ) -> None:
        """`credentials` are the headers of a service that takes no bearer token."""
        self.role, self.max_bytes = role, max_bytes
        self.credentials = credentials or _credentials(role, basic_auth)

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
        return self.credentials if origin(url) == origin(self.role.url) else {}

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

    async def download(self, link: str) -> bytes:
        """A picture that a reply links to. No key goes with the call, and its host is not quoted."""
        with suppress(httpx.HTTPError, httpx.InvalidURL, ValueError):
            if link.startswith("data:"):
                return b64decode(link.partition(",")[2])
            response = await self.client.get(urljoin(self.role.url, link), timeout=60, follow_redirects=True)
            if response.is_success:
                return response.content
            if response.status_code in (404, 410):
                raise Expired(f"{self.role.label} sent a link to a picture that is gone")
        raise Flaky(f"{self.role.label} sent a link to a picture that can't be downloaded")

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


def _credentials(role: Role, basic_auth: bool) -> dict[str, str]:
    if not role.key:
        return {}
    if basic_auth:
        return {"Authorization": f"Basic {b64encode(role.key.encode()).decode()}"}
    # Azure's versioned routes keep Bearer for Entra's tokens, which are JWTs.
    azure_key = "api-version=" in urlsplit(role.url).query and not role.key.startswith("eyJ")
    return {"Authorization": f"Bearer {role.key}"} | ({"api-key": role.key} if azure_key else {})


def connection_failure(role: Role, cause: BaseException) -> Down | Flaky:
    if not isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        return Flaky(f"{role.label} dropped the connection ({type(cause).__name__})")
    reason = one_line(role.redact(str(cause)), 80) or "no answer"
    return Down(f"{role.label} can't be reached ({reason}); check {role.variable('URL')}")


def failure(role: Role, status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    message = f"{role.label} answered {status}: {error_text(role, body)}"
    hints = str(_decoded(body)).lower()
    if status == 429 and "insufficient_quota" not in hints:
        return Busy(message, _retry_after(headers, _decoded(body)))
    if status in (502, 503, 504):
        return Down(message, billed=status == 504)  # Behind a gateway that gave up, the work may go on.
    if status == 408 or (status >= 500 and status != 501):
        return Flaky(message)
    if status in (400, 403, 422) and (refusal := refusal_in(hints)):
        return refusal(message, error_text(role, body))
    if "third_party_data_sharing_blocked" in hints:
        opt_in = "opt in to third-party data sharing in your Together organisation's settings"
        return Rejected(
            f"{message}; a partner hosts this model: {opt_in}, or change {role.variable('MODEL')}", status
        )
    if "kudos" in hints:
        cure = f"use a smaller size, lower {role.variable('STEPS')}, or a key that has kudos"
        return Rejected(f"{message}; {cure}", status)
    if status in (402, 429) or any(words in hints for words in CREDIT_WORDS):
        return Rejected(
            f"{message}; check the credit of the account behind {role.variable('API_KEY')}", status
        )
    if status in (401, 403) or "api key" in hints:
        settings = ["API_KEY"]
    elif status in (400, 413, 422) and not isinstance(_decoded(body), str):
        return Rejected(message, status)  # It understood the call, so its own reason is the best hint.
    else:
        settings = ["MODEL", "URL"] if role.model and status >= 400 else ["URL"]
    return Rejected(f"{message}; check {' and '.join(map(role.variable, settings))}", status)


def refusal_in(said: str) -> type[Refused] | None:
    if any(words in said.lower() for words in FILTER_WORDS):
        return Withheld
    return Refused if any(words in said.lower() for words in POLICY_WORDS) else None


def error_text(role: Role, body: bytes) -> str:
    found = _decoded(body)
    match found:
        case {"error": {"metadata": {"raw": str(raw)}}} if raw:  # OpenRouter passes on its provider's reply.
            found = _decoded(raw.encode(errors="replace"))
        case {"error": {"metadata": {"raw": dict(inner)}}}:
            found = inner
    match found:
        case [{"error": _} as first, *_]:  # Gemini's form
            found = first
    for name in ("error", "message", "detail"):
        if isinstance(found, dict) and found.get(name):
            found = found[name]
    match found:
        case [{"loc": [*_, field], "msg": problem}, *_]:  # FastAPI's form, which fal uses
            found = f"{field}: {problem}"
    return one_line(role.redact(str(found)[:100_000]), 200) or "(no text)"


def _decoded(body: bytes) -> object:
    """Without an echo of the request: a prompt's own words say nothing of why it failed."""
    text = body.decode(errors="replace")
    try:
        return json.loads(text, object_pairs_hook=lambda pairs: {k: v for k, v in pairs if k != "input"})
    except (ValueError, RecursionError):
        return text[:100_000]


def _retry_after(headers: Mapping[str, str], body: object) -> float | None:
    in_body = body.get("retry_after", "") if isinstance(body, dict) else ""  # As Replicate has it
    value = headers.get("retry-after") or str(in_body)
    try:
        seconds = float(value)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        except ValueError:
            return None
    return seconds if math.isfinite(seconds) and seconds > 0 else None
