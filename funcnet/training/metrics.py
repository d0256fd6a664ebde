"""The metrics that a loss function gives beside its losses."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet.ops.masks import Masked, assert_mask, choose, unmask, widen
from funcnet.training.records import OWN_KEYS
from funcnet.util.errors import FuncnetError


def sum_metrics(metrics: object, real: Array) -> dict[str, Array]:
    """The `[sum, count]` of each over a device's `real` rows. A scalar counts once for each of those."""
    if not (isinstance(metrics, Mapping) and all(isinstance(name, str) for name in metrics)):
        raise FuncnetError("The loss function's third result must be a dict of names to metrics.")
    return {name: _summed(name, metric, real) for name, metric in metrics.items()}


def _summed(name: str, metric: Array | Masked, real: Array) -> Array:
    if name in OWN_KEYS:
        raise FuncnetError(f"The records have their own '{name}'. Give the loss function's another name.")
    values, mask = unmask(metric)
    is_array = isinstance(values, Array | np.ndarray | np.generic | int | float)
    if not is_array or jnp.shape(values)[:1] not in ((), real.shape):
        given = f"has the shape {jnp.shape(values)}" if is_array else f"is a {type(values).__name__}"
        raise FuncnetError(f"The metric '{name}' must be a scalar or an array [batch, ...], but {given}.")
    assert_mask(mask, jnp.shape(values)[: jnp.ndim(values if mask is None else mask)])
    values = widen(jnp.broadcast_to(values, jnp.shape(values) or real.shape))
    counted = choose(real, choose(mask, jnp.ones(values.shape, bool)))
    return jnp.stack([choose(counted, values).sum(), counted.sum()])
