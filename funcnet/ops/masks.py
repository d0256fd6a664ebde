"""Choosing between arrays by a mask that covers their leading axes."""

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def choose(mask: Array | None, where_true: Array, where_false: ArrayLike = 0) -> Array:
    """`where_true` where `mask` holds, or everywhere if there is none. No NaN crosses from the other side."""
    if mask is None:
        return where_true
    mask = jnp.expand_dims(mask, tuple(range(mask.ndim, where_true.ndim)))
    return jnp.where(mask, where_true, jnp.asarray(where_false, where_true.dtype))


def assert_mask(mask: Array | None, shape: tuple[int, ...]) -> None:
    if mask is not None:
        chex.assert_type(mask, jnp.bool_)
        chex.assert_shape(mask, shape)
