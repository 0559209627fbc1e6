"""Any OpenAI-compatible chat and vision server, through the `openai` SDK."""

import asyncio
import json
import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from imageloop.domain.text import one_line
from imageloop.pictures import to_jpeg
from imageloop.providers.base import Ask, Chat, Reply, Token
from imageloop.providers.chat_dialect import Dialect, Trial
from imageloop.providers.errors import Adjusted, Flaky, ProviderError, Refused, Rejected
from imageloop.providers.http import error_text, failure, redact, tls, unreachable
from imageloop.providers.thinking import shows_thinking
from imageloop.roles import Role, may_use_proxy

if TYPE_CHECKING:
    import httpx2
    from openai import AsyncOpenAI

MAX_REPLY_BYTES = 8 * 2**20

_NO_SUCH_MODEL = re.compile(
    r"model_not_found|(?:unknown|invalid|unsupported|no such) model\b"
    r"|\bmodel\b.{0,120}?(?:not found|does not exist|retired|decommissioned|no longer)",
    re.I,
)


class _Failed(Exception):
    def __init__(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.status, self.headers, self.body = status, headers, body


class OpenAIChat(Chat):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self.dialect = Dialect(role)
        self._client: AsyncOpenAI | None = None
        self._loading = asyncio.Lock()

    async def load(self) -> None:
        await self._connected()

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    async def complete(self, ask: Ask) -> Reply:
        content: Any = ask.text
        if ask.picture:
            url = (
                "data:image/jpeg;base64," + b64encode(await asyncio.to_thread(to_jpeg, ask.picture)).decode()
            )
            content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": ask.text}]
        trial = self.dialect.trial(ask)
        request = {"model": self.role.model, "messages": [{"role": "user", "content": content}]}
        try:
            body = await self._send("chat/completions", request | trial.options)
        except _Failed as failed:
            raise await self._explain(failed, trial) from None
        try:
            reply, thought = _read_completion(self.role, json.loads(body))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise Flaky(f"{self.role.label} sent no chat completion: {error_text(self.role, body)}") from None
        self.dialect.worked(trial)
        if reply.cut_off and thought:
            self.dialect.ran_out_thinking(trial)
        return reply

    async def diagnose(self) -> str:
        role = self.role
        try:
            offered = await self._models()
        except _Failed as failed:
            if failed.status not in (405, 501):
                raise failure(role, failed.status, failed.headers, failed.body) from None
            offered = {}
        if not offered:
            return f"answers, but lists no models, so {role.model} is unchecked"
        names = {name.lower().removesuffix(":latest") for name in offered}
        # llama.cpp serves its one model under any name.
        if role.model.lower().removesuffix(":latest") in names or list(offered.values()) == ["llamacpp"]:
            return f"offers {role.model}"
        raise Rejected(f"{role.label} has no model {role.model!r}; {self._choose_from(offered)}")

    async def _explain(self, failed: _Failed, trial: Trial) -> ProviderError:
        role, status = self.role, failed.status
        error = failure(role, status, failed.headers, failed.body)
        complaint = failed.body[:20_000].decode(errors="replace")
        if status in (404, 410) or (status in (400, 422) and _NO_SUCH_MODEL.search(complaint)):
            with suppress(_Failed, ProviderError, TimeoutError):
                async with asyncio.timeout(min(5, role.timeout / 2)):
                    offered = await self._models()
                if offered and role.model not in offered:
                    said = f"{role.label} answered {status}: {error_text(role, failed.body)}"
                    return Rejected(f"{said}; {self._choose_from(offered)}", status)
            if status in (404, 410):
                return error
        adaptable = status in (400, 422, 500, 501) and not isinstance(error, Refused)
        if adaptable and self.dialect.adapt(trial, complaint, may_guess=status < 500):
            # As a new call, the next try waits for its own turn under the rate limit.
            return Adjusted(f"{role.label} rejected an optional field")
        return error

    def _choose_from(self, offered: Mapping[str, str]) -> str:
        names = one_line(redact(self.role, ", ".join(offered)), 500)
        return f"set {self.role.variable('MODEL')} to one of: {names}"

    async def _models(self) -> dict[str, str]:
        """The models on offer, each with its owner."""
        body = await self._send("models")
        try:
            listed = json.loads(body)
            models = listed if isinstance(listed, list) else listed["data"] or []
            return {str(model["id"]): str(model.get("owned_by")) for model in models}
        except (ValueError, LookupError, TypeError, RecursionError):
            raise Flaky(
                f"{self.role.label} sent no list of models: {error_text(self.role, body)}; "
                f"check {self.role.variable('URL')}"
            ) from None

    async def _send(self, path: str, body: dict[str, Any] | None = None) -> bytes:
        client = await self._connected()
        import httpx2
        import openai

        key = self.role.key
        options: Any = {"headers": {"Authorization": f"Bearer {key}" if key else openai.omit}}
        # Streamed, so that the size can be bounded; untyped, because the SDK's models are slow to build.
        how: dict[str, Any] = {"cast_to": httpx2.Response, "options": options, "stream": True}
        try:
            response = await (client.post(path, body=body, **how) if body else client.get(path, **how))
            return await self._read(response)
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            cause = error.__cause__ or error if isinstance(error, openai.APIConnectionError) else error
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
                raise unreachable(self.role, cause) from None
            raise Flaky(f"{self.role.label} dropped the connection ({type(cause).__name__})") from None

    async def _read(self, response: "httpx2.Response") -> bytes:
        body = bytearray()
        try:
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    if response.is_success:
                        raise Flaky(f"{self.role.label} sent more than {MAX_REPLY_BYTES // 2**20} MB")
                    break
        finally:
            await response.aclose()
        return bytes(body)

    async def _intercept_failure(self, response: "httpx2.Response") -> None:
        """The SDK would read an error's body whole, however large."""
        if not response.is_success:
            raise _Failed(response.status_code, response.headers, await self._read(response))

    async def _connected(self) -> "AsyncOpenAI":
        async with self._loading:
            self._client = self._client or await asyncio.to_thread(self._new_client)
            return self._client

    def _new_client(self) -> "AsyncOpenAI":
        """Blocks: importing the SDK takes most of a second."""
        import httpx2
        import openai

        class Client(openai.AsyncOpenAI):
            @property
            def default_headers(self) -> dict[str, str | openai.Omit]:
                # The SDK's own hold whatever OPENAI_CUSTOM_HEADERS, _ORG_ID and _PROJECT_ID say.
                json_type = "application/json"
                return {"Accept": json_type, "Content-Type": json_type, "User-Agent": self.user_agent}

        return Client(
            base_url=self.role.url,
            api_key="unused",  # Each request says for itself whether it has a key.
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=5),
            http_client=httpx2.AsyncClient(
                verify=tls(),
                trust_env=may_use_proxy(self.role.url),
                follow_redirects=False,
                limits=httpx2.Limits(max_connections=None),
                event_hooks={"response": [self._intercept_failure]},
            ),
        )


