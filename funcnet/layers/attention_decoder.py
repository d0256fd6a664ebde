"""A recurrent decoder that attends to an encoder's output."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from funcnet import ops
from funcnet.layers.base import Carry, Layer, Maskable, Params, Shaped, State, Stats, register
from funcnet.layers.basic import drop, require_rate, weights_dtype
from funcnet.layers.cells import GRU, LSTM
from funcnet.layers.context import Context, key_for
from funcnet.layers.positions import require_sequence
from funcnet.layers.recurrent import Recurrent
from funcnet.ops.masks import choose, remask, unmask
from funcnet.util.settings import option, require_counts
from funcnet.util.types import PyTree


@register
@dataclasses.dataclass(frozen=True)
class AttentionDecoder(Layer):
    """`[batch, time, features]` to `[batch, time, size + the memory's width]`.

    At each step the cells read the input and what was last attended to. Their output is the query of
    `ops.additive_attention` over `inputs[memory]`, and comes out joined with the result. The first state is
    made from the memory's mean. The side output `weights` is `[batch, 1, time, sources]`.
    """

    size: int = option(256, "width of the state")
    _: dataclasses.KW_ONLY
    cell: Literal["lstm", "gru"] = "lstm"
    layers: int = option(1, "how many are stacked")
    dropout: float | Array = option(0.0, "the fraction dropped between stacked layers")
    attention_size: int = option(64, "width in which queries meet keys")
    memory: str = option("encoder", "the name of the sequence in inputs to attend to")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(self, "attention_size")
        require_rate(self, "dropout")
        self._cells()

    def _cells(self) -> Recurrent:
        return (LSTM if self.cell == "lstm" else GRU)(self.size, layers=self.layers, dropout=self.dropout)

    def build(self, key: Array, x: Shaped, context: Context) -> tuple[Params, Stats]:
        memory, dtype = context.inputs[self.memory], weights_dtype(x)
        require_sequence(x)
        require_sequence(memory)
        width, inner = memory.shape[2], self.attention_size
        shapes = {
            "first": (width, self.size),
            "key": (width, inner),
            "query": (self.size, inner),
            "score": (inner, 1),
        }
        params = {
            name: {"weights": ops.glorot_uniform(key_for(key, name), shape, dtype)}
            for name, shape in shapes.items()
        }
        for name in ("first", "key"):
            params[name]["bias"] = jnp.zeros(shapes[name][1], dtype)
        for depth in range(self.layers):
            features = self.size if depth else x.shape[2] + width
            params[f"{depth}"] = dict(self._cells().cell_params(key_for(key, f"{depth}"), features, dtype))
        return params, {}

    def build_carry(self, params: Params, batch_size: int, context: Context) -> Carry:
        memory, mask = unmask(context.inputs[self.memory])
        mean = ops.global_average_pool(memory, mask=mask)
        first = jnp.tanh(ops.dense(mean, **params["first"]))
        cells = {
            f"{n}": (first, jnp.zeros_like(first)) if self.cell == "lstm" else first
            for n in range(self.layers)
        }
        return {"cells": cells, "read": mean, "keys": ops.dense(choose(mask, memory), **params["key"])}

    def forward(self, params: Params, state: State, x: Maskable, context: Context) -> tuple[Maskable, State]:
        (xs, mask), (memory, readable) = unmask(x), unmask(context.inputs[self.memory])
        carry = state["carry"] or self.build_carry(params, xs.shape[0], context)
        cell, features, memory = self._cells(), xs.shape[2], choose(readable, memory)
        # Dropout differs by step, so its factors ride along with the input.
        kept = drop(jnp.ones((*xs.shape[:2], (self.layers - 1) * self.size), xs.dtype), self.dropout, context)

        def step(before: Carry, x: Array) -> tuple[Carry, PyTree]:
            cells, y = {}, jnp.concatenate([x[:, :features], before["read"]], 1)
            for n in range(self.layers):
                y = y * x[:, features + (n - 1) * self.size : features + n * self.size] if n else y
                cells[f"{n}"], y = cell.step(params[f"{n}"], before["cells"][f"{n}"], y, context)
            query, score = ops.dense(y, **params["query"])[:, None], params["score"]["weights"][:, 0]
            read, weights = ops.additive_attention(query, carry["keys"], memory, score, mask=readable)
            return {"cells": cells, "read": read[:, 0]}, (jnp.concatenate([y, read[:, 0]], 1), weights[:, 0])

        step_state = jax.tree.map(
            lambda array: array.astype(xs.dtype), {name: carry[name] for name in ("cells", "read")}
        )
        outputs: PyTree
        outputs, step_state = ops.recur(step, step_state, jnp.concatenate([xs, kept], 2), mask=mask)
        carried = {**carry, **step_state} if state["carry"] else {}
        return remask(outputs[0], mask), {**state, "carry": carried, "side": {"weights": outputs[1][:, None]}}
