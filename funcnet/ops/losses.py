"""Losses: means over the examples or tokens that count, in float32 or wider.

Each takes a `mask` over the leading axes, or a `Masked` for its first argument. A masked position or a
NaN target adds nothing, to the loss or to its gradient. With `reduction="none"` the result is a `Masked`
of each loss, as `training.fit` wants it.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.typing import ArrayLike

from funcnet.ops.checks import check
from funcnet.ops.kernels.cross_entropy import cross_entropy_kernels
from funcnet.ops.kernels.dispatch import dispatch
from funcnet.ops.masks import Masked, choose, unmask, widen

Reduction = Literal["mean", "sum", "none"]
Outputs = Array | Masked


@partial(jax.jit, static_argnames=("label_smoothing", "reduction"))
@check("... C: float", class_weights="C")
def cross_entropy(
    logits: Outputs,
    targets: Array,
    *,
    mask: Array | None = None,
    label_smoothing: float = 0.0,
    class_weights: Array | None = None,
    reduction: Reduction = "mean",
) -> Array | Masked:
    """The mean of `-Σ w y log softmax(logits)`, for `logits` `[..., C]`.

    `targets` are ids `[...]`, of which one out of range gives NaN, or distributions y, `[..., C]`.
    `label_smoothing` is the fraction of y spread evenly over the classes. The mean is over positions,
    whatever the `class_weights` w.
    """
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, but is {label_smoothing}.")
    values, y, counted, in_range = _class_targets(logits, targets, mask, filler=0)
    if values.shape[-1] == 1 and targets.ndim == values.ndim:
        raise ValueError("cross_entropy over one logit is always 0. Use binary_cross_entropy.")
    if targets.ndim < values.ndim and class_weights is None:
        losses = _cross_entropy_of_ids(values, choose(in_range, targets).astype(jnp.int32), label_smoothing)
        return _reduce(jnp.where(in_range, losses, jnp.nan), counted, reduction)
    if label_smoothing:
        y = (1 - label_smoothing) * y + label_smoothing / values.shape[-1]
    if class_weights is not None:
        y = y * jnp.broadcast_to(class_weights, y.shape)
    shifted = values - lax.stop_gradient(values).max(-1, keepdims=True)
    # A class whose y is 0 may have a logit of -inf.
    picked = (y * jnp.where((y == 0) & jnp.isneginf(shifted), 0, shifted)).sum(-1)
    losses = y.sum(-1) * jnp.log(jnp.exp(shifted).sum(-1)) - picked
    return _reduce(jnp.where(in_range, losses, jnp.nan), counted, reduction)


@partial(jax.jit, static_argnames="reduction")
@check("... C: float")
def cross_entropy_of_probabilities(
    probabilities: Outputs, targets: Array, *, mask: Array | None = None, reduction: Reduction = "mean"
) -> Array | Masked:
    """The mean of `-Σ y ln p`, with `targets` as for `cross_entropy`. Nothing is normalised."""
    p, y, counted, in_range = _class_targets(probabilities, targets, mask, filler=1)
    return _reduce(jnp.where(in_range, -_times_log(y, p).sum(-1), jnp.nan), counted, reduction)


@jax.jit
@check("... C: float")
def cross_entropy_signal(probabilities: Outputs, targets: Array, *, mask: Array | None = None) -> Array:
    """Return `(p - y) / count`: the gradient of `cross_entropy` at the logits, if each y sums to 1."""
    p, y, counted, in_range = _class_targets(probabilities, targets, mask, filler=0)
    signal = choose(counted, choose(in_range, p - y, jnp.nan)) / jnp.maximum(counted.sum(), 1)
    return signal if targets.ndim < p.ndim else jnp.where(jnp.isnan(targets), 0, signal)


@partial(jax.jit, static_argnames="reduction")
@check("...: float", "...")
def binary_cross_entropy(
    logits: Outputs, targets: Array, *, mask: Array | None = None, reduction: Reduction = "mean"
) -> Array | Masked:
    """The mean of `-y ln σ(x) - (1 - y) ln(1 - σ(x))` over the elements. A y outside 0 to 1 gives NaN."""
    return _elementwise(_of_fractions(optax.sigmoid_binary_cross_entropy), logits, targets, mask, reduction)


@partial(jax.jit, static_argnames="reduction")
@check("...: float", "...")
def binary_cross_entropy_of_probabilities(
    probabilities: Outputs, targets: Array, *, mask: Array | None = None, reduction: Reduction = "mean"
) -> Array | Masked:
    """The mean of `-y ln p - (1 - y) ln(1 - p)` over the elements. A y outside 0 to 1 gives NaN.

    A wrong answer whose p has rounded to 0 or 1 costs infinity, so train on logits where you have them.
    """
    loss = _of_fractions(lambda p, y: -_times_log(y, p) - _times_log(1 - y, 1 - p))
    return _elementwise(loss, probabilities, targets, mask, reduction)


@partial(jax.jit, static_argnames="reduction")
@check("...: float", "...")
def squared_error(
    predictions: Outputs, targets: Array, *, mask: Array | None = None, reduction: Reduction = "mean"
) -> Array | Masked:
    """The mean of `e² / 2` over the elements, where e is `predictions - targets`."""
    return _elementwise(optax.l2_loss, predictions, targets, mask, reduction)


@partial(jax.jit, static_argnames="reduction")
@check("...: float", "...", "")
def huber_loss(
    predictions: Outputs,
    targets: Array,
    delta: ArrayLike = 1.0,
    *,
    mask: Array | None = None,
    reduction: Reduction = "mean",
) -> Array | Masked:
    """The mean of `e² / 2` where `|e| ≤ δ`, and of `δ(|e| - δ / 2)` elsewhere. δ must be above 0."""
    delta = jnp.where(jnp.asarray(delta) > 0, delta, jnp.nan)
    return _elementwise(partial(optax.huber_loss, delta=delta), predictions, targets, mask, reduction)


@partial(jax.jit, static_argnames="reduction")
def quantile_loss(
    predictions: Outputs,
    targets: Array,
    quantiles: ArrayLike = 0.5,
    *,
    mask: Array | None = None,
    reduction: Reduction = "mean",
) -> Array | Masked:
    """The mean of `max(q e, (q - 1) e)`, where e is `targets - predictions` and q is from 0 to 1.

    With `quantiles` `[Q]`, the predictions have one more axis than the targets: `[..., Q]`.
    """
    q, values = jnp.asarray(quantiles), unmask(predictions)[0]
    chex.assert_type(values, float)
    chex.assert_rank(q, {0, 1})
    chex.assert_shape(values, (*targets.shape, *q.shape))
    q = jnp.broadcast_to(jnp.where((q >= 0) & (q <= 1), q, jnp.nan), values.shape)
    targets = jnp.broadcast_to(targets[..., None], values.shape) if targets.ndim < q.ndim else targets

    def pinball(x: Array, y: Array) -> Array:
        return (y - x) * (q.astype(x.dtype) - (y < x))

    return _elementwise(pinball, predictions, targets, mask, reduction)


def _cross_entropy_of_ids(logits: Array, ids: Array, smoothing: float) -> Array:
    def plain(logits: Array, ids: Array) -> Array:
        logs = jax.nn.log_softmax(logits)
        named = jnp.take_along_axis(logs, ids[..., None], -1, mode="clip")[..., 0]
        return -((1 - smoothing) * named + smoothing * logs.mean(-1)) if smoothing else -named

    return dispatch(plain, partial(cross_entropy_kernels, smoothing), logits, ids)


def _times_log(y: Array, p: Array) -> Array:
    """`y ln p`, which is 0, with a finite gradient, where both are 0."""
    return y * jnp.log(jnp.where((y == 0) & (p == 0), 1, p))


def _of_fractions(loss: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda x, y: jnp.where((y >= 0) & (y <= 1), loss(x, y), jnp.nan)


def _counted(shape: tuple[int, ...], *masks: Array | None) -> Array:
    counted = jnp.ones(shape, bool)
    for mask in masks:
        if mask is not None:
            chex.assert_type(mask, jnp.bool_)
            chex.assert_shape(mask, shape[: max(mask.ndim, 1)])
            counted = choose(mask, counted)
    return counted


def _class_targets(
    outputs: Outputs, targets: Array, mask: Array | None, filler: float
) -> tuple[Array, Array, Array, Array]:
    """Outputs and target distributions that are safe where they do not count; where they do; valid ids."""
    values, padding = unmask(outputs)
    values, positions = widen(values), values.shape[:-1]
    counted = _counted(positions, padding, mask)
    if targets.ndim == values.ndim:
        chex.assert_type(targets, float, custom_message="Distributions are float, and ids have no class axis")
        chex.assert_shape(targets, values.shape)
        counted &= ~jnp.isnan(targets).all(-1)
        y, in_range = jnp.where(jnp.isnan(targets), 0, targets), jnp.ones(positions, bool)
    else:
        chex.assert_type(targets, jnp.integer)
        chex.assert_shape(targets, positions)
        ids = targets.astype(jnp.result_type(jnp.int32, targets))
        # A comparison fuses into its neighbours, where a gather's gradient is a scatter into zeros.
        y = lax.broadcasted_iota(ids.dtype, values.shape, ids.ndim) == ids[..., None]
        in_range = (ids >= 0) & (ids < values.shape[-1])
    return choose(counted, values, filler), choose(counted, y.astype(values.dtype)), counted, in_range


def _elementwise(
    loss: Callable[[Array, Array], Array],
    outputs: Outputs,
    targets: Array,
    mask: Array | None,
    reduction: str,
) -> Array | Masked:
    values, padding = unmask(outputs)
    values = widen(values)
    targets = targets.astype(values.dtype)
    counted = _counted(values.shape, padding, mask) & ~jnp.isnan(targets)
    return _reduce(loss(choose(counted, values, 0.5), choose(counted, targets, 0.5)), counted, reduction)


def _reduce(losses: Array, counted: Array, reduction: str) -> Array | Masked:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', but is {reduction!r}.")
    each = Masked(choose(counted, losses), counted)
    return each if reduction == "none" else each.sum() if reduction == "sum" else each.mean()
