"""Giving a graph another size. All its sizes change in proportion, or none does."""

import re

from imageloop.domain.request import Size
from imageloop.providers.comfyui.nodes import Nodes, Wiring

SIDES = {"width": 0, "height": 1, "target_width": 0, "target_height": 1}
FOLLOW_THE_CANVAS = re.compile("^Empty|Scheduler|ModelSampling|TextEncodeSDXL")
ENLARGE = re.compile("scale|resize", re.IGNORECASE)


class Sizing:
    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self.sized = [node for node, _ in wiring.places("width") if "height" in wiring.inputs(node)]
        self.canvases = [node for node in self.sized if wiring.kind(node).startswith("Empty")]
        # Such as a crop or a regional prompt, whose numbers fit only the graph's own size
        self.obstacle = next((node for node in self.sized if not self._follows(node)), None)
        self.own = self._size_of(self.canvases[0]) if self.canvases and not self.obstacle else None

    def fill(self, nodes: Nodes, size: Size | None) -> None:
        for node in self.canvases:
            if "batch_size" in nodes[node]["inputs"]:
                nodes[node]["inputs"]["batch_size"] = 1
        if not size or not self.own:
            return
        for node, name in self.wiring.places(*SIDES):
            value, side = self.wiring.value(node, name), SIDES[name]
            if node in self.sized and isinstance(value, int):  # What is computed follows by itself.
                nodes[node]["inputs"][name] = round(value * size[side] / self.own[side] / 8) * 8

    def _follows(self, node: str) -> bool:
        kind = self.wiring.kind(node)
        if node in self.canvases:
            return self._size_of(node) is not None
        is_later_pass = ENLARGE.search(kind) and self.wiring.upstream(node) & set(self.canvases)
        return bool(FOLLOW_THE_CANVAS.search(kind) or is_later_pass)

    def _size_of(self, node: str) -> Size | None:
        match self.wiring.value(node, "width"), self.wiring.value(node, "height"):
            case int(width), int(height) if min(width, height) >= 16:
                return width, height
        return None
