"""Pages that stand alone: every picture is inside the file."""

import asyncio
import base64
from dataclasses import dataclass

from imageloop import pictures
from imageloop.client import Client
from imageloop.domain.listing import Summary
from imageloop.domain.result import Image
from imageloop.errors import BadInput, NotFound
from imageloop.views.render import render
from imageloop.views.run_view import RunView

BEST_SIDE, CANDIDATE_SIDE, SHEET_SIDE = 1024, 512, 256


@dataclass(frozen=True)
class Tile:
    """One run on a contact sheet."""

    run: Summary
    thumbnail: str = ""
    file: str = ""
    problem: str = ""


async def embedded(client: Client, image: Image, side: int) -> str:
    """A data URL, or nothing for a picture that is gone."""
    try:
        jpeg = await asyncio.to_thread(pictures.thumbnail, await client.picture(image), side)
    except (NotFound, BadInput):
        return ""
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


async def run_report(client: Client, run_id: str) -> str:
    view = RunView(await client.status(run_id), await client.events_so_far(run_id))
    wanted = {(each.image, CANDIDATE_SIDE) for each in view.candidates}
    wanted |= {(view.status.best.image, BEST_SIDE)} if view.status.best else set()
    urls = dict(zip(wanted, await asyncio.gather(*(embedded(client, *each) for each in wanted)), strict=True))
    return render("run", view=view, src=lambda image, side: urls[image, side])


def contact_sheet(title: str, tiles: list[Tile]) -> str:
    """The misses come first, worst first: they are what needs a look."""
    ordered = sorted(
        tiles, key=lambda tile: (tile.run.accepted, 0 if tile.run.accepted else tile.run.score or 0)
    )
    return render("sheet", title=title, tiles=ordered)
