"""What a route gets from its request."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Form, Request

from imageloop.client import Client
from imageloop.gateway.access import Access


async def _client(request: Request) -> Client:
    client: Client = request.app.state.client
    return client


async def _access(request: Request) -> Access:
    access: Access = request.app.state.access
    return access


async def _run_id(id: str) -> str:
    return unquote(id)


async def _base_url(request: Request) -> str:
    return (await _access(request)).public_url or str(request.base_url).rstrip("/")


ClientDep = Annotated[Client, Depends(_client)]
AccessDep = Annotated[Access, Depends(_access)]
PathId = Annotated[str, Depends(_run_id)]
BaseUrl = Annotated[str, Depends(_base_url)]


FormText = Annotated[str, Form()]
