"""Where an order's pictures go in a graph. A loader with no mark, such as a ControlNet's, keeps its file."""

import re

from PIL import Image, ImageOps

from imageloop import pictures
from imageloop.providers.base import Order
from imageloop.providers.comfyui.nodes import BadGraph, Nodes, Wiring

MARK = re.compile(r"%(image|mask|reference)([1-4]?)%")


class Loaders:
    def __init__(self, wiring: Wiring, *, made_to_edit: bool) -> None:
        self.wiring = wiring
        loaders = [node for node, _ in wiring.places("image") if wiring.kind(node).startswith("LoadImage")]
        # ComfyUI's editor lets nobody type a file's name, so a mark may be the node's title.
        marks = {node: MARK.search(f"{wiring.title(node)} {wiring.value(node, 'image')}") for node in loaders}
        marked = sorted((mark[1], mark[2], node) for node, mark in marks.items() if mark)
        self.images, self.masks, self.references = (
            [node for what, _, node in marked if what == wanted] for wanted in ("image", "mask", "reference")
        )
        if made_to_edit and not marked:
            self.masks = [node for node in loaders if wiring.kind(node) == "LoadImageMask"]
            self.images = [node for node in loaders if node not in self.masks]
            if len(self.images) != 1 or len(self.masks) > 1:
                raise BadGraph("give the title %image% to the LoadImage node that takes the picture to edit")

    @property
    def marked(self) -> list[str]:
        return [*self.images, *self.masks, *self.references]

    @property
    def takes_mask(self) -> bool:
        return bool(self.masks) or any(map(self._gives_mask, self.images))

    def files(self, order: Order) -> dict[str, bytes]:
        """A PNG for each loader that this order has a picture for. Blocks."""
        places = self.references if order.image else [*self.images, *self.references]
        if len(order.references) > len(places):
            raise BadGraph(f"{len(order.references)} references need as many nodes titled %reference%")
        files = dict(zip(places, order.references, strict=False))
        if order.image:
            whole = Image.new("L", (order.width, order.height), 255)
            mask = pictures.decode(order.mask) if order.mask else whole
            for node in self.images:
                image = order.image
                files[node] = _see_through(pictures.decode(image), mask) if self._gives_mask(node) else image
            files |= dict.fromkeys(self.masks, _see_through(mask, mask))  # Right in whichever channel is read
        return files

    def fill(self, nodes: Nodes, names: dict[str, str]) -> None:
        """A loader with no picture is taken out, so that no old one gets into this."""
        for node in self.marked:
            if node in names:
                nodes[node]["inputs"]["image"] = names[node]
                continue
            del nodes[node]
            for other in nodes:
                for name, source in self.wiring.links(other):
                    if source == node:
                        del nodes[other]["inputs"][name]

    def _gives_mask(self, loader: str) -> bool:
        return any([loader, 1] in self.wiring.inputs(node).values() for node in self.wiring.used)


def _see_through(picture: Image.Image, mask: Image.Image) -> bytes:
    """ComfyUI repaints what is transparent."""
    picture = picture.convert("RGB")
    picture.putalpha(ImageOps.invert(mask.convert("L")))
    return pictures.to_png(picture)
