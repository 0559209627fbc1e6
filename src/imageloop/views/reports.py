"""Pages that stand alone, with every picture inside the file: a run's report, and a critic's mistakes."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from imageloop import pictures
from imageloop.client import Client
from imageloop.domain.request import MaskPart
from imageloop.domain.result import Image
from imageloop.errors import BadInput, NotFound
from imageloop.pictures import masks
from imageloop.pictures.uploads import read_picture_file
from imageloop.prompting.judge_files import FileVerdict
from imageloop.views.render import render
from imageloop.views.run_view import RunView


async def embedded(client: Client, uri: str, side: int, mask: str | None, mask_part: MaskPart | None) -> str:
    """A data URL, or nothing for a picture that is gone."""
    try:
        data = await client.picture(uri)
        if mask:
            jpeg = await asyncio.to_thread(masks.shown, data, await client.picture(mask), mask_part, side)
        else:
            jpeg = await asyncio.to_thread(pictures.thumbnail, data, side)
    except (NotFound, BadInput):
        return ""
    return pictures.data_url(jpeg)


@dataclass(frozen=True)
class ReportPage:
    page: str
    missing: list[str]  # Pictures that the store has lost, such as "picture 1.2"


async def run_report(client: Client, run_id: str) -> ReportPage:
    view = RunView(await client.status(run_id), await client.events_so_far(run_id))
    urls: dict[tuple[str, int, str | None, MaskPart | None], str] = {}

    def src(image: Image | str, side: int, mask: str | None = None, mask_part: MaskPart | None = None) -> str:
        return urls.setdefault((image if isinstance(image, str) else image.uri, side, mask, mask_part), "")

    render("run", view=view, src=src)  # Once to learn which pictures it shows, and at what sizes
    urls |= zip(urls, await asyncio.gather(*(embedded(client, *each) for each in urls)), strict=True)
    missing = dict.fromkeys(view.name_of(uri) for (uri, *_), url in urls.items() if not url)
    return ReportPage(render("run", view=view, src=src), list(missing))


SIDE = 384
MOST_SHOWN = 200  # Of each kind


@dataclass(frozen=True)
class Thumbnail:
    url: str = ""  # None is left if the file has gone since it was judged.
    width: int = 0
    height: int = 0


def mistakes_page(title: str, outcomes: Sequence[FileVerdict], figures: list[str]) -> str:
    """Blocks. The critic's surest mistakes come first."""
    marked = [(mark, outcome) for outcome in outcomes if (mark := outcome.mark)]
    marked.sort(key=lambda each: each[0].value or 0)
    groups = {
        "Accepted, but labelled wrong": [
            it for mark, it in reversed(marked) if mark.accepted and not mark.right
        ],
        "Not accepted, but labelled right": [it for mark, it in marked if mark.right and not mark.accepted],
    }
    return render(
        "mistakes", title=title, figures=figures, groups=groups, most=MOST_SHOWN, thumbnail=_thumbnail
    )


def _thumbnail(outcome: FileVerdict) -> Thumbnail:
    try:
        small = pictures.shrink(read_picture_file(outcome.case.path), SIDE)
    except BadInput:
        return Thumbnail()
    return Thumbnail(pictures.data_url(pictures.to_jpeg(small)), *small.size)
