"""The LSTM's scan for the CPU, built like the GRU's. `lstm_step` under `recur` is its oracle."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.ops.kernels.recurrent.projection import (
    Saved,
    at_step,
    by_table_row,
    multiplier,
    project,
    sigmoid,
)
from funcnet.ops.lookup import Lookup
from funcnet.ops.masks import choose
from funcnet.ops.product import product_over_rows

Pair = tuple[Array, Array]


def lstm_scan(
    params: Mapping[str, Array], reverse: bool, state: Pair, xs: Array | Lookup, mask: Array | None
) -> tuple[Array, Pair]:
    projected, ids = project(xs, params["input_weights"], params["input_bias"] + params["hidden_bias"], mask)
    weights = params["hidden_weights"].astype(projected.dtype)
    states, last = _states(reverse, projected, ids, weights, state, None if mask is None else mask.T)
    return choose(mask, states.swapaxes(0, 1)), last


def _forward(
    reverse: bool, projected: Array, ids: Array | None, weights: Array, first: Pair, mask: Array | None
) -> tuple[tuple[Array, Pair], Saved]:
    times_weights = multiplier(weights)

    def step(state: Pair, inputs: tuple[Array, Array | None]) -> tuple[Pair, tuple[Array, tuple[Array, ...]]]:
        (h, memory), (x, real) = state, inputs
        i, f, g, o = jnp.split(at_step(projected, ids, x) + times_weights(h), 4, 1)
        i, f, g, o = sigmoid(i), sigmoid(f), jnp.tanh(g), sigmoid(o)
        new_memory = f * memory + i * g
        squashed = jnp.tanh(new_memory)
        new = choose(real, o * squashed, h)
        # The gates are kept separate: XLA does not vectorise a slice of a scan's slice.
        return (new, choose(real, new_memory, memory)), (new, (h, memory, i, f, g, o, squashed))

    last, stacked = lax.scan(step, first, (projected if ids is None else ids, mask), reverse=reverse)
    return (stacked[0], last), (None if ids is None else projected, ids, weights, mask, stacked[1])


def _backward(reverse: bool, saved: Saved, cotangents: tuple[Array, Pair]) -> tuple[Array | Pair | None, ...]:
    table, ids, weights, mask, (earlier, *kept) = saved
    times_transposed = multiplier(weights.T)

    def step(carried: Pair, inputs: tuple[Array, list[Array], Array | None]) -> tuple[Pair, Array]:
        (d_h, d_memory), (d_state, (memory, i, f, g, o, squashed), real) = carried, inputs
        d_h = d_h + d_state
        d_new = d_memory + d_h * o * (1 - squashed * squashed)
        parts = [
            d_new * g * i * (1 - i),
            d_new * memory * f * (1 - f),
            d_new * i * (1 - g * g),
            d_h * squashed * o * (1 - o),
        ]
        d_gates = choose(real, jnp.concatenate(parts, 1))
        return (choose(real, times_transposed(d_gates), d_h), choose(real, d_new * f, d_memory)), d_gates

    steps = (cotangents[0], kept, mask)
    d_first, d_gates = lax.scan(step, cotangents[1], steps, reverse=not reverse)
    d_weights = product_over_rows(
        earlier.reshape(-1, weights.shape[0]), d_gates.reshape(-1, weights.shape[1])
    )
    d_projected = (
        d_gates
        if table is None or ids is None
        else by_table_row(d_gates, ids, table.shape[0]).astype(table.dtype)
    )
    return d_projected, None, d_weights, d_first, None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _states(reverse: bool, *operands: Any) -> tuple[Array, Pair]:
    return _forward(reverse, *operands)[0]


_states.defvjp(_forward, _backward)
