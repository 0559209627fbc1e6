"""A page that stands alone, of the pictures on which a critic and their labels disagree."""

from collections.abc import Sequence
from dataclasses import dataclass

from imageloop import pictures
from imageloop.errors import BadInput
from imageloop.pictures.uploads import read_picture_file
from imageloop.prompting.judge_files import FileVerdict
from imageloop.views.render import render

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
