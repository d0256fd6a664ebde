"""Losses: means over the examples or tokens that count, in float32 or wider."""

from functools import partial
from typing import Any, Literal

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.ops.masks import Masked, assert_mask, choose, unmask, widen

Reduction = Literal["mean", "sum", "none"]


@partial(jax.jit, static_argnames="reduction")
def cross_entropy(
    logits: Array | Masked, targets: Array, *, mask: Array | None = None, reduction: Reduction = "mean"
) -> Any:
    """Return the mean of `-log softmax(logits)[target]`.

    `logits` are `[..., classes]`; integer `targets` and boolean `mask` are `[...]`. A masked position
    adds nothing, whatever it holds. Elsewhere a target out of range gives NaN.
    """
    values, padding = unmask(logits)
    chex.assert_type([values, targets], [float, jnp.integer])
    chex.assert_shape(values, (*targets.shape, None))
    assert_mask(mask, targets.shape)
    if padding is not None:
        mask = padding if mask is None else padding & mask
    values = choose(mask, widen(values))
    targets = targets.astype(jnp.promote_types(jnp.int32, targets.dtype))
    shifted = values - lax.stop_gradient(values).max(-1, keepdims=True)
    # A comparison fuses into its neighbours, where a gather's gradient is a scatter into zeros.
    is_target = lax.broadcasted_iota(targets.dtype, values.shape, targets.ndim) == targets[..., None]
    losses = jnp.log(jnp.exp(shifted).sum(-1)) - jnp.where(is_target, shifted, 0).sum(-1)
    losses = choose(mask, jnp.where((targets >= 0) & (targets < values.shape[-1]), losses, jnp.nan))
    each = Masked(losses, jnp.ones(losses.shape, bool) if mask is None else mask)
    return {"mean": each.mean(), "sum": each.sum(), "none": each}[reduction]
