"""ComfyUI's API graphs, and where an order goes in one. A link is `[node id, output index]`."""

import json
from collections.abc import Callable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any
from uuid import uuid4

from imageloop.domain.text import one_line
from imageloop.providers.base import Order
from imageloop.providers.common import DEFAULT_STEPS, given
from imageloop.providers.errors import Rejected
from imageloop.providers.prompt_syntax import for_comfyui
from imageloop.roles import Role

Nodes = dict[str, dict[str, Any]]
Place = tuple[str, str]  # A node's id, and one of its inputs

TEXTS = ("text", "text_g", "text_l", "clip_l", "clip_g", "t5xxl")
MARKS = {"positive": "%prompt%", "negative": "%negative_prompt%"}


def _node(class_type: str, **inputs: Any) -> dict[str, Any]:
    return {"class_type": class_type, "inputs": inputs}


STANDARD: Nodes = {
    "1": _node("CheckpointLoaderSimple", ckpt_name=""),
    "2": _node("CLIPTextEncode", text="", clip=["1", 1]),
    "3": _node("CLIPTextEncode", text="", clip=["1", 1]),
    "4": _node("EmptyLatentImage", width=1024, height=1024, batch_size=1),
    "5": _node(
        "KSampler",
        model=["1", 0],
        positive=["2", 0],
        negative=["3", 0],
        latent_image=["4", 0],
        seed=0,
        steps=DEFAULT_STEPS,
        cfg=7.0,
        sampler_name="euler",
        scheduler="normal",
        denoise=1.0,
    ),
    "6": _node("VAEDecode", samples=["5", 0], vae=["1", 2]),
    "7": _node("SaveImage", images=["6", 0], filename_prefix=""),
}


