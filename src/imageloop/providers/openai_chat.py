"""Any OpenAI-compatible chat and vision server, through the `openai` SDK."""

import asyncio
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from imageloop.config.roles import Role
from imageloop.pictures import Reduced, data_url, side_by_side, to_jpeg
from imageloop.providers.base import Ask, Chat, Reply
from imageloop.providers.chat_dialect import Dialect, read_completion
from imageloop.providers.common import list_models, quoted
from imageloop.providers.errors import Adjusted, Flaky, ProviderError, Refused, Rejected
from imageloop.providers.http import Http, connection_failure, error_text, failure

if TYPE_CHECKING:
    from openai import APIStatusError, AsyncOpenAI

MAX_REPLY_BYTES = 8 * 2**20

_NO_SUCH_MODEL = re.compile(
    r"model_not_found|(?:unknown|invalid|unsupported|no such) model\b"
    r"|\bmodel\b.{0,120}?(?:not found|does not exist|retired|decommissioned|no longer)",
    re.I,
)


class OpenAIChat(Chat):
    def __init__(self, role: Role) -> None:
        super().__init__(role)
        self.dialect = Dialect(role)
        self.http = Http(role, max_bytes=MAX_REPLY_BYTES)
        self._client: AsyncOpenAI | None = None
        self._loading = asyncio.Lock()

    @property
    def thinking_tokens(self) -> int:
        return self.dialect.headroom

    async def load(self) -> None:
        await self._connected()

    async def close(self) -> None:
        await self.http.close()

    async def complete(self, ask: Ask) -> Reply:
        client = await self._connected()
        import openai

        content: Any = ask.text
        shown = await asyncio.to_thread(self._picture_parts, ask.pictures) if ask.pictures else []
        if shown:
            content = [*shown, {"type": "text", "text": ask.text}]
        options, headroom = self.dialect.options(ask), self.dialect.headroom
        try:
            # Raw, because servers depart from the SDK's types in many small ways.
            response = await client.chat.completions.with_raw_response.create(
                model=self.role.model,
                messages=[{"role": "user", "content": content}],
                extra_headers={"Authorization": openai.omit, **self.http.headers(self.role.url)},
                extra_body=self.role.extra,
                **options,
            )
        except openai.APIStatusError as error:
            if error.status_code == 400 and self.dialect.is_out_of_room(error.response.text):
                self.dialect.ran_out_thinking(headroom)
                return Reply("", cut_off=True)  # Like any reply that was cut off, it is asked for again.
            raise await self._explain(error, options, len(shown)) from None
        except openai.APIConnectionError as error:
            raise connection_failure(self.role, error.__cause__ or error) from None
        try:
            reply, thought = read_completion(self.role, json.loads(response.content))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            said = error_text(self.role, response.content)
            raise Flaky(f"{self.role.label} sent no chat completion: {said}") from None
        if reply.cut_off and thought:
            self.dialect.ran_out_thinking(headroom)
        return reply

    async def diagnose(self) -> str:
        role = self.role
        if not (offered := await list_models(self.http)):
            return f"answers, but lists no models, so {role.model} is unchecked"
        names = {name.lower().removesuffix(":latest") for name in offered}
        owners = [model.get("owned_by") for model in offered.values()]
        takes_any_name = owners == ["llamacpp"]  # It serves one model.
        if takes_any_name or role.model.lower().removeprefix("models/").removesuffix(":latest") in names:
            return f"offers {role.model}"
        raise Rejected(f"{role.label} has no model {role.model!r}; {self._choose_from(offered)}")

    def _picture_parts(self, pictures: Sequence[Reduced]) -> list[dict[str, Any]]:
        groups = [pictures] if self.dialect.one_picture else [[each] for each in pictures]
        urls = (data_url(to_jpeg(side_by_side(group))) for group in groups)
        return [{"type": "image_url", "image_url": {"url": url}} for url in urls]

    async def _explain(
        self, failed: "APIStatusError", options: dict[str, Any], pictures: int
    ) -> ProviderError:
        role, status, body = self.role, failed.status_code, failed.response.content
        error = failure(role, status, failed.response.headers, body)
        complaint = body[:20_000].decode(errors="replace")
        if status in (404, 410) or (status in (400, 422) and _NO_SUCH_MODEL.search(complaint)):
            with suppress(ProviderError, TimeoutError):
                async with asyncio.timeout(min(5, role.timeout / 2)):
                    offered = await list_models(self.http)
                if offered and role.model not in offered:
                    said = f"{role.label} answered {status}: {error_text(role, body)}"
                    return Rejected(f"{said}; {self._choose_from(offered)}", status)
        # OpenAI forbids logprobs for some models. Any other 403 is about the key.
        forbidden = status == 403 and "logprobs" in complaint
        adjustable = (forbidden or status in (400, 422, 500, 501)) and not isinstance(error, Refused)
        if adjustable and (dropped := self.dialect.drop_named(options, complaint)):
            return Adjusted(f"{role.label} does not take {' or '.join(sorted(dropped))}")
        if adjustable and pictures > 1 and self.dialect.joins_pictures_after(complaint):
            return Adjusted(f"{role.label} takes one picture at a time")
        return error

    def _choose_from(self, offered: Iterable[str]) -> str:
        return f"set {self.role.variable('MODEL')} to one of: {quoted(self.role, ', '.join(offered), 500)}"

    async def _connected(self) -> "AsyncOpenAI":
        async with self._loading:
            self._client = self._client or await asyncio.to_thread(self._new_client)
            return self._client

    def _new_client(self) -> "AsyncOpenAI":
        """Blocks: importing the SDK takes most of a second."""
        import openai

        class Sdk(openai.AsyncOpenAI):
            @property
            def default_headers(self) -> dict[str, str | openai.Omit]:
                # The SDK's own hold whatever OPENAI_CUSTOM_HEADERS, _ORG_ID and _PROJECT_ID say.
                json_type = "application/json"
                return {"Accept": json_type, "Content-Type": json_type, "User-Agent": self.user_agent}

        http_client: Any = self.http.client  # The SDK takes httpx's client, though its types don't say so.
        # Each request says for itself whether it has a key.
        url = urlsplit(self.role.url)
        client = Sdk(
            base_url=url._replace(query="").geturl(),
            default_query=dict(parse_qsl(url.query)),
            api_key="unused",
            max_retries=0,
            http_client=http_client,
        )
        _ = client.chat.completions  # Imported on first use, which would stall the event loop.
        return client
