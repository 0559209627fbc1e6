"""ComfyUI's API format: reading a graph, and finding one's way in it. A link is `[node id, output index]`."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from imageloop.domain.text import one_line

Nodes = dict[str, dict[str, Any]]
NodeInput = tuple[str, str]  # A node's id, and one of its inputs


class BadGraph(ValueError):
    pass


def read(path: Path) -> Nodes:
    try:
        nodes = json.loads(path.expanduser().read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise BadGraph(f"can't be read as JSON ({one_line(str(error), 160)})") from None
    if isinstance(nodes, dict) and isinstance(nodes.get("nodes"), list):
        raise BadGraph("this is the editor's format; in ComfyUI, choose File > Export (API)")
    if not isinstance(nodes, dict) or not all(map(_is_node, nodes.values())):
        raise BadGraph("not an API graph; in ComfyUI, choose File > Export (API)")
    return nodes


def _is_node(node: Any) -> bool:
    return (
        isinstance(node, dict)
        and isinstance(node.get("class_type"), str)
        and isinstance(node.get("inputs"), dict)
    )


class Wiring:
    """Only the nodes that lead to the picture are searched: a stray one takes no part in it."""

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        saved = [node for node in nodes if {"images", "filename_prefix"} <= self.inputs(node).keys()]
        shown = [node for node in nodes if self.kind(node) == "PreviewImage"]
        if not (saved or shown):
            raise BadGraph("no SaveImage node")
        self.output = max(saved or shown, key=lambda node: len(self.upstream(node)))  # The last stage's
        self.used = sorted(self.upstream(self.output))

    def kind(self, node: str) -> str:
        return str(self.nodes[node]["class_type"])

    def title(self, node: str) -> str:
        meta = self.nodes[node].get("_meta")
        return str(meta.get("title", "")) if isinstance(meta, dict) else ""

    def label(self, node: str) -> str:
        return one_line(f"node {node} ({self.kind(node)})", 80)

    def inputs(self, node: str) -> dict[str, Any]:
        inputs: dict[str, Any] = self.nodes[node]["inputs"]
        return inputs

    def places(self, *names: str) -> list[NodeInput]:
        return [(node, name) for node in self.used for name in names if name in self.inputs(node)]

    def value(self, node: str, name: str) -> Any:
        """What is typed there, or in a primitive node that it is linked to. Any other link stays a link."""
        source = dict(self.links(node)).get(name)
        if source is not None and self.inputs(source).keys() == {"value"}:
            return self.inputs(source)["value"]
        return self.inputs(node)[name]

    def links(self, node: str) -> Iterator[tuple[str, str]]:
        for name, value in self.inputs(node).items():
            if isinstance(value, list) and len(value) == 2 and str(value[0]) in self.nodes:
                yield name, str(value[0])

    def upstream(self, start: str, follow: Callable[[str, str], bool] = lambda *_: True) -> set[str]:
        found, ahead = {start}, [start]
        while ahead:
            for name, source in self.links(node := ahead.pop()):
                if source not in found and follow(node, name):
                    found.add(source)
                    ahead.append(source)
        return found