class Graph:
    """The role's own graph or the standard one. Raises `Rejected` if an order has no place in it."""

    def __init__(self, role: Role) -> None:
        self.role = role
        self.nodes = self._read(role.graph) if role.graph else STANDARD
        self.output = self._output()
        self.used = self._upstream(self.output)  # A stray node takes no part in the picture.
        self.positive = self._texts("positive")
        self.negative = [
            place
            for place in self._texts("negative")
            if place not in self.positive or MARKS["negative"] in str(self._value(place))
        ]
        self.seeds = self._places("seed", "noise_seed")
        self.canvases = [
            node
            for node, _ in self._places("width")
            if self.nodes[node]["class_type"].startswith("Empty") and "height" in self._inputs(node)
        ]
        self.loaders = [p for p in self._places("ckpt_name") if "refiner" not in str(self._value(p)).lower()]
        if not self.positive:
            raise self._unusable("no text encoder leads to a sampler; write %prompt% where the prompt goes")
        if not self.seeds:
            raise self._unusable("no node has a seed or noise_seed input, so each picture would be the same")
        if role.model and len(self.loaders) != 1:
            raise self._unusable(f"{role.variable('MODEL')} needs exactly one base checkpoint to replace")

    @property
    def ignores(self) -> frozenset[str]:
        places = {"negative_prompt": self.negative, "size": self.canvases}
        return frozenset(name for name, found in places.items() if not found)

    def with_settings(self, checkpoint: str | None) -> Nodes:
        nodes = deepcopy(self.nodes)
        sampler, _, scheduler = (self.role.sampler or "").partition(" ")
        settings = given(cfg=self.role.guidance, sampler_name=sampler, scheduler=scheduler.strip())
        for node, name in self._places(*settings):
            nodes[node]["inputs"][name] = settings[name]
        if self.role.steps:
            for node, _ in self._places("steps"):
                _set_steps(nodes[node]["inputs"], self.role.steps)
        if checkpoint:
            nodes[self.loaders[0][0]]["inputs"]["ckpt_name"] = checkpoint
        return nodes

    def filled(self, order: Order, checkpoint: str | None) -> Nodes:
        nodes = self.with_settings(checkpoint)
        for side, places, words in (
            ("negative", self.negative, order.negative_prompt),
            ("positive", self.positive, order.prompt),
        ):
            text = for_comfyui(words).replace(MARKS["positive"], "prompt")  # The words hold no marks.
            for node, name in places:
                old = nodes[node]["inputs"][name]
                marked = MARKS[side] in str(self._value((node, name)))
                nodes[node]["inputs"][name] = old.replace(MARKS[side], text) if marked else text
        for node, name in self.seeds:
            nodes[node]["inputs"][name] = order.seed

        size = {"width": order.width, "height": order.height}
        size |= {"target_width": order.width, "target_height": order.height, "batch_size": 1}
        encoders = [node for node in self.used if "CLIPTextEncodeSDXL" in nodes[node]["class_type"]]
        for node in self.canvases + encoders if self.canvases else []:
            nodes[node]["inputs"] |= {name: size[name] for name in size if name in self._inputs(node)}

        # Unchanged nodes are answered from the server's cache, so each submission gets a prefix of its own.
        nodes[self.output]["inputs"]["filename_prefix"] = f"imageloop/{order.job_id}-{uuid4().hex[:6]}"
        if nodes[self.output]["class_type"] == "PreviewImage":
            nodes[self.output]["class_type"] = "SaveImage"
        return nodes

    def _read(self, path: Path) -> Nodes:
        try:
            nodes = json.loads(path.expanduser().read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise self._unusable(f"can't be read as JSON ({one_line(str(error), 160)})") from None
        if isinstance(nodes, dict) and isinstance(nodes.get("nodes"), list):
            raise self._unusable("this is the editor's format; in ComfyUI, choose File > Export (API)")
        if not isinstance(nodes, dict) or not all(map(_is_node, nodes.values())):
            raise self._unusable("not an API graph; in ComfyUI, choose File > Export (API)")
        return nodes

    def _output(self) -> str:
        """The last stage's picture: of the saved ones, that with the most nodes behind it."""
        saved = [node for node in self.nodes if {"images", "filename_prefix"} <= self._inputs(node).keys()]
        shown = [node for node in self.nodes if self.nodes[node]["class_type"] == "PreviewImage"]
        if not (saved or shown):
            raise self._unusable("no SaveImage node")
        return max(saved or shown, key=lambda node: len(self._upstream(node)))

    def _texts(self, side: str) -> list[Place]:
        """Where the user marked this side's text, or else the encoders that its links lead to."""
        marked = [
            (node, name)
            for node in self.used
            for name, value in self._inputs(node).items()
            if isinstance(value, str) and MARKS[side] in value
        ]

        def carries_side(node: str, name: str) -> bool:
            zeroed = self.nodes[node]["class_type"] == "ConditioningZeroOut"
            return name == side or (name.startswith("conditioning") and not zeroed)

        starts = [node for node, _ in self._places(side)]
        if side == "positive":
            starts += [node for node in self.used if self.nodes[node]["class_type"] == "BasicGuider"]
        reached = {node for start in starts for node in self._upstream(start, carries_side)}
        return marked or [place for place in self._places(*TEXTS) if place[0] in reached]

    def _upstream(self, start: str, follow: Callable[[str, str], bool] = lambda *_: True) -> set[str]:
        found, ahead = {start}, [start]
        while ahead:
            for name, source in self._links(node := ahead.pop()):
                if source not in found and follow(node, name):
                    found.add(source)
                    ahead.append(source)
        return found

    def _links(self, node: str) -> Iterator[tuple[str, str]]:
        for name, value in self._inputs(node).items():
            if isinstance(value, list) and len(value) == 2 and str(value[0]) in self.nodes:
                yield name, str(value[0])

    def _places(self, *names: str) -> list[Place]:
        return [(node, name) for node in sorted(self.used) for name in names if name in self._inputs(node)]

    def _inputs(self, node: str) -> dict[str, Any]:
        inputs: dict[str, Any] = self.nodes[node]["inputs"]
        return inputs

    def _value(self, place: Place) -> Any:
        return self._inputs(place[0])[place[1]]

    def _unusable(self, why: str) -> Rejected:
        return Rejected(f"{self.role.variable('GRAPH')}: {why}")


def _is_node(node: Any) -> bool:
    return (
        isinstance(node, dict)
        and isinstance(node.get("class_type"), str)
        and isinstance(node.get("inputs"), dict)
    )


def _set_steps(inputs: dict[str, Any], steps: int) -> None:
    """A base model hands over to its refiner at the same share of the way as before."""
    old, inputs["steps"] = inputs["steps"], steps
    for name in ("start_at_step", "end_at_step"):
        if isinstance(old, int) and isinstance(inputs.get(name), int) and inputs[name] <= old > 0:
            inputs[name] = round(inputs[name] * steps / old)
