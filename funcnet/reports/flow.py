"""A traced function as a flat list of operations, each with its layer, its sources and its cost."""

import dataclasses
from collections.abc import Sequence

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from funcnet.runtime.tracing import called_by, flops_of, marked_kind, programs_in, scopes_of

Path = tuple[str, ...]


@dataclasses.dataclass(eq=False)
class Node:
    """`role` is input, parameter, operation, loop, output, or layer for the mark on a layer's output.

    Sizes, and so `flops`, may be symbolic.
    """

    role: str
    name: str
    path: Path
    shapes: list[tuple[int, ...]]
    sources: list["Node"] = dataclasses.field(default_factory=list)
    flops: int = 0


@dataclasses.dataclass(frozen=True)
class Row:
    """The nodes of one layer or named scope, summed up."""

    path: str
    kind: str
    output: str
    parameters: int
    flops: int


def flow_of(program: ClosedJaxpr, inputs: Sequence[Node], output_names: Sequence[str]) -> list[Node]:
    """Every node that the outputs need, each after its sources."""
    nodes = list(inputs)
    # A jitted function is traced as one call, and its insides are what is asked for.
    results = _add(program.jaxpr, inputs, (), nodes, open_calls=True)
    outputs = [
        Node("output", name, (), [tuple(aval.shape)], [source] if source else [])
        for name, aval, source in zip(output_names, program.out_avals, results, strict=True)
    ]
    needed = {*inputs, *outputs}
    for node in [*nodes, *outputs][::-1]:
        if node in needed or node.role == "layer":
            needed.update([node, *node.sources])
    return [node for node in (*nodes, *outputs) if node in needed]


def _add(
    jaxpr: Jaxpr, inputs: Sequence[Node | None], path: Path, nodes: list[Node], open_calls: bool
) -> list[Node | None]:
    made: dict[Var, Node | None] = dict(zip(jaxpr.invars, inputs, strict=True))

    def source(variable: Var | Literal) -> Node | None:
        return None if isinstance(variable, Literal) else made.get(variable)

    for equation in jaxpr.eqns:
        given, own = list(map(source, equation.invars)), (*path, *scopes_of(equation))
        called, alone = called_by(equation), open_calls and len(jaxpr.eqns) == 1
        if called is not None and (alone or _has_structure(equation)):
            made |= zip(equation.outvars, _add(called.jaxpr, given, own, nodes, alone), strict=True)
            continue
        kind, loops = marked_kind(equation), equation.primitive.name in ("scan", "while")
        name = equation.params.get("name", equation.primitive.name) if called else equation.primitive.name
        name += f" × {equation.params['length']}" if name == "scan" else ""
        shapes = [tuple(getattr(variable.aval, "shape", ())) for variable in equation.outvars]
        sources = list(dict.fromkeys(filter(None, given)))
        role = "layer" if kind else "loop" if loops else "operation"
        nodes.append(Node(role, kind or name.lstrip("_"), own, shapes, sources, flops_of(equation)))
        made |= dict.fromkeys(equation.outvars, nodes[-1])
    return list(map(source, jaxpr.outvars))


def _has_structure(equation: JaxprEqn) -> bool:
    """Whether it is, or holds, a loop or a layer."""
    if equation.primitive.name in ("scan", "while") or marked_kind(equation):
        return True
    return any(_has_structure(inner) for program in programs_in(equation) for inner in program.eqns)


def shape_text(shapes: Sequence[Sequence[object]]) -> str:
    return " ".join(f"[{', '.join(map(str, shape))}]" for shape in shapes)
