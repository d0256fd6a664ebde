"""The losses that `training.loss` can name."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from funcnet import ops
from funcnet.ops.masks import Masked, choose, unmask, widen
from funcnet.util.errors import SettingError
from funcnet.util.registry import Named, Registry
from funcnet.util.settings import require

LOSSES: Registry[type["Loss"]] = Registry("loss")


@dataclasses.dataclass(frozen=True)
class Loss(Named):
    """`function(outputs, targets, **options)`, which gives a loss for each target or example."""

    registry = LOSSES

    def __call__(self, outputs: Array | Masked, targets: Array) -> Masked:
        """The function never sees padding or a missing target, which is NaN or a negative id."""
        values, padding = unmask(outputs)
        known = targets >= 0 if jnp.issubdtype(targets.dtype, jnp.integer) else ~jnp.isnan(targets)
        counted = choose(padding, known)
        losses = self.call(choose(counted, widen(values)), choose(counted, targets))
        if not (shape := jnp.shape(losses)) or shape != counted.shape[: len(shape)]:
            problem = f"{self.name} must give a loss for each target, {list(counted.shape)}, not a mean."
            raise SettingError("training.loss", f"{problem} It gave {list(shape)}.")
        counted = counted.any(tuple(range(losses.ndim, counted.ndim)))
        return Masked(choose(counted, losses), counted)


def add_loss(function: Callable[..., Array], name: str) -> None:
    LOSSES.add(name, Loss.from_function(function, name, 2), function)


def squared(outputs: Array, targets: Array) -> Array:
    """Half the squared error."""
    return optax.l2_loss(outputs, targets)


def absolute(outputs: Array, targets: Array) -> Array:
    """The absolute error."""
    return jnp.abs(outputs - targets)


def huber(outputs: Array, targets: Array, delta: float = 1.0) -> Array:
    """Squared up to an error of `delta` deviations, and absolute beyond."""
    require(delta > 0, "training.loss.delta", f"must be above 0, but is {delta}.")
    return optax.huber_loss(outputs, targets, delta=delta)


for _function in (squared, absolute, huber):
    add_loss(_function, _function.__name__)
FOR_NUMBERS = tuple(LOSSES)
SQUARED = LOSSES["squared"]()


def for_labels(loss: Loss | None, smoothing: float = 0.0) -> Loss | None:
    """The user's own loss, if any. `squared` stands for the usual loss of any target."""
    if loss is None or loss == SQUARED:
        return None
    require(loss.name not in FOR_NUMBERS, "training.loss", "does not apply, as the target is not a number.")
    require(
        not smoothing, "training.label_smoothing", f"is for cross-entropy. With {loss.name}, set it to 0."
    )
    return loss


def id_losses(
    loss: Loss | None,
    logits: Array | Masked,
    ids: Array,
    mask: Array | None = None,
    smoothing: float = 0.0,
    weights: np.ndarray | None = None,
) -> Masked:
    """Of classes, tags or tokens, where `mask` holds: the user's `loss`, or else cross-entropy."""
    if loss is None:
        return ops.cross_entropy(
            logits, ids, mask=mask, label_smoothing=smoothing, class_weights=weights, reduction="none"
        )
    losses = loss(logits, choose(mask, ids, -1))
    return losses if weights is None else Masked(losses.values * jnp.asarray(weights)[ids], losses.mask)
