"""The official client, over both transports."""

import base64
import io
import os
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from PIL import Image

from tests.support.machine import ROOT, TOKEN
from tests.support.models import answered
from tests.support.wire import png

pytestmark = pytest.mark.slow
PLAIN = {"refine": "never", "candidates": 1}


@asynccontextmanager
async def over_http(url):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}, timeout=90) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http)) as agent,
    ):
        yield agent


@pytest.fixture(params=["stdio", "http"])
def connect(request, machine):
    if request.param == "http":
        url = machine.serve(IMAGELOOP_API_TOKEN=TOKEN).url
        return lambda: over_http(url)
    command = StdioServerParameters(
        command=sys.executable,
        args=[str(ROOT / "starter.py"), "mcp"],
        env=dict(os.environ) | machine.env,
        cwd=machine.folder,
    )
    return lambda: Client(command)


async def test_an_agent_draws_edits_judges_and_comes_back_to_a_long_run(connect, models):
    notes, go = [], threading.Event()

    async def progress(_done, _total, note):
        notes.append(note)

    async with connect() as agent:
        assert [tool.name for tool in (await agent.list_tools()).tools] == ["draw", "get_run", "judge"]
        drawn = await agent.call_tool(
            "draw", {"prompt": "a cat", "size": "2000x1000", **PLAIN}, None, progress
        )
        first = drawn.structured_content
        assert first["accepted"] and any("drawn" in note for note in notes)
        assert Image.open(io.BytesIO(base64.b64decode(drawn.content[1].data))).size == (768, 384)

        edit = {"prompt": "make it red", "image": first["picture"]["uri"], **PLAIN}
        assert (await agent.call_tool("draw", edit)).structured_content["accepted"]
        assert models.made["generate"][-1].path.endswith("img2img")

        models.script("critique", answered("red"))
        own = f"data:image/png;base64,{base64.b64encode(png('own')).decode()}"
        verdict = (await agent.call_tool("judge", {"picture": own, "prompt": "a red cat"})).structured_content
        assert not verdict["accepted"] and "red" in verdict["feedback"]
        assert (
            "max_rounds" in (await agent.call_tool("draw", {"prompt": "x", "max_rounds": 0})).content[0].text
        )

        models.script("critique", lambda call: go.wait(60) and models.usual(call))
        slow = (
            await agent.call_tool("draw", {"prompt": "a slow cat", "wait": 3, **PLAIN})
        ).structured_content
        assert slow["state"] == "running"
        go.set()
    async with connect() as agent:
        assert (await agent.call_tool("get_run", {"id": slow["id"]})).structured_content["accepted"]
    assert models.count("generate") == 3


async def test_out_replaces_no_file(machine):
    (own := machine.folder / "mug.png").write_bytes(png("own"))
    command = StdioServerParameters(
        command=sys.executable, args=[str(ROOT / "starter.py"), "mcp"], env=dict(os.environ) | machine.env
    )
    async with Client(command) as agent:
        drawn = (await agent.call_tool("draw", {"prompt": "a cat", "out": str(own)})).structured_content
        again = await agent.call_tool("get_run", {"id": drawn["id"], "out": str(own)})
    assert own.read_bytes() == png("own") and Path(drawn["file"]).is_file()
    assert again.structured_content["file"] == drawn["file"] != str(own)


async def test_over_http_it_needs_the_token_and_touches_no_path(service):
    (service.machine.folder / "mug.png").write_bytes(png("mug"))
    assert httpx.post(f"{service.url}/mcp", json={}).status_code == 401
    async with over_http(service.url) as agent:
        for tool, fields in [
            ("draw", {"image": "mug.png"}),
            ("draw", {"references": ["mug.png"]}),
            ("draw", {"image": "data:image/png;base64,iVBOR…"}),
            ("draw", {"out": "written.png"}),
            ("judge", {"picture": "mug.png"}),
        ]:
            reply = await agent.call_tool(tool, {"prompt": "a red circle", **fields})
            assert reply.is_error and reply.structured_content["error"].startswith(next(iter(fields)))
