"""Recurrent layers: a cell is one step, and `Recurrent` adds time, masks, stacking and directions."""

import dataclasses
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from funcnet import ops
from funcnet.layers.base import Carry, Layer, Maskable, Params, Shaped, State, Stats
from funcnet.layers.basic import drop, may_drop, require_numbers, require_rate, weights_dtype
from funcnet.layers.context import Context, key_for
from funcnet.layers.recomputing import in_stretches
from funcnet.ops.lookup import Lookup
from funcnet.ops.masks import remask, unmask
from funcnet.util.errors import FuncnetError
from funcnet.util.settings import option, require, require_counts
from funcnet.util.types import PyTree


@dataclasses.dataclass(frozen=True)
class Recurrent(Layer):
    """`[batch, time, features]` to `[batch, time, size]`, or twice the size in both directions.

    A subclass writes `cell_params` and `step`, and `cell_carry` if it carries more than one vector.
    """

    size: int = option(256, "width of the state")
    _: dataclasses.KW_ONLY
    layers: int = option(1, "how many are stacked")
    dropout: float | Array = option(0.0, "the fraction dropped between stacked layers")
    bidirectional: bool = False

    _reads_lookups: ClassVar[bool] = False
    _recomputed = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "size", "layers")
        require_rate(self, "dropout")
        problem = "acts between stacked layers, and there is only one. Add a dropout layer after it."
        require(self.layers > 1 or not may_drop(self.dropout), "dropout", problem)

    def cell_params(self, key: Array, features: int, dtype: DTypeLike) -> Params:
        """One cell's parameters, for inputs of width `features`."""
        raise NotImplementedError(f"{type(self).__name__} must define cell_params.")

    def cell_carry(self, params: Params, batch_size: int, dtype: DTypeLike, context: Context) -> PyTree:
        """One cell's carry before its first step."""
        return jnp.zeros((batch_size, self.size), dtype)

    def step(self, params: Params, carry: PyTree, x: Array, context: Context) -> tuple[PyTree, Array]:
        """The new carry and the output, `[batch, size]`, for one input, `[batch, features]`.

        `context.key` is the same at every step.
        """
        raise NotImplementedError(f"{type(self).__name__} must define step.")

    def _run_cell(
        self,
        params: Params,
        carry: PyTree,
        xs: Array | Lookup,
        mask: Array | None,
        reverse: bool,
        context: Context,
    ) -> tuple[Array, PyTree]:
        def step(carry: PyTree, x: Array) -> tuple[PyTree, Array]:
            return self.step(params, carry, x, context)

        # Only a cell that `_reads_lookups` is given one, and it has its own way to run.
        return ops.recur(step, carry, cast(Array, xs), mask=mask, reverse=reverse, fast=context.fast)

    def _run_in_stretches(
        self,
        params: Params,
        carry: PyTree,
        xs: Array | Lookup,
        mask: Array | None,
        reverse: bool,
        context: Context,
    ) -> tuple[Array, PyTree]:
        def run(carry: PyTree, stretch: tuple[Array, Array]) -> tuple[PyTree, Array]:
            x = xs._replace(ids=stretch[0]) if isinstance(xs, Lookup) else stretch[0]
            return self._run_cell(params, carry, x, stretch[1], reverse, context)[::-1]

        steps = xs.ids if isinstance(xs, Lookup) else xs
        real = jnp.ones(steps.shape[:2], bool) if mask is None else mask
        return in_stretches(run, carry, (steps, real), reverse)[::-1]

    def _cell_names(self, depth: int) -> list[str]:
        return [f"{depth}", f"{depth}_reverse"] if self.bidirectional else [f"{depth}"]

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        require_numbers(x)
        if len(x.shape) != 3:
            raise FuncnetError("needs a sequence, [batch, time, features].")
        params, features = {}, x.shape[-1]
        for depth in range(self.layers):
            names = self._cell_names(depth)
            for name in names:
                params[name] = self.cell_params(key_for(key, name), features, weights_dtype(x))
            features = self.size * len(names)
        return params, {}

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        if self.bidirectional:
            raise FuncnetError("is bidirectional: it reads later steps, so it cannot go on step by step.")
        dtype = jnp.result_type(float, *jax.tree.leaves(params))
        return {
            f"{n}": self.cell_carry(params.get(f"{n}", {}), batch_size, dtype, context)
            for n in range(self.layers)
        }

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        xs, mask = unmask(x)
        rows, dtype = (xs.ids.shape[0], xs.table.dtype) if isinstance(xs, Lookup) else (xs.shape[0], xs.dtype)
        names = {name for depth in range(self.layers) for name in self._cell_names(depth)}
        if not set(params) <= names:
            raise FuncnetError(f"has the cells {sorted(names)}, but its parameters are for {sorted(params)}.")
        carried = dict(state["carry"])
        for depth in range(self.layers):
            if depth:
                xs = drop(xs, self.dropout, context.child(f"{depth}", params))
            outputs = []
            for reverse, name in enumerate(self._cell_names(depth)):
                cell, inner = params.get(name, {}), context.child(f"cell_{name}", params)
                first = self.cell_carry(cell, rows, dtype, inner)
                if carried:
                    first = _cast_like(carried[name], first)
                ys, last = (self._run_in_stretches if context.remat else self._run_cell)(
                    cell, first, xs, mask, bool(reverse), inner
                )
                if carried:
                    carried[name] = _cast_like(last, carried[name])
                outputs.append(ys)
            xs = jnp.concatenate(outputs, -1)
        return remask(xs, mask), {**state, "carry": carried}


def _cast_like(carry: PyTree, like: PyTree) -> PyTree:
    def converted(array: Array, other: Array) -> Array:
        if array.shape != other.shape:
            raise FuncnetError(f"has a carry of shape {array.shape}, but this batch needs {other.shape}.")
        return jnp.asarray(array, other.dtype)

    return jax.tree.map(converted, carry, like)
