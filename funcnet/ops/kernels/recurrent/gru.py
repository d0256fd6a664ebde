"""The GRU's scan for the CPU. `gru_step` under `recur` is its oracle.

Each scan is left with one matrix product per step. The input product comes before the forward scan,
and the weights' gradient is one large product after the backward scan.
"""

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


def gru_scan(
    params: Mapping[str, Array], reverse: bool, h: Array, xs: Array | Lookup, mask: Array | None
) -> tuple[Array, Array]:
    projected, ids = project(xs, params["input_weights"], params["input_bias"], mask)
    weights, bias = params["hidden_weights"].astype(h.dtype), params["hidden_bias"].astype(h.dtype)
    states, last = _states(reverse, projected, ids, weights, bias, h, None if mask is None else mask.T)
    return choose(mask, states.swapaxes(0, 1)), last


def _forward(
    reverse: bool,
    projected: Array,
    ids: Array | None,
    weights: Array,
    bias: Array,
    first: Array,
    mask: Array | None,
) -> tuple[tuple[Array, Array], Saved]:
    """All is time first. `projected` is `[T, B, 3H]`, or with `ids` a table of such rows."""
    times_weights = multiplier(weights)

    def step(h: Array, inputs: tuple[Array, Array | None]) -> tuple[Array, tuple[Array, tuple[Array, ...]]]:
        x, real = inputs
        x_r, x_z, x_n = jnp.split(at_step(projected, ids, x), 3, 1)
        h_r, h_z, h_n = jnp.split(times_weights(h) + bias[None], 3, 1)
        r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
        n = jnp.tanh(x_n + r * h_n)
        new = choose(real, n + z * (h - n), h)
        return new, (new, (h, r, z, n, h_n))  # keeping h too is cheaper than shifting the states later

    last, stacked = lax.scan(step, first, (projected if ids is None else ids, mask), reverse=reverse)
    (states, gates), table = stacked, None if ids is None else projected
    return (states, last), (table, ids, weights, mask, gates)


def _backward(reverse: bool, saved: Saved, cotangents: tuple[Array, Array]) -> tuple[Array | None, ...]:
    table, ids, weights, mask, gates = saved
    d_states, d_last = cotangents
    size = weights.shape[0]
    times_transposed = multiplier(weights.T)

    def step(
        d_h: Array, inputs: tuple[Array, tuple[Array, ...], Array | None]
    ) -> tuple[Array, tuple[Array, Array]]:
        d_state, (h, r, z, n, h_n), real = inputs
        d_h = d_h + d_state
        d_new = choose(real, d_h)
        d_n = d_new * (1 - z) * (1 - n * n)
        d_hidden = jnp.concatenate([d_n * h_n * r * (1 - r), d_new * (h - n) * z * (1 - z), d_n * r], 1)
        return choose(real, d_h * z + times_transposed(d_hidden), d_h), (d_hidden, d_n)

    d_first, d_gates = lax.scan(step, d_last, (d_states, gates, mask), reverse=not reverse)
    d_hidden, d_n = d_gates
    d_weights = product_over_rows(gates[0].reshape(-1, size), d_hidden.reshape(-1, 3 * size))
    if table is not None and ids is not None:
        d_hidden, d_n = (by_table_row(d, ids, table.shape[0]) for d in (d_hidden, d_n))
    d_projected = jnp.concatenate([d_hidden[..., : 2 * size], d_n], -1)
    d_bias = d_hidden.reshape(-1, 3 * size).sum(0)
    return d_projected.astype(weights.dtype), None, d_weights, d_bias.astype(weights.dtype), d_first, None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _states(reverse: bool, *operands: Any) -> tuple[Array, Array]:
    return _forward(reverse, *operands)[0]


_states.defvjp(_forward, _backward)
