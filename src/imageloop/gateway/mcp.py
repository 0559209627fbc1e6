"""Tools for agents, by the Model Context Protocol: over HTTP at /mcp, and for `imageloop mcp`."""

import asyncio
import base64
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import Field
from starlette.types import Receive, Scope, Send

from imageloop import pictures
from imageloop.client import Client
from imageloop.domain.model import Input, parse
from imageloop.domain.names import located, run_path
from imageloop.domain.phrases import standing
from imageloop.domain.request import PICTURE_FIELDS, PICTURE_URI, Named, Request, RunId
from imageloop.domain.result import Candidate, Status
from imageloop.domain.verdicts import Verdict
from imageloop.errors import BadInput, BadSettings, ImageLoopError
from imageloop.gateway.runs import start_checked
from imageloop.prompting.comparing import Others
from imageloop.prompting.judge_files import Case, FileJudge
from imageloop.providers.factory import Services, open_services
from imageloop.storage.files import check_writable

CHAT_SIDE = 768
PICTURES = ("picture", *PICTURE_FIELDS)
JUDGED_BY = ("prompt", "must", "avoid", "checks", "style", "references", "style_references", "background")
NOT_FOR_AGENTS = ("callback_url", "rerun")

DRAW = (
    "Draw a picture from words, or edit one: give `image`, and say in `prompt` what should change. A vision "
    "model checks each try against your words, until one passes or `max_rounds` is reached. "
    "It returns the verdict and a small copy of the picture. Trust the picture only if `accepted` is true. "
    "If `state` is `running`, call get_run with its `id`: calling draw again would pay again."
)
GET_RUN = "Wait for a run that draw started, and return its verdict and picture. It pays for nothing."
JUDGE = "Check whether a picture shows what `prompt` asks for, question by question. It draws nothing."

Context = ServerRequestContext[Any]


class Waiting(Input):
    wait: float = Field(default=45, ge=0, le=600, description="Seconds to wait. The run goes on after that.")
    out: str | None = Field(
        default=None, description="Where to save the full picture, once it has ended. It replaces no file."
    )


class Drawing(Waiting):
    id: RunId | None = Field(
        default=None, description="A name for the run. The same call again then pays once."
    )


class Looking(Waiting, Named):
    pass


@dataclass(frozen=True)
class Tool:
    description: str
    fields: dict[str, Any]
    required: list[str]
    call: Callable[[Context, dict[str, Any]], Awaitable[types.CallToolResult]]


