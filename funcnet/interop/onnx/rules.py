"""The ONNX operators for each of JAX's primitives."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from jax.core import ShapedArray

from funcnet.interop.onnx.graph import Graph


class UnsupportedError(Exception):
    """Its argument, if it has one, says which form of the primitive is meant."""


@dataclasses.dataclass(frozen=True)
class Step:
    """One equation: the names and the types of its inputs, the type of its first output, and its settings."""

    inputs: list[str]
    types: list[ShapedArray]
    out: ShapedArray
    params: Mapping[str, Any]

    @property
    def of_truths(self) -> bool:
        return bool(self.types[0].dtype == np.bool_)


def _same(operator: str, graph: Graph, step: Step) -> str:
    return graph.add(operator, *step.inputs)


def _logical(operator: str, graph: Graph, step: Step) -> str:
    return graph.add(operator if step.of_truths else f"Bitwise{operator}", *step.inputs)


def _select(graph: Graph, step: Step) -> str:
    if not step.of_truths:
        raise UnsupportedError("by a number")
    which, otherwise, chosen = step.inputs
    if step.out.dtype != np.bool_:
        return graph.add("Where", which, chosen, otherwise)
    return graph.add(
        "Or", graph.add("And", which, chosen), graph.add("And", graph.add("Not", which), otherwise)
    )


def _broadcast(graph: Graph, step: Step) -> str:
    kept = dict(zip(step.params["broadcast_dimensions"], step.types[0].shape, strict=True))
    aligned = graph.reshape(step.inputs[0], [kept.get(axis, 1) for axis in range(len(step.out.shape))])
    return graph.add("Expand", aligned, graph.sizes(step.out.shape))


def _reshape(graph: Graph, step: Step) -> str:
    return graph.reshape(graph.transpose(step.inputs[0], step.params.get("dimensions") or ()), step.out.shape)


def _iota(graph: Graph, step: Step) -> str:
    axis, shape = step.params["dimension"], step.out.shape
    counted = graph.cast(
        graph.add("Range", graph.size(0), graph.size(shape[axis]), graph.size(1)), step.out.dtype
    )
    aligned = graph.reshape(counted, [size if n == axis else 1 for n, size in enumerate(shape)])
    return graph.add("Expand", aligned, graph.sizes(shape))


def _cut(
    graph: Graph,
    x: str,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int],
    strides: Sequence[int],
) -> str:
    return graph.add("Slice", x, *map(graph.sizes, (starts, ends, axes, strides))) if len(axes) else x


def _slice(graph: Graph, step: Step) -> str:
    params, rank = step.params, len(step.out.shape)
    return _cut(
        graph,
        step.inputs[0],
        params["start_indices"],
        params["limit_indices"],
        range(rank),
        params["strides"] or [1] * rank,
    )


def _split(graph: Graph, step: Step) -> list[str]:
    ends = itertools.pairwise(itertools.accumulate(step.params["sizes"], initial=0))
    return [_cut(graph, step.inputs[0], [start], [end], [step.params["axis"]], [1]) for start, end in ends]


def _unstack(graph: Graph, step: Step) -> list[str]:
    axis = step.params["axis"]
    return [
        graph.add("Gather", step.inputs[0], graph.size(n), axis=axis)
        for n in range(step.types[0].shape[axis])
    ]


def _reverse(graph: Graph, step: Step) -> str:
    axes = step.params["dimensions"]
    return _cut(graph, step.inputs[0], [-1] * len(axes), [-(2**62)] * len(axes), axes, [-1] * len(axes))


def _pad(graph: Graph, step: Step) -> str:
    before, after, between = zip(*step.params["padding_config"], strict=True)
    if any(gap != 0 for gap in between):
        raise UnsupportedError("between cells")
    x, filler = (graph.cast(value, np.int32) if step.of_truths else value for value in step.inputs)
    padded = graph.add("Pad", x, graph.sizes([*before, *after]), filler)
    return graph.cast(padded, np.bool_) if step.of_truths else padded


def _reduce(operator: str, graph: Graph, step: Step) -> str:
    x = graph.cast(step.inputs[0], np.int32) if step.of_truths else step.inputs[0]
    reduced = graph.add(operator, x, graph.sizes(step.params["axes"]), keepdims=0, noop_with_empty_axes=1)
    if operator in ("ReduceMax", "ReduceMin") and np.issubdtype(step.out.dtype, np.floating):
        # ONNX Runtime skips NaN here, which would make a confident answer of a bad input.
        only_nan = graph.add("Where", graph.add("IsNaN", x), x, graph.constant(0, step.out.dtype))
        axes = graph.sizes(step.params["axes"])
        reduced = graph.add(
            "Add", reduced, graph.add("ReduceSum", only_nan, axes, keepdims=0, noop_with_empty_axes=1)
        )
    return graph.cast(reduced, np.bool_) if step.of_truths else reduced


def _extreme(operator: str, graph: Graph, step: Step) -> str:
    x = graph.cast(step.inputs[0], np.int32) if step.of_truths else step.inputs[0]
    if np.issubdtype(step.types[0].dtype, np.floating):  # as in JAX, NaN goes first
        beyond = graph.constant(np.array(np.inf if operator == "ArgMax" else -np.inf, step.types[0].dtype))
        x = graph.add("Where", graph.add("IsNaN", x), beyond, x)
    return graph.cast(graph.add(operator, x, axis=step.params["axes"][0], keepdims=0), step.out.dtype)


def _sort(graph: Graph, step: Step) -> str:
    if len(step.inputs) > 1:
        raise UnsupportedError("of several arrays")
    axis = step.params["dimension"]
    if step.out.shape[axis] == 0:
        return step.inputs[0]
    return graph.add_with_outputs(
        2, "TopK", step.inputs[0], graph.sizes([step.out.shape[axis]]), axis=axis, largest=0
    )[0]


def _gather(graph: Graph, step: Step) -> str:
    [axis], (x, indices) = step.params["dimension_numbers"].start_index_map, step.inputs
    places = graph.cast(graph.reshape(indices, step.types[1].shape[:-1]), np.int64)
    inside = graph.add("Clip", places, graph.size(0), graph.size(step.types[0].shape[axis] - 1))
    return graph.add("Gather", x, inside, axis=axis)


def _product(graph: Graph, step: Step) -> str:
    """As a batch of matrix products, which every runtime has a fast kernel for."""
    summed, shared = step.params["dimension_numbers"]
    matrices = []
    for side, (name, aval) in enumerate(zip(step.inputs, step.types, strict=True)):
        free = [axis for axis in range(len(aval.shape)) if axis not in (*summed[side], *shared[side])]
        groups = [shared[side], *((summed[side], free) if side else (free, summed[side]))]
        sizes = [math.prod(aval.shape[axis] for axis in group) for group in groups]
        value = graph.transpose(
            name if aval.dtype == step.out.dtype else graph.cast(name, step.out.dtype),
            [*itertools.chain(*groups)],
        )
        matrices.append(graph.reshape(value, sizes[not shared[side] :]))
    return graph.reshape(graph.add("MatMul", *matrices), step.out.shape)


def _convolution(graph: Graph, step: Step) -> str:
    params = step.params
    if params["batch_group_count"] > 1 or max(params["lhs_dilation"]) > 1:
        raise UnsupportedError("transposed")
    *orders, out_order = params["dimension_numbers"]
    x, kernel = map(graph.transpose, step.inputs, orders)
    before, after = zip(*params["padding"], strict=True)
    pads = [*before, *after]
    if not all(isinstance(pad, int | np.integer) and pad >= 0 for pad in pads):
        x, pads = graph.add("Pad", x, graph.sizes([0, 0, *before, 0, 0, *after])), [0] * len(pads)
    how = {
        "strides": params["window_strides"],
        "dilations": params["rhs_dilation"],
        "group": params["feature_group_count"],
    }
    return graph.transpose(
        graph.add("Conv", x, kernel, pads=list(map(int, pads)), **how), list(np.argsort(out_order))
    )


_SAME = {
    **{
        name: name.capitalize()
        for name in ("add", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "pow")
    },
    **{name: name.capitalize() for name in ("exp", "log", "sqrt", "erf", "floor", "ceil")},
    **{name: name.capitalize() for name in ("sin", "cos", "tan", "atan", "sinh", "cosh", "tanh")},
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "logistic": "Sigmoid",
    "add_any": "Add",
}
_REDUCING = {"sum": "Sum", "prod": "Prod", "max": "Max", "min": "Min", "or": "Max", "and": "Min"}

RULES: dict[str, Callable[[Graph, Step], str | list[str]]] = {
    **{name: partial(_same, operator) for name, operator in _SAME.items()},
    **{name: partial(_logical, name.capitalize()) for name in ("and", "or", "xor", "not")},
    **{f"reduce_{name}": partial(_reduce, f"Reduce{operator}") for name, operator in _REDUCING.items()},
    **dict.fromkeys(("name", "copy", "stop_gradient", "optimization_barrier"), lambda _, step: step.inputs),
    "argmax": partial(_extreme, "ArgMax"),
    "argmin": partial(_extreme, "ArgMin"),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda graph, step: graph.add("Concat", *step.inputs, axis=step.params["dimension"]),
    "conv_general_dilated": _convolution,
    "convert_element_type": lambda graph, step: graph.cast(step.inputs[0], step.out.dtype),
    "cumsum": lambda graph, step: graph.add(
        "CumSum", step.inputs[0], graph.size(step.params["axis"]), reverse=int(step.params["reverse"])
    ),
    "dim_as_value": lambda graph, step: graph.cast(graph.size(step.params["dim"]), step.out.dtype),
    "dot_general": _product,
    "gather": _gather,
    "integer_pow": lambda graph, step: graph.add(
        "Pow", step.inputs[0], graph.constant(step.params["y"], step.out.dtype)
    ),
    "iota": _iota,
    "pad": _pad,
    "rem": lambda graph, step: graph.add("Mod", *step.inputs, fmod=1),
    "reshape": _reshape,
    "rev": _reverse,
    "select_n": _select,
    "slice": _slice,
    "sort": _sort,
    "split": _split,
    "squeeze": lambda graph, step: graph.reshape(step.inputs[0], step.out.shape),
    "transpose": lambda graph, step: graph.transpose(step.inputs[0], step.params["permutation"]),
    "unstack": _unstack,
}
