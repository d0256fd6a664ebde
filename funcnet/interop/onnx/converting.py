"""A traced program, equation by equation. Going by JAX's primitives covers users' own layers too."""

from collections.abc import Callable, Mapping, Sequence
from typing import cast

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var
from onnx import GraphProto, NodeProto, helper

from funcnet.interop.onnx.decomposing import simpler_form
from funcnet.interop.onnx.graph import Graph, described
from funcnet.interop.onnx.rules import RULES, Step, UnsupportedError
from funcnet.runtime.tracing import called_by, scopes_of
from funcnet.serialization.arrays import by_path
from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree
from funcnet.util.version import __version__

_OPSETS, _IR_VERSION = {"": 18, "ai.onnx.ml": 3}, 8
_MOST_BYTES = 2**31 - 2**24  # of one protocol buffer


def to_onnx(
    function: Callable[[PyTree, dict[str, jax.Array]], Mapping[str, jax.Array]],
    weights: PyTree,
    inputs: Mapping[str, jax.ShapeDtypeStruct],
    about: str,
    front: Callable[[Graph], Mapping[str, str]] | None = None,
) -> bytes:
    """`function(weights, inputs)`, whose inputs and outputs are arrays by name.

    `front` adds inputs of its own to the graph, and gives the values that stand for some of `inputs`.
    """
    if (size := sum(array.nbytes for array in jax.tree.leaves(weights))) > _MOST_BYTES:
        raise FuncnetError(
            f"An ONNX file holds 2 GB, and these weights are {size / 2**30:.1f} GB. Use .stablehlo."
        )
    program, outputs = jax.make_jaxpr(function, return_shape=True)(weights, dict(inputs))
    graph = Graph()
    made = front(graph) if front else {}
    graph.inputs += [described(name, s.dtype, s.shape) for name, s in inputs.items() if name not in made]
    given = {made.get(name, name): inputs[name] for name in sorted(inputs)}
    graph.name_symbols(given)
    stored = [graph.constant(array, name=path) for path, array in by_path(weights).items()]
    for name, value in zip(outputs, _convert(graph, program, [*stored, *given], ()), strict=True):
        graph.nodes.append(helper.make_node("Identity", [value], [name]))
    nodes, read = _needed(graph.nodes, set(outputs))
    last = [described(name, spec.dtype, spec.shape) for name, spec in outputs.items()]
    constants = [tensor for tensor in graph.constants if tensor.name in read]
    whole = helper.make_graph(nodes, "funcnet", graph.inputs, last, constants)
    model = helper.make_model(
        whole,
        opset_imports=[
            helper.make_opsetid(domain, _OPSETS[domain]) for domain in sorted({node.domain for node in nodes})
        ],
        ir_version=_IR_VERSION,
        producer_name="funcnet",
        producer_version=__version__,
        doc_string=about,
    )
    return bytes(model.SerializeToString())


def _needed(nodes: Sequence[NodeProto], read: set[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that lead to the values in `read`, and all the values that they read."""
    kept = []
    for node in reversed(nodes):
        if read.intersection(node.output):
            kept.append(node)
            read.update(node.input)
            read.update(name for attribute in node.attribute for name in _read_in(attribute.g))
    return kept[::-1], read


def _read_in(body: GraphProto) -> set[str]:
    return _needed(body.node, {output.name for output in body.output})[1]


def _type_of(variable: Var | Literal) -> ShapedArray:
    return cast(ShapedArray, variable.aval)


def _convert(graph: Graph, program: ClosedJaxpr, inputs: Sequence[str], path: tuple[str, ...]) -> list[str]:
    jaxpr = program.jaxpr
    constants = (
        graph.constant(value, _type_of(var).dtype)
        for var, value in zip(jaxpr.constvars, program.consts, strict=True)
    )
    names = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *inputs), strict=True))

    def name_of(variable: Var | Literal) -> str:
        if isinstance(variable, Literal):
            return graph.constant(variable.val, getattr(variable.aval, "dtype", None))
        return names[variable]

    for equation in _live(jaxpr):
        given, own = list(map(name_of, equation.invars)), (*path, *scopes_of(equation))
        try:
            names |= zip(equation.outvars, _equation(graph, equation, given, own), strict=True)
        except UnsupportedError as error:
            where = f"The layer '{'/'.join(own)}'" if own else "The model"
            what = " ".join([equation.primitive.name, *error.args])
            raise FuncnetError(
                f"{where} uses {what}, which cannot be exported to ONNX. Use .stablehlo."
            ) from error
    return list(map(name_of, jaxpr.outvars))


def _live(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """Without what no output needs, such as the key that a Flax module is offered."""
    kept, needed = [], set(map(id, jaxpr.outvars))
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(map(id, equation.outvars)):
            kept.append(equation)
            needed.update(map(id, equation.invars))
    return kept[::-1]


def _equation(graph: Graph, equation: JaxprEqn, inputs: list[str], path: tuple[str, ...]) -> list[str]:
    name = equation.primitive.name
    if (called := called_by(equation)) is not None:
        return _convert(graph, called, inputs, path)
    if name == "scan":
        return _scan(graph, equation, inputs, path)
    step = Step(inputs, list(map(_type_of, equation.invars)), _type_of(equation.outvars[0]), equation.params)
    if (simpler := simpler_form(name, step)) is not None:
        specs = (jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in step.types)
        return _convert(graph, jax.make_jaxpr(simpler)(*specs), inputs, path)
    if name not in RULES:
        raise UnsupportedError
    results = RULES[name](graph, step)
    return [results] if isinstance(results, str) else results


def _scan(graph: Graph, equation: JaxprEqn, inputs: list[str], path: tuple[str, ...]) -> list[str]:
    program, reverse = equation.params["jaxpr"], int(equation.params["reverse"])
    # What is scanned has one more axis outside than inside, and of the rest the carry comes last.
    scanned, stacked = (
        sum(len(_type_of(outer).shape) > len(inner.shape) for outer, inner in zip(*pair, strict=True))
        for pair in ((equation.invars, program.in_avals), (equation.outvars, program.out_avals))
    )
    fixed, body = len(inputs) - scanned - (len(equation.outvars) - stacked), Graph(graph)
    own = [(body.new_name(), aval.dtype, aval.shape) for aval in program.in_avals[fixed:]]
    results = _convert(body, program, [*inputs[:fixed], *(name for name, _, _ in own)], path)
    if not scanned:  # ONNX takes the number of steps from an input
        inputs = [
            *inputs,
            graph.add("Expand", graph.constant(0, np.int32), graph.sizes([equation.params["length"]])),
        ]
        own, scanned = [*own, (body.new_name(), np.int32, ())], 1
    ends = [
        described(body.add("Identity", name), aval.dtype, aval.shape)
        for name, aval in zip(results, program.out_avals, strict=True)
    ]
    nodes, _ = _needed(body.nodes, {end.name for end in ends})
    directions = {"scan_input_directions": [reverse] * scanned}
    directions |= {"scan_output_directions": [reverse] * stacked} if stacked else {}
    step = helper.make_graph(nodes, body.new_name("step"), [described(*each) for each in own], ends)
    return graph.add_with_outputs(
        len(ends), "Scan", *inputs[fixed:], body=step, num_scan_inputs=scanned, **directions
    )
