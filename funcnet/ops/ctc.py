"""Connectionist temporal classification: a loss for sequences whose labels are not aligned with them."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from jax import Array

from funcnet.ops.checks import check
from funcnet.ops.losses import Outputs, Reduction, _reduce
from funcnet.ops.masks import Masked, choose, unmask, widen


@partial(jax.jit, static_argnames=("blank", "reduction"))
@check("B T C: float", "B L: int", mask="B T: bool")
def ctc_loss(
    logits: Outputs,
    labels: Array,
    *,
    mask: Array | None = None,
    blank: int = 0,
    reduction: Reduction = "mean",
) -> Array | Masked:
    """The mean over rows of `-ln P(labels)`, summed over all alignments, by `optax.ctc_loss`.

    `labels` end with -1 as padding. A row needs a step for each label, and one more between equal
    neighbours. One with fewer steps, or none, does not count: its mask is False with `reduction="none"`.
    A label that is `blank`, or out of range, gives NaN.
    """
    values, padding = unmask(logits)
    steps = choose(mask, choose(padding, jnp.ones(values.shape[:2], bool)))
    real = labels >= 0
    needed = real.sum(1) + (real[:, 1:] & (labels[:, 1:] == labels[:, :-1])).sum(1)
    counted = steps.sum(1) >= jnp.maximum(needed, 1)
    valid = ((labels != blank) & (labels < values.shape[2])).all(1) & (real[:, 1:] <= real[:, :-1]).all(1)
    values = widen(choose(steps, values))
    losses = optax.ctc_loss(
        values, (~steps).astype(values.dtype), labels, (~real).astype(values.dtype), blank_id=blank
    )
    return _reduce(jnp.where(valid, losses, jnp.nan), counted, reduction)
