"""Losses: means over the examples or tokens that count, in float32 or wider."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.ops.masks import assert_mask, choose


@partial(jax.jit, static_argnames="mean")
def cross_entropy(logits: Array, targets: Array, *, mask: Array | None = None, mean: bool = True) -> Array:
    """Return the mean of `-log softmax(logits)[target]`, or with `mean=False` each one.

    `logits` are `[..., classes]`; integer `targets` and boolean `mask` are `[...]`. A masked position
    adds nothing, whatever it holds. Elsewhere a target out of range gives NaN.
    """
    chex.assert_type([logits, targets], [float, jnp.integer])
    chex.assert_shape(logits, (*targets.shape, None))
    assert_mask(mask, targets.shape)
    logits = choose(mask, logits.astype(jnp.promote_types(logits.dtype, jnp.float32)))
    targets = targets.astype(jnp.promote_types(jnp.int32, targets.dtype))
    shifted = logits - lax.stop_gradient(logits).max(-1, keepdims=True)
    # A comparison fuses into its neighbours, where a gather's gradient is a scatter into zeros.
    is_target = lax.broadcasted_iota(targets.dtype, logits.shape, targets.ndim) == targets[..., None]
    losses = jnp.log(jnp.exp(shifted).sum(-1)) - jnp.where(is_target, shifted, 0).sum(-1)
    in_range = (targets >= 0) & (targets < logits.shape[-1])
    losses = choose(mask, jnp.where(in_range, losses, jnp.nan))
    if not mean:
        return losses
    return losses.mean() if mask is None else losses.sum() / jnp.maximum(mask.sum(), 1)
