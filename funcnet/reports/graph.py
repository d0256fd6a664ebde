"""Pictures of a computation, by Graphviz."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path

import graphviz

from funcnet.reports.flow import Node, Row, shape_text
from funcnet.util.console import printable
from funcnet.util.errors import FuncnetError
from funcnet.util.files import write_atomically

_LOOKS = {
    "input": {"shape": "ellipse", "fillcolor": "#d5f0dc"},
    "output": {"shape": "ellipse", "fillcolor": "#d5f0dc"},
    "parameter": {"fillcolor": "#ffdf9e"},
    "operation": {"fillcolor": "white"},
    "loop": {"shape": "box3d", "fillcolor": "#d3e4fa", "style": "filled"},
}
_PICTURES = ("svg", "png", "pdf")


def of_operations(nodes: list[Node]) -> graphviz.Digraph:
    """A node for each operation and parameter, and a box around each layer's."""

    def looks(node: Node) -> dict[str, str]:
        more = " ..." if len(node.shapes) > 3 else ""
        return {"label": _label(node.name, shape_text(node.shapes[:3]) + more), **_LOOKS[node.role]}

    # What is computed from constants alone would only hide the flow of the data.
    shown = {node for node in nodes if node.role in ("input", "parameter", "output")}
    for node in nodes:
        if not shown.isdisjoint(node.sources):
            shown.add(node)
    return _drawn(
        nodes,
        {node: node for node in nodes if node in shown and node.role != "layer"},
        lambda node: node.path,
        looks,
    )


def of_layers(nodes: list[Node], rows: Sequence[Row]) -> graphviz.Digraph:
    """A node for each layer that has no parts, and a box around each container's."""
    by_path = {tuple(row.path.split("/")): row for row in rows}
    leaves = set(by_path) - {path[:-1] for path in by_path}
    if not leaves:
        return of_operations(nodes)
    firsts: dict[tuple[str, ...], Node] = {}
    stand_ins = {
        node: firsts.setdefault(node.path, node) if node.path in leaves else node
        for node in nodes
        if node.role in ("input", "output") or (node.path in leaves and node.role != "parameter")
    }

    def looks(node: Node) -> dict[str, str]:
        if node.path not in leaves:
            return {"label": _label(node.name, shape_text(node.shapes)), **_LOOKS[node.role]}
        row, name = by_path[node.path], node.path[-1]
        if not name.startswith(row.kind):
            name += f" ({row.kind})"
        if row.parameters:
            return {
                "label": _label(name, row.output, f"{row.parameters:,} parameters"),
                **_LOOKS["parameter"],
            }
        return {"label": _label(name, row.output), **_LOOKS["operation"]}

    return _drawn(nodes, stand_ins, lambda node: node.path[:-1], looks, masks=False)


def _drawn(
    nodes: list[Node],
    stand_ins: dict[Node, Node],
    box_of: Callable[[Node], tuple[str, ...]],
    looks: Callable[[Node], dict[str, str]],
    masks: bool = True,
) -> graphviz.Digraph:
    """Each node is drawn as its stand-in. Edges pass through those that have none."""
    font = {"fontname": "Helvetica,Arial,sans-serif", "fontsize": "11"}
    graph = graphviz.Digraph(
        graph_attr={**font, "ranksep": "0.3", "labeljust": "l", "color": "#8a94a3", "style": "rounded"},
        node_attr={**font, "shape": "box", "style": "rounded,filled", "color": "#56606e"},
        edge_attr={"color": "#56606e", "arrowsize": "0.7"},
    )
    names = {node: f"n{n}" for n, node in enumerate(dict.fromkeys(stand_ins.values()))}
    boxes = itertools.count()

    def fill(box: graphviz.Digraph, members: list[Node], depth: int) -> None:
        inner: dict[str, list[Node]] = {}
        for node in members:
            if len(box_of(node)) == depth:
                box.node(names[node], **looks(node))
            else:
                inner.setdefault(box_of(node)[depth], []).append(node)
        for name, own in inner.items():
            with box.subgraph(name=f"cluster_{next(boxes)}", graph_attr={"label": _label(name)}) as part:
                fill(part, own, depth + 1)

    fill(graph, list(names), 0)
    reaches: dict[Node, list[Node]] = {}
    edges: dict[tuple[str, str], None] = {}
    for node in nodes:
        sources = list(dict.fromkeys(found for source in node.sources for found in reaches[source]))
        reaches[node] = [stand_ins[node]] if node in stand_ins else sources
        if node in stand_ins:
            edges |= {
                (names[source], names[stand_ins[node]]): None
                for source in sources
                if source is not stand_ins[node]
            }
    if not masks:  # a mask goes to every layer, and its first edge says enough
        ends = {
            names[node] for node in names if node.role == "input" and node.name.endswith(("mask", "lengths"))
        }
        kept = {
            next(edge for edge in edges if edge[0] == name) for name in ends & {edge[0] for edge in edges}
        }
        edges = {edge: None for edge in edges if edge[0] not in ends or edge in kept}
    graph.edges(edges)
    return graph


def _label(*lines: str) -> str:
    """Graphviz would read backslashes, entities and angle brackets."""
    return graphviz.nohtml(
        "\\n".join(graphviz.escape(printable(line)).replace("&", "&amp;") for line in lines)
    )


def check_ending(path: Path) -> str:
    if (ending := path.suffix.lower()[1:]) not in ("dot", "gv", *_PICTURES):
        raise FuncnetError(f"Cannot draw to {path}: its ending must be .svg, .png, .pdf or .dot.")
    return ending


def write(source: str, path: Path) -> None:
    ending = check_ending(path)
    try:
        content = graphviz.pipe("dot", ending, source.encode(), quiet=True) if ending in _PICTURES else source
    except graphviz.ExecutableNotFound as error:
        raise FuncnetError(
            f"Drawing {path} needs Graphviz's dot program, as from: apt install graphviz. "
            "A file that ends in .dot needs none."
        ) from error
    except graphviz.CalledProcessError as error:
        raise FuncnetError(f"Graphviz cannot draw {path}: {error}") from error
    write_atomically(path, content)
