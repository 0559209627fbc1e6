"""Where an order's prompts, size and pictures go in a graph."""

import re
from collections.abc import Iterator

from PIL import Image, ImageOps

from imageloop import pictures
from imageloop.domain.request import Size
from imageloop.providers.base import Order
from imageloop.providers.comfyui.nodes import BadGraph, NodeInput, Nodes, Wiring
from imageloop.providers.prompt_syntax import for_comfyui

NAMES = (
    *("text", "prompt", "user_prompt", "text_g", "text_l"),
    *("clip_l", "clip_g", "t5xxl", "llama", "bert", "mt5xl"),
)
MARKS = {"positive": ("%prompt%", "%instruction%"), "negative": ("%negative_prompt%",)}


class Texts:
    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self.positive = self._marked("positive") or self._encoded("positive")
        self.negative = self._marked("negative") or [
            place for place in self._encoded("negative") if place not in self.positive
        ]
        if not self.positive:
            raise BadGraph("no text encoder leads to a sampler; write %prompt% where the prompt goes")

    @property
    def asks_for_instruction(self) -> bool:
        return any("%instruction%" in str(self.wiring.value(*place)) for place in self.positive)

    def fill(self, nodes: Nodes, prompt: str, negative_prompt: str) -> None:
        for side, places, words in (
            ("negative", self.negative, negative_prompt),
            ("positive", self.positive, prompt),
        ):
            text, marked = for_comfyui(words), self._marked(side)
            for mark in MARKS["positive"]:  # The words hold no marks.
                text = text.replace(mark, mark.strip("%"))
            for node, name in places:
                inputs = nodes[node]["inputs"]
                for mark in MARKS[side]:
                    inputs[name] = inputs[name].replace(mark, text) if marked else text

    def doubts(self) -> Iterator[str]:
        """Where replacing the encoders' texts may not be what the graph's author meant."""
        wiring = self.wiring
        if self._marked("positive"):
            return
        advice = "write %prompt% where the prompt goes"
        words = {node: str(wiring.value(node, name)) for node, name in reversed(self.positive)}
        if len(set(words.values())) > 1:
            yield f"the prompt replaces the different texts of {len(words)} encoders; {advice}"
        for node in words:
            for name in wiring.inputs(node):
                value = wiring.value(node, name)
                if (node, name) in self.positive and isinstance(value, list):
                    yield f"the prompt replaces what other nodes give to {wiring.label(node)}; {advice}"
                elif (node, name) not in self.positive and isinstance(value, str) and " " in value:
                    yield f"{wiring.label(node)} keeps its own words in {name[:40]}; {advice}"

    def _marked(self, side: str) -> list[NodeInput]:
        return [
            (node, name)
            for node in self.wiring.used
            for name, value in self.wiring.inputs(node).items()
            if isinstance(value, str) and any(mark in value for mark in MARKS[side])
        ]

    def _encoded(self, side: str) -> list[NodeInput]:
        """The texts of the encoders that this side's links lead to."""
        wiring = self.wiring

        def carries_side(node: str, name: str) -> bool:
            zeroed = wiring.kind(node) == "ConditioningZeroOut"
            return name == side or (name.startswith("conditioning") and not zeroed)

        starts = [node for node, _ in wiring.places(side)]
        if side == "positive":
            starts += [node for node in wiring.used if wiring.kind(node) == "BasicGuider"]
        reached = {node for start in starts for node in wiring.upstream(start, carries_side)}
        known = [place for place in wiring.places(*NAMES) if place[0] in reached]
        # An input of any other name is a prompt too, if it repeats one.
        repeats = [
            (node, other)
            for node, name in known
            for other in wiring.inputs(node)
            if wiring.value(node, other) == wiring.value(node, name) != ""
        ]
        return list(dict.fromkeys(known + repeats))


SIDES = {"width": 0, "height": 1, "target_width": 0, "target_height": 1}
FOLLOW_THE_CANVAS = re.compile("^Empty|Scheduler|ModelSampling|TextEncodeSDXL")
ENLARGE = re.compile("scale|resize", re.IGNORECASE)


class Sizing:
    """All of a graph's sizes change in proportion, or none does."""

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


MARK = re.compile(r"%(image|mask|reference)([1-4]?)%")


class Loaders:
    """For the pictures. A loader with no mark, such as a ControlNet's, keeps its file."""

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
