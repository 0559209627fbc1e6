"""One ComfyUI server's routes. Our jobs carry their id as `client_id` too, which every build keeps."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any
from urllib.parse import quote, urlencode

from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from imageloop.config.roles import Role, may_use_proxy
from imageloop.providers.base import progress
from imageloop.providers.comfyui.nodes import Nodes
from imageloop.providers.common import quoted, reading
from imageloop.providers.errors import Rejected
from imageloop.providers.http import Http, tls
from imageloop.providers.jobs import JobFailed

CALL_SECONDS = 30
RECENT_JOBS = 200


@dataclass(frozen=True)
class Queued:
    prompt_id: str
    running: bool
    place: int  # Among those that wait; 1 is next.


class ComfyServer:
    def __init__(self, role: Role) -> None:
        self.role, self.http = role, Http(role)

    async def submit(self, job_id: str, nodes: Nodes) -> str:
        """The job's `prompt_id`. Builds from before July 2025 choose their own."""
        body = {"prompt": nodes, "prompt_id": job_id, "client_id": job_id}
        reply = await self._json("POST", "/prompt", json=body)
        with reading(self.role, "job id"):
            prompt_id, errors = str(reply["prompt_id"]), reply.get("node_errors")
        if errors:  # It would run the rest of the graph without them.
            await self.cancel(job_id)
            raise Rejected(f"{self.role.variable('GRAPH')}: wrong nodes: {quoted(self.role, errors)}", 400)
        return prompt_id

    async def upload(self, png: bytes) -> str:
        """Its name for a loader. It goes among the server's temporary files, which a restart deletes."""
        file = f"imageloop-{sha256(png).hexdigest()[:32]}.png", png, "image/png"
        reply = await self._json("POST", "/upload/image", files={"image": file}, data={"type": "temp"})
        with reading(self.role, "name for the picture"):
            return f"{reply['name']} [{reply['type']}]"

    async def queued(self, job_id: str) -> list[Queued]:
        queue = await self._json("GET", "/queue")
        with reading(self.role, "queue"):
            return [
                Queued(str(item[1]), part == "queue_running", sum(it[0] <= item[0] for it in queue[part]))
                for part in ("queue_running", "queue_pending")
                for item in queue[part]
                if _is_ours(item, job_id)
            ]

    async def outcome(self, prompt_id: str) -> Any:
        """A finished job's history, or None. Ask `queued` first, or miss a job that ends in between."""
        history = await self._json("GET", f"/history/{quote(prompt_id, safe='')}")
        with reading(self.role, "history"):
            return history.get(prompt_id)

    async def recent_outcome(self, job_id: str) -> Any:
        """For a job whose `prompt_id` we never learnt."""
        history = await self._json("GET", f"/history?max_items={RECENT_JOBS}")
        with reading(self.role, "history"):
            ours = [entry for entry in history.values() if _is_ours(entry["prompt"], job_id)]
        return ours[-1] if ours else None

    async def picture(self, job_id: str, outcome: Any) -> bytes:
        with reading(self.role, "picture"):
            status = outcome.get("status") or {}
            if status.get("status_str") == "error":
                raise JobFailed(f"{self.role.label} failed the job: {quoted(self.role, _cause(status))}")
            files = [file for output in outcome["outputs"].values() for file in output.get("images", [])]
            saved = [file for file in files if file["type"] == "output"]
            if not saved:
                raise JobFailed(f"{self.role.label} saved no picture")
            file = next((file for file in saved if job_id in file["filename"]), saved[-1])
            where = {name: file[name] for name in ("filename", "subfolder", "type")}
        try:
            return await self.http.send(
                "GET", self.role.endpoint(f"/view?{urlencode(where)}"), timeout=CALL_SECONDS
            )
        except Rejected as error:
            if error.status == 404:
                raise JobFailed(f"{self.role.label} no longer has the job's picture") from None
            raise

    async def cancel(self, job_id: str) -> None:
        if waiting := [job.prompt_id for job in await self.queued(job_id) if not job.running]:
            await self._tell("/queue", {"delete": waiting})
        # Builds from before September 2025 interrupt whatever runs, so look again just before.
        for job in await self.queued(job_id):
            if job.running:
                await self._tell("/interrupt", {"prompt_id": job.prompt_id})

    async def checkpoints(self) -> list[str]:
        try:
            names = await self._json("GET", "/models/checkpoints")
        except Rejected as error:
            if error.status != 404:  # Old builds lack this route.
                raise
            names = (await self.choices("CheckpointLoaderSimple") or {}).get("ckpt_name", [])
        with reading(self.role, "list of checkpoints"):
            return sorted(map(str, names))

    async def choices(self, class_type: str) -> dict[str, list[Any]] | None:
        """The values on offer for a kind of node's inputs, or None if the server has no such node."""
        info = await self._json("GET", f"/object_info/{quote(class_type, safe='')}")
        with reading(self.role, "description of its nodes"):
            return dict(_choices(info[class_type]["input"])) if class_type in info else None

    async def listen(self, job_id: str, ended: asyncio.Event) -> None:
        """Report steps, and set `ended` early. Polling works without this, so it never fails."""
        url = self.role.endpoint(f"/ws?clientId={job_id}")
        with suppress(OSError, WebSocketException, ImportError):  # A SOCKS proxy needs another package.
            async with _Socket(
                f"ws{url.removeprefix('http')}",
                additional_headers=self.http.headers(url),
                ssl=tls() if url.startswith("https") else None,
                proxy=may_use_proxy(url) or None,
                max_size=2**24,  # Previews come as binary frames.
                ping_interval=None,
                close_timeout=1,
            ) as socket:
                async for frame in socket:
                    if isinstance(frame, str):
                        _hear(frame, ended)

    async def _json(self, method: str, path: str, **options: Any) -> Any:
        return await self.http.json(method, self.role.endpoint(path), timeout=CALL_SECONDS, **options)

    async def _tell(self, path: str, body: dict[str, Any]) -> None:
        await self.http.send("POST", self.role.endpoint(path), json=body, timeout=CALL_SECONDS)


class _Socket(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # The key stays with its host.


def _hear(frame: str, ended: asyncio.Event) -> None:
    with suppress(ValueError, LookupError, TypeError, ArithmeticError):
        match json.loads(frame):
            case {"type": "progress", "data": {"value": done, "max": total}}:
                progress().step(int(done), int(total))
            case {"type": "executing", "data": {"node": None}}:  # Sent once the history is written.
                ended.set()


def _is_ours(item: list[Any], job_id: str) -> bool:
    return job_id in (item[1], len(item) > 3 and item[3].get("client_id"))


def _cause(status: dict[str, Any]) -> str:
    for event, data in status.get("messages", []):
        if event == "execution_error":
            return f"{data.get('node_type')}: {data.get('exception_message')}"
    return "it was interrupted"


def _choices(inputs: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    for name, description in (inputs.get("required", {}) | inputs.get("optional", {})).items():
        match description:
            case [list(values), *_] | ["COMBO", {"options": list(values)}]:
                yield name, values
