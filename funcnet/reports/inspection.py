"""Each layer's shape, parameters and FLOPs, for any function that JAX can trace."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import jax

from funcnet.layers import Layer, Params
from funcnet.reports.figures import Table
from funcnet.reports.flow import Node, Row, flow_of, shape_text
from funcnet.reports.scores import format_table
from funcnet.runtime.symbols import evaluate
from funcnet.serialization.arrays import by_path
from funcnet.shapes import as_specs
from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree

_LONGEST_FORMULA = 30  # characters


class Inspection:
    """What `inspect` finds. Printed, it is a table.

    Attributes:
        rows: A `path`, `kind`, `output`, `parameters` and `flops` for each layer or named scope, each
            container before its parts, whose counts it includes.
        parameters: How many there are in all.
        flops: Of matrix products and convolutions, with a multiply-add as two.
        kernels: For a run, those that its training took, by a row's path. The loss's are under `total`.
        sizes: The values of the symbolic sizes at which `flops` are counted. An output's size whose
            formula is long is given at those too, as in `~12`.
    """

    def __init__(self, nodes: list[Node], sizes: dict[str, int]) -> None:
        self._nodes, self.sizes, self._trained_on = nodes, sizes, ""
        self.kernels: dict[str, list[str]] = {}
        inside: dict[tuple[str, ...], list[Node]] = {(): []}
        for node in (
            *(n for n in nodes if n.role != "parameter"),
            *(n for n in nodes if n.role == "parameter"),
        ):
            for depth in range(len(node.path) + 1):
                inside.setdefault(node.path[:depth], []).append(node)
        order = {path: place for place, path in enumerate(inside)}
        paths = sorted(inside, key=lambda path: [order[path[: n + 1]] for n in range(len(path))])
        self._total, *rows = (self._row(path, inside[path]) for path in paths)
        self.rows, self.parameters, self.flops = tuple(rows), self._total.parameters, self._total.flops

    def _row(self, path: tuple[str, ...], nodes: list[Node]) -> Row:
        ends = [node for node in nodes if node.role in ("layer", "output") and node.path == path]
        last = ends or [node for node in nodes if node.role != "parameter"][-1:]
        shapes = dict.fromkeys(shape for node in last for shape in node.shapes)
        return Row(
            "/".join(path) or "total",
            ends[0].name if ends and path else "",
            shape_text([list(map(self._readable, shape)) for shape in shapes]),
            sum(
                evaluate(math.prod(node.shapes[0]), self.sizes) for node in nodes if node.role == "parameter"
            ),
            sum(evaluate(node.flops, self.sizes) for node in nodes),
        )

    def _readable(self, size: int) -> object:
        """A few halvings that round up make a formula of hundreds of characters."""
        return size if len(str(size)) <= _LONGEST_FORMULA else f"~{evaluate(size, self.sizes)}"

    def _with_kernels(self, kernels: Mapping[str, Sequence[str]], device: str) -> "Inspection":
        """Each goes to the innermost row around its path. Those outside any go to the total."""
        paths, self._trained_on = {row.path for row in self.rows}, device
        for path, names in kernels.items():
            parts = path.split("/")
            around = ("/".join(parts[:depth]) for depth in range(len(parts), 0, -1))
            row = next(filter(paths.__contains__, around), self._total.path)
            self.kernels[row] = list(dict.fromkeys([*self.kernels.get(row, ()), *names]))
        return self

    def _cells(self) -> list[list[str]]:
        at = ", ".join(f"{name} {size}" for name, size in self.sizes.items())
        header = ["layer", "kind", "output", "parameters", f"FLOPs ({at})" if at else "FLOPs"]
        rows = [
            [r.path, r.kind, r.output, f"{r.parameters:,}", f"{r.flops:,}"] for r in (*self.rows, self._total)
        ]
        if self._trained_on:
            header.append(f"kernel on {self._trained_on}")
            rows = [[*row, ", ".join(self.kernels.get(row[0], ()))] for row in rows]
        return [header, *rows]

    def __str__(self) -> str:
        return format_table(self._cells(), left=3)

    def dot(self, *, ops: bool = False) -> str:
        """The graph of the layers or, with `ops`, of the operations, in Graphviz's DOT language."""
        from funcnet.reports import graph

        return (graph.of_operations(self._nodes) if ops else graph.of_layers(self._nodes, self.rows)).source

    def draw(self, path: str | os.PathLike[str], *, ops: bool = False) -> None:
        """Write that graph to a `.dot` file or, with Graphviz's `dot` program, a `.svg`, `.png` or `.pdf`."""
        from funcnet.reports import graph

        graph.write(self.dot(ops=ops), Path(path))


