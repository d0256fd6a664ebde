"""Elementwise ops, softmax and the affine map."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from funcnet.ops.masks import widen


@jax.jit
def clamp(x: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """Return `min(max(x, low), high)` for scalar bounds. The gradient is 1 inside and on the bounds."""
    chex.assert_rank([low, high], 0)
    if jnp.issubdtype(x.dtype, jnp.integer):
        low, high = _saturate(jnp.ceil(low), x.dtype), _saturate(jnp.floor(high), x.dtype)
    low, high = jnp.asarray(low, x.dtype), jnp.asarray(high, x.dtype)
    raised = jnp.where(x < low, low, x)
    return jnp.where(raised > high, high, raised)


def _saturate(bound: Array, dtype: jnp.dtype) -> Array:
    """`bound` in an integer `dtype`. A cast from an integer would wrap around; one from a float saturates."""
    cast = bound.astype(dtype)
    return jnp.where(cast.astype(float) == bound.astype(float), cast, bound.astype(float).astype(dtype))


@partial(jax.jit, static_argnames="axis")
def softmax(
    x: Array, axis: int | None = -1, *, temperature: ArrayLike = 1.0, mask: Array | None = None
) -> Array:
    """Return `exp(x / t) / Σ exp(x / t)` along `axis`, or over the whole tensor if it is None.

    `mask` broadcasts to `x`. Where it is False the result is 0, even if that leaves nothing to
    sum. A temperature that is not above 0 gives NaN.
    """
    chex.assert_type(x, float)
    chex.assert_rank(temperature, 0)
    wide = widen(x)
    live = wide != -jnp.inf  # an infinite logit would give the temperature a NaN gradient
    if mask is not None:
        chex.assert_type(mask, jnp.bool_)
        chex.assert_is_broadcastable(mask.shape, x.shape)
        live &= jnp.broadcast_to(mask, x.shape)
    temperature = jnp.asarray(temperature, wide.dtype)
    largest = lax.stop_gradient(wide).max(axis, keepdims=True, where=live, initial=-jnp.inf)
    scaled = jnp.where(live, wide - largest, 0) / jnp.where(temperature > 0, temperature, jnp.nan)
    weights = jnp.where(live, jnp.exp(scaled), 0)
    total = weights.sum(axis, keepdims=True)
    return (weights / jnp.where(total == 0, 1, total)).astype(x.dtype)


@jax.jit
def dense(x: Array, weights: Array, bias: Array | None = None) -> Array:
    """Return `x @ weights + bias`: `[..., in]`, `[in, out]` and `[out]` give `[..., out]`."""
    chex.assert_type([x, weights], float)
    chex.assert_rank(weights, 2)
    chex.assert_shape(x, (..., weights.shape[0]))
    y = x @ weights.astype(x.dtype)
    if bias is None:
        return y
    chex.assert_shape(bias, weights.shape[1:])
    return y + jnp.broadcast_to(bias.astype(x.dtype), y.shape)
