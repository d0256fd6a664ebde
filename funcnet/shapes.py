"""Shapes without running anything."""

import dataclasses
import numbers
import re
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp

from funcnet.layers.base import Layer, Params
from funcnet.layers.container import OUTPUTS, Container, branch_at, walk
from funcnet.ops.checks import check
from funcnet.util.errors import FuncnetError
from funcnet.util.types import PyTree

__all__ = ["LayerRow", "Summary", "check", "infer", "summary"]


def infer(
    function: Callable[..., PyTree] | Layer, *args: PyTree, constraints: Sequence[str] = (), **kwargs: PyTree
) -> PyTree:
    """The shapes and dtypes that a function or a layer gives, as `jax.ShapeDtypeStruct`s.

    An argument is a shape, as `(5, 4)`, `"T, 4"` or `"B T: int"`; an array; or a dict or list of these.
    Names are symbolic sizes, shared by all arguments, with `constraints` such as `"T >= 3"`. The dtype
    is float32 unless given. Numbers and keywords go to the function as they are. A layer takes one
    shape, and perhaps `inputs`, which are shapes too.
    """
    if isinstance(function, Layer):
        if len(args) != 1 or set(kwargs) - {"inputs"}:
            raise TypeError("A layer takes one shape, and perhaps inputs={...}.")
        return _trace_layer(function, args[0], kwargs.get("inputs"), constraints)[1]
    traced = {index: arg for index, arg in enumerate(args) if not isinstance(arg, numbers.Number)}

    def call(traced: dict[int, PyTree]) -> PyTree:
        return function(*(traced.get(index, arg) for index, arg in enumerate(args)), **kwargs)

    return jax.eval_shape(call, as_specs(traced, constraints))


@dataclasses.dataclass(frozen=True)
class LayerRow:
    """One layer of a `Summary`. A container's `parameters` include its parts'."""

    path: str
    kind: str
    output: PyTree
    parameters: int


@dataclasses.dataclass(frozen=True)
class Summary:
    """A model's layers, each container before its parts. Printed, it is a table."""

    rows: tuple[LayerRow, ...]
    output: PyTree
    parameters: int

    def __str__(self) -> str:
        lines = [("layer", "kind", "output", "parameters")]
        for row in (*self.rows, LayerRow("total", "", self.output, self.parameters)):
            shapes = jax.tree.leaves(row.output, is_leaf=lambda leaf: hasattr(leaf, "shape"))
            output = " ".join(f"[{', '.join(map(str, each.shape))}]" for each in shapes)
            count = f"{row.parameters:,}" if isinstance(row.parameters, int) else str(row.parameters)
            lines.append((row.path, row.kind, output, count))
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(
            "{:<{}}  {:<{}}  {:<{}}  {:>{}}".format(*_interleave(line, widths)) for line in lines
        )


def _interleave(cells: Sequence[str], widths: Sequence[int]) -> list[str | int]:
    return [item for cell, width in zip(cells, widths, strict=True) for item in (cell, width)]


def summary(
    model: Layer, x: PyTree, *, inputs: Mapping[str, PyTree] | None = None, constraints: Sequence[str] = ()
) -> Summary:
    """Each layer's path, output shape and parameter count, for an input as `infer` takes it."""
    outputs: dict[str, PyTree] = {}
    token = OUTPUTS.set(outputs)
    try:
        params, output = _trace_layer(model, x, inputs, constraints)
    finally:
        OUTPUTS.reset(token)

    def count(path: Sequence[str]) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(branch_at(params, path)))

    rows = [
        LayerRow("/".join(at), layer.kind, outputs["/".join(at)], count(at))
        for at, layer in walk(model)
        if "/".join(at) in outputs  # a container need not run all its parts
    ]
    if not isinstance(model, Container):
        rows = [LayerRow(model.name or model.kind, model.kind, output, count(()))]
    return Summary(tuple(rows), output, count(()))


def as_specs(tree: PyTree, constraints: Sequence[str] = ()) -> PyTree:
    """Every shape in `tree` as a `jax.ShapeDtypeStruct`, with one meaning for each symbol."""
    scope = jax.export.SymbolicScope(tuple(constraints))

    def is_shape(value: object) -> bool:
        if isinstance(value, list):
            return bool(value) and all(isinstance(n, numbers.Integral) for n in value)
        if not isinstance(value, tuple):
            return False
        sizes = all(isinstance(n, numbers.Integral | str | None) for n in value)
        return sizes and not any(isinstance(n, str) and re.search(r"[,:]|\w\s+\w", n) for n in value)

    def spec(value: PyTree) -> PyTree:
        if not (isinstance(value, str) or is_shape(value)):
            return value
        text, _, dtype = (value if isinstance(value, str) else ", ".join(map(str, value))).partition(":")
        if re.fullmatch(r"[\w\s]+", text):  # as `check` writes it
            text = ", ".join(text.split())
        try:
            if re.search(r"\bNone\b|(^|,)\s*-", text):
                raise ValueError("give an unknown size a name")
            shape = jax.export.symbolic_shape(text, scope=scope)
            return jax.ShapeDtypeStruct(
                shape, jax.dtypes.canonicalize_dtype(jnp.dtype(dtype.strip() or "float32"))
            )
        except (ValueError, TypeError) as error:
            raise FuncnetError(f"{value!r} is not a shape such as 'T, 4' or 'B, T: int' ({error})") from error

    return jax.tree.map(spec, tree, is_leaf=is_shape)


def _trace_layer(
    layer: Layer, x: PyTree, inputs: Mapping[str, PyTree] | None, constraints: Sequence[str]
) -> tuple[Params, PyTree]:
    """The shapes of a layer's parameters and of its output."""
    settings = {name: value for name, value in (inputs or {}).items() if isinstance(value, numbers.Number)}
    arrays = {name: value for name, value in (inputs or {}).items() if name not in settings}

    def trace(x: PyTree, arrays: dict[str, PyTree]) -> tuple[Params, PyTree]:
        params, state = layer.init(jax.random.key(0), x, inputs=settings | arrays)
        return params, layer.apply(params, state, x, inputs=settings | arrays)[0]

    return jax.eval_shape(trace, *as_specs([x, arrays], constraints))
