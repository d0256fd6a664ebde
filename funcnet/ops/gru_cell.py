"""The gated recurrent unit, as cuDNN and PyTorch define it."""

from collections.abc import Mapping
from functools import partial

import chex
import jax
import jax.numpy as jnp
from jax import Array

from funcnet.ops.arithmetic import dense
from funcnet.ops.gru_fast import fast_gru
from funcnet.ops.lookup import Lookup
from funcnet.ops.masks import assert_mask, choose
from funcnet.ops.recurrence import recur


@jax.jit
def gru_step(params: Mapping[str, Array], h: Array, x: Array) -> Array:
    """Advance the state `h`, `[..., H]`, by one input `x`, `[..., F]`.

        r = σ(x W_r + b_r + h U_r + c_r)        z = σ(x W_z + b_z + h U_z + c_z)
        n = tanh(x W_n + b_n + r ⊙ (h U_n + c_n))        h' = (1 - z) ⊙ n + z ⊙ h

    `params` holds `input_weights` W `[F, 3H]`, `hidden_weights` U `[H, 3H]`, `input_bias` b `[3H]`
    and `hidden_bias` c `[3H]`, each in the order r, z, n.
    """
    _assert_cell(params, h, x.shape)
    chex.assert_type(x, float)
    h = h.astype(x.dtype)
    x_r, x_z, x_n = jnp.split(dense(x, params["input_weights"], params["input_bias"]), 3, -1)
    h_r, h_z, h_n = jnp.split(dense(h, params["hidden_weights"], params["hidden_bias"]), 3, -1)
    r, z = jax.nn.sigmoid(x_r + h_r), jax.nn.sigmoid(x_z + h_z)
    return (1 - z) * jnp.tanh(x_n + r * h_n) + z * h


@partial(jax.jit, static_argnames=("reverse", "fast"))
def gru(
    params: Mapping[str, Array],
    xs: Array,
    h: Array | None = None,
    *,
    mask: Array | None = None,
    reverse: bool = False,
    fast: bool = False,
) -> tuple[Array, Array]:
    """Run `gru_step` along `xs`, `[B, T, F]`, from `h` or zeros. Return `[B, T, H]` and the last state.

    Where `mask`, `[B, T]`, is False, the state stays and the output is 0. `fast` takes a tuned path
    with its own gradient rule, which gives up `jvp`.
    """
    chex.assert_rank(xs, 3)
    chex.assert_type(xs, float)
    assert_mask(mask, xs.shape[:2])
    if h is None:
        h = jnp.zeros((xs.shape[0], params["hidden_weights"].shape[0]), xs.dtype)
    _assert_cell(params, h, (xs.shape[0], xs.shape[2]))
    h = h.astype(xs.dtype)
    if fast:
        return fast_gru(params, choose(mask, xs), h, mask, reverse)

    def step(h: Array, x: Array) -> tuple[Array, Array]:
        h = gru_step(params, h, x)
        return h, h

    return recur(step, h, xs, mask=mask, reverse=reverse)


def gru_of_lookup(
    params: Mapping[str, Array], lookup: Lookup, h: Array, *, mask: Array | None, reverse: bool
) -> tuple[Array, Array]:
    """`gru(params, embed(*lookup), h, fast=True)`, with the input product done once per table row."""
    chex.assert_rank(lookup, 2)
    chex.assert_type(lookup, [float, jnp.integer])
    assert_mask(mask, lookup.ids.shape)
    _assert_cell(params, h, (lookup.ids.shape[0], lookup.table.shape[1]))
    return fast_gru(params, lookup, h.astype(lookup.table.dtype), mask, reverse)


def _assert_cell(params: Mapping[str, Array], h: Array, x_shape: tuple[int, ...]) -> None:
    chex.assert_rank(params["hidden_weights"], 2)
    size = params["hidden_weights"].shape[0]
    chex.assert_shape(params["hidden_weights"], (size, 3 * size))
    chex.assert_shape(params["input_weights"], (*x_shape[-1:], 3 * size))
    chex.assert_shape([params["input_bias"], params["hidden_bias"]], (3 * size,))
    chex.assert_shape(h, (*x_shape[:-1], size))
