"""The LSTM's tuned path, built like the GRU's. `lstm_step` under `recur` is its oracle."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from funcnet.ops.gpu_paths import scan_unroll
from funcnet.ops.lookup import Lookup
from funcnet.ops.masks import choose
from funcnet.ops.projection import at_step, by_table_row, project

Pair = tuple[Array, Array]


def fast_lstm(
    params: Mapping[str, Array], xs: Array | Lookup, state: Pair, mask: Array | None, reverse: bool
) -> tuple[Array, Pair]:
    projected, ids = project(xs, params["input_weights"], params["input_bias"] + params["hidden_bias"], mask)
    weights = params["hidden_weights"].astype(projected.dtype)
    states, last = _states(reverse, projected, ids, weights, state, None if mask is None else mask.T)
    return choose(mask, states.swapaxes(0, 1)), last


def _forward(
    reverse: bool, projected: Array, ids: Array | None, weights: Array, first: Pair, mask: Array | None
) -> tuple[tuple[Array, Pair], Any]:
    # σ(x) is tanh(x / 2) / 2 + 1 / 2, so one pass of tanh makes all four gates.
    scale = np.repeat(np.array([0.5, 0.5, 1, 0.5], weights.dtype), weights.shape[0])[None]

    def step(state: Pair, inputs: tuple[Array, Array | None]) -> tuple[Pair, Any]:
        (h, memory), (x, real) = state, inputs
        gates = jnp.tanh((at_step(projected, ids, x) + h @ weights) * scale) * scale + (1 - scale)
        i, f, g, o = jnp.split(gates, 4, 1)
        new_memory = f * memory + i * g
        new = choose(real, o * jnp.tanh(new_memory), h)
        return (new, choose(real, new_memory, memory)), (new, (h, memory, gates))

    last, (states, kept) = lax.scan(
        step, first, (projected if ids is None else ids, mask), reverse=reverse, unroll=scan_unroll()
    )
    return (states, last), (None if ids is None else projected, ids, weights, mask, kept)


def _backward(reverse: bool, saved: Any, cotangents: tuple[Array, Pair]) -> tuple[Any, ...]:
    table, ids, weights, mask, (earlier, memories, gates) = saved
    transposed = weights.T

    def step(carried: tuple[Array, Array, Array], inputs: Any) -> tuple[Any, None]:
        (d_h, d_memory, gates), (t, d_state, memory, real) = carried, inputs
        i, f, g, o = jnp.split(gates[t], 4, 1)
        d_h, squashed = d_h + d_state, jnp.tanh(f * memory + i * g)
        d_new = d_memory + d_h * o * (1 - squashed * squashed)
        parts = [
            d_new * g * i * (1 - i),
            d_new * memory * f * (1 - f),
            d_new * i * (1 - g * g),
            d_h * squashed * o * (1 - o),
        ]
        d_gates = choose(real, jnp.concatenate(parts, 1))
        # The gates' gradients take the gates' own place, which halves the memory.
        gates = lax.dynamic_update_index_in_dim(gates, d_gates, t, 0)
        return (choose(real, d_gates @ transposed, d_h), choose(real, d_new * f, d_memory), gates), None

    steps = (jnp.arange(gates.shape[0]), cotangents[0], memories, mask)
    (*d_first, d_gates), _ = lax.scan(
        step, (*cotangents[1], gates), steps, reverse=not reverse, unroll=scan_unroll()
    )
    d_weights = earlier.reshape(-1, weights.shape[0]).T @ d_gates.reshape(-1, weights.shape[1])
    d_projected = d_gates if table is None else by_table_row(d_gates, ids, table.shape[0]).astype(table.dtype)
    return d_projected, None, d_weights, tuple(d_first), None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _states(reverse: bool, *operands: Any) -> tuple[Array, Pair]:
    return _forward(reverse, *operands)[0]


_states.defvjp(_forward, _backward)
