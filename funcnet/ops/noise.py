"""Dropout."""

import math
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


@partial(jax.jit, static_argnames="rate")
def dropout(key: Array, x: Array, rate: float, *, first_row: ArrayLike = 0) -> Array:
    """Zero a fraction `rate` of `x`, `[batch, ...]`, and divide the rest by `1 - rate`.

    A row's draw depends only on `key` and on its number, counted from `first_row`. So the parts of
    a batch that is split over devices get what the whole batch would.
    """
    chex.assert_type([x, first_row], [float, jnp.integer])
    chex.assert_shape(x, (None, ...))
    if not 0 <= rate < 1:
        raise ValueError(f"rate must be at least 0 and below 1, but is {rate}.")
    if rate == 0:
        return x
    # Threefry for every cell costs more on a CPU than the layers around it: hash counters instead.
    seeds = jax.random.bits(key, (2,), jnp.uint32)
    rows = jnp.arange(x.shape[0], dtype=jnp.uint32) + jnp.asarray(first_row, jnp.uint32)
    cells = jnp.arange(math.prod(x.shape[1:]), dtype=jnp.uint32)
    bits = _scramble(_scramble(rows ^ seeds[0])[:, None] + _scramble(cells ^ seeds[1])[None, :])
    kept = bits.reshape(x.shape) >= np.uint32(rate * 2**32)
    return jnp.where(kept, x * (1 / (1 - rate)), 0).astype(x.dtype)


def _scramble(bits: Array) -> Array:
    """MurmurHash3's 32-bit finaliser: a bijection in which each input bit reaches each output bit."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