def inspect(
    function: Callable[..., PyTree] | Layer,
    *args: PyTree,
    params: PyTree = None,
    inputs: Mapping[str, PyTree] | None = None,
    sizes: Mapping[str, int] | None = None,
    constraints: Sequence[str] = (),
) -> Inspection:
    """Trace `function(*args)`, or `function(params, *args)` if there are `params`. Nothing is run.

    Arguments are arrays, or shapes as `shapes.infer` takes them. A layer takes one, and perhaps `inputs`,
    and makes its own parameters. FLOPs are counted with each symbolic size at its value in `sizes`, or at 1.
    """
    if isinstance(function, Layer):
        if len(args) != 1 or params is not None:
            raise FuncnetError("A layer takes one shape, and no params.")
        function, params, args = _as_function(function, args[0], inputs or {}, constraints)
    elif inputs is not None:
        raise FuncnetError("inputs is for a layer. Give a function its arguments by position.")
    params, args = as_specs([params, list(args)], constraints)
    call = function if params is not None else lambda _, *args: function(*args)
    program, result = jax.make_jaxpr(call, return_shape=True)(params, *args)
    given = by_path(args[0] if len(args) == 1 else args)
    roles = [*(("parameter", name) for name in by_path(params)), *(("input", name) for name in given)]
    first = [
        Node(role, name or role, (), [tuple(aval.shape)])
        for (role, name), aval in zip(roles, program.in_avals, strict=True)
    ]
    nodes = flow_of(program, first, [name or "output" for name in by_path(result)])
    _place_parameters(nodes)
    symbols = [str(size) for aval in program.in_avals for size in aval.shape if str(size).isidentifier()]
    return Inspection(nodes, dict.fromkeys(symbols, 1) | dict(sizes or {}))


def _as_function(
    layer: Layer, x: PyTree, inputs: Mapping[str, PyTree], constraints: Sequence[str]
) -> tuple[Callable[..., PyTree], Params, tuple[PyTree]]:
    numbers = {name: value for name, value in inputs.items() if isinstance(value, int | float)}
    x, arrays = as_specs([x, {name: inputs[name] for name in inputs if name not in numbers}], constraints)
    params, state = jax.eval_shape(lambda: layer.init(jax.random.key(0), x, inputs=numbers | arrays))

    def apply(params: Params, given: dict[str, PyTree]) -> PyTree:
        stats = jax.tree.map(lambda like: jax.numpy.ones(like.shape, like.dtype), state)
        return layer.apply(params, stats, given["input"], inputs=numbers | given["inputs"])[0]

    return apply, params, ({"input": x, "inputs": arrays},)


def _place_parameters(nodes: list[Node]) -> None:
    """Each belongs to the layer that its own path names, or else to the first that reads it."""
    paths = {node.path[:depth] for node in nodes for depth in range(1, len(node.path) + 1)}
    readers = {source: node.path for node in nodes[::-1] for source in node.sources}
    for node in nodes:
        if node.role == "parameter":
            parts = tuple(node.name.split("/"))
            own = next((parts[:n] for n in range(len(parts) - 1, 0, -1) if parts[:n] in paths), None)
            node.path, node.name = own or readers.get(node, ()), "/".join(parts[len(own or ()) :])


def as_table(inspection: Inspection) -> Table:
    header, *rows = inspection._cells()
    return Table("", header, [[*row] for row in rows])