def _read_completion(role: Role, completion: Any) -> tuple[Reply, bool]:
    """The reply, and whether the model spent tokens on thinking."""
    choice = completion["choices"][0]
    message, finish = choice["message"], choice.get("finish_reason")
    content = message.get("content") or ""
    parts = content if isinstance(content, list) else [content]
    text = "".join(part if isinstance(part, str) else _part(part, "text") for part in parts)
    refusal = message.get("refusal") or "".join(_part(part, "refusal") for part in parts)
    if finish == "content_filter":
        text, refusal = "", refusal or "a content filter stopped it"
    usage = completion.get("usage")
    reply = Reply(
        text=redact(role, text),
        refusal=redact(role, str(refusal)),
        cut_off=finish == "length",
        tokens=_tokens(choice.get("logprobs")),
        input_tokens=_count(usage, "prompt_tokens"),
        output_tokens=_count(usage, "completion_tokens"),
    )
    hidden = isinstance(usage, dict) and _count(usage.get("completion_tokens_details"), "reasoning_tokens")
    apart = message.get("reasoning") or message.get("reasoning_content")
    return reply, reply.cut_off and bool(hidden or apart or not text.strip() or shows_thinking(text))


def _part(part: Any, kind: str) -> str:
    wanted = isinstance(part, dict) and part.get("type", kind) in (kind, f"output_{kind}")
    return str(part.get(kind) or "") if wanted else ""


def _tokens(logprobs: Any) -> list[Token]:
    """None at all where they are malformed: the plain answer still stands."""
    try:
        return [
            Token(
                str(token["token"]),
                float(token["logprob"]),
                {str(rival["token"]): float(rival["logprob"]) for rival in token.get("top_logprobs") or []},
            )
            for token in logprobs["content"]
        ]
    except (LookupError, TypeError, ValueError, OverflowError):
        return []


def _count(usage: Any, name: str) -> int:
    count = usage.get(name) if isinstance(usage, dict) else 0
    return int(count) if isinstance(count, int | float) and 0 <= count < 10**9 else 0
