"""Dropout."""

import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from funcnet.ops.jitting import jit_if_constant
from funcnet.ops.masks import widen


@jit_if_constant("rate")
def dropout(key: Array, x: Array, rate: float | Array, *, first_row: ArrayLike = 0) -> Array:
    """Zero a fraction `rate` of `x`, `[batch, ...]`, and divide the rest by `1 - rate`.

    A row's draw depends only on `key` and on its number, counted from `first_row`. So the parts of
    a batch that is split over devices get what the whole batch would.

    `rate` may be traced, as by `vmap`. It then drops what a number of the same value does, and gives NaN
    unless it is at least 0 and below 1.
    """
    chex.assert_type([x, first_row], [float, jnp.integer])
    chex.assert_shape(x, (None, ...))
    chex.assert_rank(rate, 0)
    if isinstance(rate, jax.core.Tracer):
        rate = widen(rate)  # so that its product with 2**32 is exact
        valid = (rate >= 0) & (rate < 1)
        threshold = jnp.where(valid, rate * 2.0**32, 0).astype(jnp.uint32)
        scale = jnp.where(valid, 1 / (1 - rate.astype(jnp.promote_types(rate.dtype, x.dtype))), jnp.nan)
        return jnp.where(_draws(key, x.shape, first_row) >= threshold, x * scale.astype(x.dtype), 0)
    if not isinstance(rate, int | float):
        return dropout(key, x, float(rate), first_row=first_row)
    if not 0 <= rate < 1:
        raise ValueError(f"rate must be at least 0 and below 1, but is {rate}.")
    if rate == 0:
        return x
    kept = _draws(key, x.shape, first_row) >= np.uint32(rate * 2**32)
    return jnp.where(kept, x * (1 / (1 - rate)), 0).astype(x.dtype)


def _draws(key: Array, shape: tuple[int, ...], first_row: ArrayLike) -> Array:
    """A uniform `uint32` for each cell."""
    # Threefry for every cell costs more on a CPU than the layers around it: hash counters instead.
    seeds = jax.random.bits(key, (2,), jnp.uint32)
    rows = jnp.arange(shape[0], dtype=jnp.uint32) + jnp.asarray(first_row, jnp.uint32)
    cells = jnp.arange(math.prod(shape[1:]), dtype=jnp.uint32)
    bits = _scramble(_scramble(rows ^ seeds[0])[:, None] + _scramble(cells ^ seeds[1])[None, :])
    return bits.reshape(shape)


def _scramble(bits: Array) -> Array:
    """MurmurHash3's 32-bit finaliser: a bijection in which each input bit reaches each output bit."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
