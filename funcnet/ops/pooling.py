"""Pooling of sequences, `[B, T, C]`, and images, `[B, H, W, C]`."""

import math
from functools import partial, reduce
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from funcnet.errors import SettingError
from funcnet.ops.fusion import apart
from funcnet.ops.masks import assert_mask, choose, widen
from funcnet.ops.sliding import Padding, Sizes, Slide, slides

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
    if x.ndim == 4 and all(map(_tiles, along, x.shape[1:-1])):
        (rows, height, width, channels), (down, across) = x.shape, (slide.span for slide in along)
        return _largest_in_tiles(x.reshape(rows, height // down, down, width // across, across, channels))
    for axis, slide in reversed(list(enumerate(along, 1))):  # within rows first, for the order of ties
        x = reduce(_larger, slide.views(x, axis, -jnp.inf))
    return x


def _larger(best: Array, cell: Array) -> Array:
    return jnp.where((cell > best) | jnp.isnan(cell), cell, best)


def _tiles(slide: Slide, length: Any) -> bool:
    fits = isinstance(length, int) and length % slide.span == 0
    return fits and slide.stride == slide.span and slide.before == slide.after == 0


def _cells(tiles: Array) -> list[Array]:
    return [tiles[:, :, row, :, column] for row in range(tiles.shape[2]) for column in range(tiles.shape[4])]


@jax.custom_jvp
def _largest_in_tiles(tiles: Array) -> Array:
    return reduce(_larger, _cells(tiles))


@_largest_in_tiles.defjvp
def _pick_tangents(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The gradient of this is one pass, where that of the slices is a padded copy for each cell."""
    [tiles], largest = primals, _largest_in_tiles(*primals)
    first = jnp.zeros(largest.shape, jnp.int32)
    for place, cell in reversed(list(enumerate(_cells(tiles)))):
        first = jnp.where((cell == largest) | jnp.isnan(cell), place, first)
    places = np.arange(tiles.shape[2] * tiles.shape[4], dtype=np.int32).reshape(tiles.shape[2], -1)

    def pick(first: Array, d_tiles: Array) -> Array:
        chosen = lax.broadcast_in_dim(first, tiles.shape, (0, 1, 3, 5))
        chosen = lax.eq(chosen, lax.broadcast_in_dim(places, tiles.shape, (2, 4)))
        return lax.reduce_sum(lax.select(chosen, d_tiles, lax.full_like(d_tiles, 0)), (2, 4))

    return largest, apart(pick, first, tangents[0], recompute=True)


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
    first_largest = choose(mask, x, -jnp.inf).argmax(1, keepdims=True)
    return choose(mask.any(1), jnp.take_along_axis(choose(mask, x, -jnp.inf), first_largest, 1)[:, 0])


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
