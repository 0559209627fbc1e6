"""Where the prompts go in a graph."""

from collections.abc import Iterator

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
