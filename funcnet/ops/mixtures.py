"""Mixtures of Gaussians with diagonal covariance."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from funcnet.ops.checks import check
from funcnet.ops.losses import Outputs, Reduction, _counted, _reduce
from funcnet.ops.masks import Masked, choose, unmask, widen


@partial(jax.jit, static_argnames="reduction")
@check("... K: float", "... K D: float", "... K D: float", "... D: number")
def mixture_density_loss(
    logits: Outputs,
    means: Array,
    log_deviations: Array,
    targets: Array,
    *,
    mask: Array | None = None,
    reduction: Reduction = "mean",
) -> Array | Masked:
    """The mean of `-ln Σₖ softmax(logits)ₖ Π N(targets; meansₖ, exp(log_deviationsₖ)²)`, over the positions.

    `logits` are `[..., K]`, `means` and `log_deviations` `[..., K, D]`, and `targets` `[..., D]`. Where some
    of the D targets are NaN, the density is that of the others.
    """
    logits, padding = unmask(logits)
    counted = _counted(logits.shape[:-1], padding, mask) & ~jnp.isnan(targets).all(-1)
    known = choose(counted, ~jnp.isnan(targets))[..., None, :]
    means, logs, targets = (
        jnp.where(known, widen(a), 0) for a in (means, log_deviations, targets[..., None, :])
    )
    z = (targets - means) * jnp.exp(-logs)
    densities = -jnp.where(known, z * z / 2 + logs + math.log(2 * math.pi) / 2, 0).sum(-1)
    weights = jax.nn.log_softmax(choose(counted, widen(logits)))
    return _reduce(-jax.nn.logsumexp(weights + densities, -1), counted, reduction)