class Tools:
    """With `local`, the caller is on this machine, and may name files."""

    def __init__(self, client: Client, *, local: bool) -> None:
        self.client, self.local = client, local
        self._services: Services | None = None
        self._opening = asyncio.Lock()
        asked = {name: each for name, each in self._fields(Request).items() if name not in NOT_FOR_AGENTS}
        judged = {"picture": self._described({"type": "string", "description": "The picture to check."})}
        self.tools = {
            "draw": Tool(DRAW, asked | self._fields(Drawing), ["prompt"], self.draw),
            "get_run": Tool(GET_RUN, self._fields(Looking), ["id"], self.get_run),
            "judge": Tool(
                JUDGE, judged | {name: asked[name] for name in JUDGED_BY}, ["picture", "prompt"], self.judge
            ),
        }
        self.server: Server[Any] = Server(
            "imageloop", version=version("imageloop"), on_list_tools=self._list, on_call_tool=self._call
        )

    async def over_http(self, scope: Scope, receive: Receive, send: Send) -> None:
        """With no session, so that any gateway can answer. The gateway checks the caller and the size."""
        manager = StreamableHTTPSessionManager(self.server, stateless=True, max_request_body_size=2**30)
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    async def draw(self, context: Context, given: dict[str, Any]) -> types.CallToolResult:
        options = parse(Drawing, {name: given.pop(name, None) for name in Drawing.model_fields})
        check_writable(Path(options.out) if options.out else None, "out")
        request = parse(Request, await self._with_pictures(given))
        return await self._outcome(context, await start_checked(self.client, request, options.id), options)

    async def get_run(self, context: Context, given: dict[str, Any]) -> types.CallToolResult:
        options = parse(Looking, given)
        return await self._outcome(context, options.id, options)

    async def judge(self, _context: Context, given: dict[str, Any]) -> types.CallToolResult:
        fields = await self._with_pictures(given)
        uri, request = fields.pop("picture", None), parse(Request, fields)
        if not isinstance(uri, str):
            raise BadInput("picture: required")
        services, read = await self._own_services(), self.client.picture
        assert services.critic
        others = Others(
            references=[await read(each) for each in request.references],
            style_references=[await read(each) for each in request.style_references],
        )
        with TemporaryDirectory() as folder:
            await asyncio.to_thread((file := Path(folder, "picture")).write_bytes, await read(uri))
            judge = FileJudge(services.critic, services.refiner, services.locator, others)
            outcome = await judge.one(Case(uri, file, request))
        if outcome.error:
            raise BadInput(outcome.error)
        return _reply(_verdict(outcome.verdict) | {"warnings": outcome.warnings})

    async def _outcome(self, context: Context, run_id: str, options: Waiting) -> types.CallToolResult:
        client, steps = self.client, 0
        with suppress(TimeoutError):
            async with asyncio.timeout(options.wait):
                async for event in client.events(run_id):
                    steps += 1
                    note = f"run {run_id}, round {event.round}: {event.type}"
                    await context.session.report_progress(steps, None, note)
                    if await client.awaits_review(run_id, event):
                        break
        status = await client.status(run_id)
        reply, best = self._standing(status), status.best
        if not best:
            return _reply(reply, failed=status.state == "failed")
        if options.out and status.state != "running":
            reply["file"] = str((await client.save(status, options.out, replace=False)).absolute())
        return _reply(
            reply, await asyncio.to_thread(pictures.thumbnail, await client.picture(best.image), CHAT_SIDE)
        )

    def _standing(self, status: Status) -> dict[str, Any]:
        named = {"id", "state", "stop_reason", "refusal", "error", "warnings", "usage"}
        reply = {"summary": standing(status)} | status.model_dump(
            mode="json", include=named, exclude_none=True
        )
        url = self.client.settings.public_url
        if best := status.best:
            image = located(best.image, url) if url else best.image
            reply |= _verdict(best) | {"picture": image.model_dump(exclude={"sha256"})}
        if url:
            reply["page"] = url + run_path(status.id)
        return reply | {"accepted": status.accepted}

    async def _with_pictures(self, given: dict[str, Any]) -> dict[str, Any]:
        def source(field: str, picture: Any) -> Any:
            if isinstance(picture, list):
                return [source(field, each) for each in picture]
            if isinstance(picture, str) and picture.startswith("data:"):
                with suppress(ValueError):
                    return base64.b64decode(picture.partition(",")[2])
            elif self.local or not isinstance(picture, str) or PICTURE_URI.fullmatch(picture):
                return picture
            raise BadInput(f"{field}: {self._forms}")

        fields = given | {name: source(name, given[name]) for name in PICTURES if name in given}
        if "picture" in fields:
            fields["picture"] = (await self.client.with_uploads({"image": fields["picture"]}))["image"]
        return await self.client.with_uploads(fields)

    async def _own_services(self) -> Services:
        """It judges in this process, which must not send pictures to any other critic than the workers'."""
        async with self._opening:
            if not self._services:
                settings, setup = self.client.settings, await self.client.setup()
                is_theirs = setup and setup.models.get("critic") == settings.role("critic").title
                if not is_theirs:
                    raise BadSettings("judge: this process needs the same IMAGELOOP_CRITIC__* as the workers")
                self._services = await self.client.closing.enter_async_context(
                    open_services(settings, ["critic", "refiner"], retrying=True)
                )
        return self._services

    @property
    def _forms(self) -> str:
        path = "a file's path, " if self.local else ""
        return f"Give {path}the `uri` of an earlier result's picture, or a base64 `data:` URL."

    def _described(self, field: dict[str, Any]) -> dict[str, Any]:
        return field | {"description": f"{field['description']} {self._forms}"}

    def _fields(self, model: type[Input]) -> dict[str, Any]:
        fields = model.model_json_schema()["properties"]
        return {
            name: self._described(field) if name in PICTURES else field
            for name, field in fields.items()
            if self.local or name != "out"
        }

    async def _list(self, _context: Context, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=name,
                    description=tool.description,
                    input_schema={"type": "object", "properties": tool.fields, "required": tool.required},
                )
                for name, tool in self.tools.items()
            ]
        )

    async def _call(self, context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        given = dict(params.arguments or {})
        try:
            if not (tool := self.tools.get(params.name)):
                raise BadInput(f"there is no such tool; use {', '.join(self.tools)}")
            if unknown := sorted(given.keys() - tool.fields.keys()):
                raise BadInput(f"{unknown[0][:40]}: unknown field")
            return await tool.call(context, given)
        except ImageLoopError as error:
            return _reply({"error": str(error)}, failed=True)


def _verdict(judged: Candidate | Verdict) -> dict[str, Any]:
    checks = [check.model_dump(exclude_none=True, exclude={"kind"}) for check in judged.checks]
    return {"accepted": judged.accepted, "feedback": judged.feedback, "checks": checks}


def _reply(values: dict[str, Any], jpeg: bytes = b"", *, failed: bool = False) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=json.dumps(values, ensure_ascii=False))]
    if jpeg:
        content.append(types.ImageContent(data=base64.b64encode(jpeg).decode(), mime_type="image/jpeg"))
    return types.CallToolResult(content=content, structured_content=values, is_error=failed)
