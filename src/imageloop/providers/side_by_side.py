"""Several pictures as one, for a model that takes no more."""

from collections.abc import Sequence

from PIL import Image as Pillow
from PIL import ImageOps
from PIL.Image import Image as Picture

GAP = 16


def side_by_side(picture: Picture, references: Sequence[Picture]) -> Picture:
    """The picture on the left, and the references in a column on its right. Blocks."""
    height = picture.height // len(references)
    column = [ImageOps.contain(each, (picture.width, max(height - GAP, 1))) for each in references]
    width = picture.width + GAP + max(each.width for each in column)
    sheet = Pillow.new("RGB", (width, picture.height), "grey")
    sheet.paste(picture)
    for number, each in enumerate(column):
        sheet.paste(each, (picture.width + GAP, number * height + (height - each.height) // 2))
    return sheet
