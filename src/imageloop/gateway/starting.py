"""Starting a run for a caller. What the workers would refuse is refused here, before there is a run."""

from imageloop.callbacks import check_callback
from imageloop.client import Client
from imageloop.domain.request import Request
from imageloop.errors import BadInput, NotFound


async def check_request(client: Client, request: Request) -> None:
    check_callback(client.settings, request.callback_url)
    if setup := await client.setup():
        setup.check(request)
    for uri in request.pictures:
        try:
            await client.picture(uri)
        except NotFound:
            field = "image" if uri == request.image else "mask" if uri == request.mask else "references"
            raise BadInput(f"{field}: no such picture is stored; upload it again") from None


async def start(client: Client, request: Request, run_id: str | None) -> str:
    if not (
        run_id and await client.manifest(run_id)
    ):  # An ended run is answered, whatever has changed since.
        await check_request(client, request)
    return await client.submit(request, id=run_id)
