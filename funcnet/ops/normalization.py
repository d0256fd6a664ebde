"""Batch, layer, group and RMS normalisation. Statistics are taken in float32 or wider."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from funcnet.ops.checks import check
from funcnet.ops.masks import assert_mask, choose, widen


@partial(jax.jit, static_argnames=("per_activation", "axis_name"))
@check("B ... C: float")
def batch_moments(
    x: Array, *, per_activation: bool = False, mask: Array | None = None, axis_name: str | None = None
) -> tuple[Array, Array, Array]:
    """The mean, the variance and the count of each channel `[C]`, or of each activation `x.shape[1:]`.

    Only cells count where `mask`, over the leading axes, holds. With `axis_name`, all devices' do.
    """
    assert_mask(mask, x.shape[: 1 if mask is None else max(mask.ndim, 1)])
    x, axes = widen(x), (0,) if per_activation else tuple(range(x.ndim - 1))

    def total(array: Array) -> Array:
        local = choose(mask, array).sum(axes)
        return local if axis_name is None else lax.psum(local, axis_name)

    count = total(jnp.ones_like(x))
    mean = total(x) / jnp.maximum(count, 1)
    deviations = choose(mask, x - jnp.broadcast_to(mean, x.shape))
    return mean, total(jnp.square(deviations)) / jnp.maximum(count, 1), count


@jax.jit
@check(mean="...", variance="...", scale="...", bias="...", eps="")
def batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    eps: ArrayLike = 1e-5,
) -> Array:
    """Return `(x - mean) / √(variance + eps) * scale + bias`. All but `x` cover its last axes.

    While training, the statistics are those of `batch_moments`.
    """
    chex.assert_type(x, float)
    chex.assert_shape(x, (None, ..., *mean.shape))
    mean, variance = (jnp.broadcast_to(array, x.shape) for array in (mean, variance))
    return _affine(x, (widen(x) - mean) * lax.rsqrt(widen(variance) + eps), scale, bias)


@jax.jit
@check("... F: float", "F", "F", eps="")
def layer_norm(
    x: Array, scale: Array | None = None, bias: Array | None = None, *, eps: ArrayLike = 1e-5
) -> Array:
    """Return `(x - mean) / √(variance + eps) * scale + bias`, with the statistics of the last axis."""
    centred = widen(x) - widen(x).mean(-1, keepdims=True)
    return _affine(x, rms_norm(centred, eps=eps), scale, bias)


@jax.jit
@check("... F: float", "F", eps="")
def rms_norm(x: Array, scale: Array | None = None, *, eps: ArrayLike = 1e-6) -> Array:
    """Return `x / √(mean(x²) + eps) * scale`, with the mean over the last axis."""
    return _affine(x, widen(x) * lax.rsqrt(jnp.square(widen(x)).mean(-1, keepdims=True) + eps), scale, None)


@partial(jax.jit, static_argnames="groups")
@check("B ... C: float", "C", "C", eps="")
def group_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    groups: int,
    mask: Array | None = None,
    eps: ArrayLike = 1e-5,
) -> Array:
    """Return `(x - mean) / √(variance + eps) * scale + bias`, for each example and group of channels.

    The statistics are over the group's neighbouring channels at all positions where `mask`, `[B, ...]`,
    holds. Other positions give 0.
    """
    assert_mask(mask, x.shape[: max(getattr(mask, "ndim", 0), 1)][: x.ndim - 1])
    chex.assert_scalar_positive(groups)
    chex.assert_is_divisible(x.shape[-1], groups)
    rows, channels, positions = x.shape[0], x.shape[-1], tuple(range(1, x.ndim - 1))
    count = choose(mask, jnp.ones_like(widen(x)[..., :1])).sum(positions)

    def mean(values: Array) -> Array:
        # Positions first: XLA is slow to reduce a few channels of a large array.
        each = (values.sum(positions) / jnp.maximum(count, 1)).reshape(rows, groups, channels // groups)
        each = jnp.broadcast_to(each.mean(-1, keepdims=True), each.shape)
        return each.reshape(rows, *[1] * len(positions), channels)

    values = choose(mask, widen(x))
    centred = choose(mask, values - mean(values))
    return choose(mask, _affine(x, centred * lax.rsqrt(mean(jnp.square(centred)) + eps), scale, bias))


def _affine(like: Array, x: Array, scale: Array | None, bias: Array | None) -> Array:
    x = x if scale is None else x * jnp.broadcast_to(scale, x.shape)
    return (x if bias is None else x + jnp.broadcast_to(bias, x.shape)).astype(like.dtype)
