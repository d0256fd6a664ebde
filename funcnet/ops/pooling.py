"""Pooling of sequences, `[B, T, C]`, and images, `[B, H, W, C]`."""

import math
from functools import partial, reduce

import chex
import jax
import jax.numpy as jnp
from jax import Array

from funcnet.ops.kernels.dispatch import dispatch
from funcnet.ops.kernels.pooling import larger, max_pool_kernels
from funcnet.ops.masks import assert_mask, choose, widen
from funcnet.ops.sliding import Padding, Sizes, Slide, slides
from funcnet.util.errors import SettingError

_STATIC = ("window", "stride", "padding", "ceil_mode")


@partial(jax.jit, static_argnames=_STATIC)
def max_pool(
    x: Array,
    window: Sizes = 2,
    *,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    ceil_mode: bool = False,
) -> Array:
    """The largest cell of each window. The whole gradient goes to the first such cell, row by row.

    `stride` is the window's size unless given, `padding` is as in `conv2d`, and `ceil_mode` keeps a last
    window that is only partly filled.
    """
    along = pooling_slides(x, window, stride, padding, ceil_mode)

    def plain(x: Array) -> Array:
        for axis, slide in reversed(list(enumerate(along, 1))):  # within rows first, for the order of ties
            x = reduce(larger, slide.views(x, axis, -jnp.inf))
        return x

    return dispatch(plain, partial(max_pool_kernels, x, along), x)


@partial(jax.jit, static_argnames=(*_STATIC, "count_padding"))
def average_pool(
    x: Array,
    window: Sizes = 2,
    *,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Array:
    """The mean of each window's cells inside `x`. With `count_padding`, the mean over its full size."""
    along = pooling_slides(x, window, stride, padding, ceil_mode)
    total, cells = widen(x), jnp.ones((1, *x.shape[1:-1], 1), widen(x).dtype)
    for axis, slide in enumerate(along, 1):
        total, cells = (reduce(jnp.add, slide.views(array, axis)) for array in (total, cells))
    return (total / (math.prod(slide.span for slide in along) if count_padding else cells)).astype(x.dtype)


def pooling_slides(
    x: Array, window: Sizes, stride: Sizes | None, padding: Padding, ceil_mode: bool
) -> list[Slide]:
    chex.assert_rank(x, {3, 4})
    chex.assert_type(x, float)
    along = slides(x.shape[1:-1], window, window if stride is None else stride, padding, partial=ceil_mode)
    if not isinstance(padding, str) and any(max(slide.before, slide.after) >= slide.span for slide in along):
        raise SettingError("padding", f"must be smaller than the window, but is {padding}.")
    return along


@jax.jit
def global_max_pool(x: Array, *, mask: Array | None = None) -> Array:
    """Each channel's maximum, `[B, C]`, where `mask`, `[B, T]` or `[B, H, W]`, holds; 0 if nowhere."""
    x, mask = _positions(x, mask)
    x = choose(mask, x, -jnp.inf)
    # Picked by a sum, as the gradient of indexing is a scatter-add.
    first_largest = jnp.arange(x.shape[1])[None, :, None] == x.argmax(1, keepdims=True)
    return choose(mask.any(1), choose(first_largest, x).sum(1))


@jax.jit
def global_average_pool(x: Array, *, mask: Array | None = None) -> Array:
    """The mean of each channel, `[B, C]`, where `mask`, `[B, T]` or `[B, H, W]`, holds; 0 if nowhere."""
    x, mask = _positions(x, mask)
    return (choose(mask, widen(x)).sum(1) / jnp.maximum(mask.sum(1, keepdims=True), 1)).astype(x.dtype)


def _positions(x: Array, mask: Array | None) -> tuple[Array, Array]:
    chex.assert_rank(x, {3, 4})
    chex.assert_type(x, float)
    assert_mask(mask, x.shape[:-1])
    shape = (x.shape[0], math.prod(x.shape[1:-1]))
    return x.reshape(*shape, x.shape[-1]), jnp.ones(shape, bool) if mask is None else mask.reshape(shape)
