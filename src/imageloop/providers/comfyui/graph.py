"""A graph with an order and the role's settings filled in. What has no place in it is reported."""

import math
from copy import deepcopy
from typing import Any
from uuid import uuid4

from imageloop.config.roles import Role
from imageloop.domain.setup import Editing
from imageloop.providers.base import Order
from imageloop.providers.comfyui.inputs import Loaders, Sizing, Texts
from imageloop.providers.comfyui.nodes import BadGraph, NodeInput, Nodes, Wiring
from imageloop.providers.common import DEFAULT_STEPS
from imageloop.providers.families import Family, around, family_of

EDITING_NODES = ("ReferenceLatent", "TextEncodeQwenImageEdit", "InstructPixToPixConditioning")


class Graph:
    """Raises `BadGraph` if an order has no place in it."""

    def __init__(self, role: Role, nodes: Nodes) -> None:
        self.role = role
        self.wiring = wiring = Wiring(nodes)
        self.texts, self.sizing = Texts(wiring), Sizing(wiring)
        self.loaders = Loaders(wiring, made_to_edit=role.name == "editor" and bool(role.graph))
        self.seeds = wiring.places("seed", "noise_seed")
        self.checkpoints = [
            place
            for place in wiring.places("ckpt_name")
            if "refiner" not in str(wiring.value(*place)).lower()
        ]
        if not self.seeds:
            raise BadGraph("no node has a seed or noise_seed input, so each picture would be the same")
        if role.model and len(self.checkpoints) != 1:
            raise BadGraph(f"{role.variable('MODEL')} needs exactly one base checkpoint to replace")

    @property
    def family(self) -> Family:
        """That of its model, but at the area of its own canvas, which its author chose for that model."""
        names = [
            str(self.wiring.value(*place)) for place in self.checkpoints + self.wiring.places("unet_name")
        ]
        named = family_of(self.role.model or next(iter(names), ""))
        own, places = self.sizing.own, {"negative_prompt": self.texts.negative, "size": self.sizing.own}
        return Family(
            sizes=around(math.isqrt(own[0] * own[1]), largest=1.05) if own else named.sizes,
            prompt_style=named.prompt_style,
            prompt_length=named.prompt_length,
            ignores=frozenset(name for name, found in places.items() if not found),
        )

    @property
    def editing(self) -> Editing:
        loaders, kinds = self.loaders, map(self.wiring.kind, self.wiring.used)
        follows = self.texts.asks_for_instruction or any(kind.startswith(EDITING_NODES) for kind in kinds)
        return Editing(
            instruction=bool(loaders.images) and follows,
            mask=bool(loaders.images) and (loaders.takes_mask or not follows),
            references=bool(loaders.references),
        )

    @property
    def warnings(self) -> list[str]:
        lost = [f"{name} has no place in it" for name, (places, _) in self._settings().items() if not places]
        return [f"{self.role.variable('GRAPH')}: {doubt}" for doubt in [*lost, *self.texts.doubts()]]

    def with_settings(self, checkpoint: str | None) -> Nodes:
        nodes = deepcopy(self.wiring.nodes)
        for places, value in self._settings().values():
            for node, name in places:
                if name == "steps":
                    self._move_handover(nodes, node, value)
                nodes[node]["inputs"][name] = value
        if checkpoint:
            nodes[self.checkpoints[0][0]]["inputs"]["ckpt_name"] = checkpoint
        return nodes

    def filled(self, order: Order, checkpoint: str | None, uploads: dict[str, str]) -> Nodes:
        """`uploads` has the server's name for each of `loaders.files`."""
        nodes = self.with_settings(checkpoint)
        told = order.image and self.editing.instruction and order.instruction
        self.texts.fill(nodes, told or order.prompt, order.negative_prompt)
        self.sizing.fill(nodes, (order.width, order.height) if order.sized or not self.role.graph else None)
        self.loaders.fill(nodes, uploads)
        for node, name in self.seeds:
            nodes[node]["inputs"][name] = order.seed

        output = nodes[self.wiring.output]
        # Unchanged nodes are answered from the server's cache, so each submission gets a prefix of its own.
        output["inputs"]["filename_prefix"] = f"imageloop/{order.job_id}-{uuid4().hex[:6]}"
        if output["class_type"] == "PreviewImage":
            output["class_type"] = "SaveImage"
        return nodes

    def _settings(self) -> dict[str, tuple[list[NodeInput], Any]]:
        """Each setting that the user made, by its name in messages: its places and its value."""
        role, places = self.role, self.wiring.places
        sampler, _, scheduler = (role.sampler or "").partition(" ")
        settings: dict[str, tuple[list[NodeInput], Any]] = {
            role.variable("STEPS"): (places("steps"), role.steps),
            # A model with a `guidance` of its own, such as FLUX, needs its `cfg` left at 1.
            role.variable("GUIDANCE"): (places("guidance") or places("cfg"), role.guidance),
            role.variable("SAMPLER"): (places("sampler_name"), sampler),
            f"the schedule of {role.variable('SAMPLER')}": (places("scheduler"), scheduler.strip()),
        }
        settings = {name: found for name, found in settings.items() if found[1] not in (None, "")}
        for key, value in role.extra.items():
            node, _, name = key.rpartition(".")
            if role.graph or key != "strength":  # The standard graph for edits has that built in.
                found = [place for place in places(name) if node in ("", place[0])]
                settings[f"{key[:40]} of {role.variable('EXTRA')}"] = found, value
        return settings

    def _move_handover(self, nodes: Nodes, node: str, steps: Any) -> None:
        """A base model hands over to its refiner at the same share of the way as before."""
        for name in {"start_at_step", "end_at_step"} & self.wiring.inputs(node).keys():
            match self.wiring.value(node, "steps"), self.wiring.value(node, name), steps:
                case int(old), int(at), int() if at <= old > 0:
                    nodes[node]["inputs"][name] = round(at * steps / old)


# The graphs for a user who has none: Stable Diffusion from an empty canvas, or from a picture


def _node(class_type: str, **inputs: Any) -> dict[str, Any]:
    return {"class_type": class_type, "inputs": inputs}


def _sampler(denoise: float) -> dict[str, Any]:
    return _node(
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
        denoise=denoise,
    )


STANDARD: Nodes = {
    "1": _node("CheckpointLoaderSimple", ckpt_name=""),
    "2": _node("CLIPTextEncode", text="", clip=["1", 1]),
    "3": _node("CLIPTextEncode", text="", clip=["1", 1]),
    "4": _node("EmptyLatentImage", width=1024, height=1024, batch_size=1),
    "5": _sampler(denoise=1.0),
    "6": _node("VAEDecode", samples=["5", 0], vae=["1", 2]),
    "7": _node("SaveImage", images=["6", 0], filename_prefix=""),
}


def repainting(strength: float) -> Nodes:
    return STANDARD | {
        "8": _node("LoadImage", image="%image%"),
        "9": _node("LoadImageMask", image="%mask%", channel="red"),
        "10": _node("VAEEncode", pixels=["8", 0], vae=["1", 2]),
        "4": _node("SetLatentNoiseMask", samples=["10", 0], mask=["9", 0]),
        "5": _sampler(denoise=strength),
    }
