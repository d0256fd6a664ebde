"""RMSProp as in Graves (2013), "Generating Sequences With Recurrent Neural Networks", equations 38 to 41."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike


class GravesRMSPropState(NamedTuple):
    count: Array  # type: ignore[assignment]  # optax's name for it, which hides tuple.count
    mean_square: optax.Updates
    mean: optax.Updates
    delta: optax.Updates


def graves_rmsprop(
    learning_rate: optax.ScalarOrSchedule = 2e-3,
    decay: ArrayLike = 0.95,
    momentum: ArrayLike = 0.9,
    weight_decay: ArrayLike = 0.0,
    eps: ArrayLike = 1e-4,
) -> optax.GradientTransformation:
    """Centred RMSProp with momentum. For a gradient g, with η, ρ, μ, λ and ε the arguments in order:

        n ← ρn + (1 - ρ)g²        m ← ρm + (1 - ρ)g
        Δ ← μΔ - ηg / √(n - m² + ε)        w ← w + Δ - ηλw

    The paper's ε suits a loss summed over time steps. For a mean loss use about 1e-8.
    The state is float32 or wider, whatever the weights are.
    """

    def init(params: optax.Params) -> GravesRMSPropState:
        def zeros() -> optax.Updates:
            return jax.tree.map(lambda w: jnp.zeros_like(w, jnp.result_type(w, jnp.float32)), params)

        return GravesRMSPropState(jnp.zeros((), jnp.int32), zeros(), zeros(), zeros())

    def update(
        gradients: optax.Updates, state: GravesRMSPropState, params: optax.Params | None = None
    ) -> tuple[optax.Updates, GravesRMSPropState]:
        rate = learning_rate(state.count) if callable(learning_rate) else learning_rate

        def blend(old: Array, new: Array) -> Array:
            return (decay * old + (1 - decay) * new).astype(old.dtype)

        def move(delta: Array, g: Array, n: Array, m: Array) -> Array:
            # Under a steady gradient, rounding takes n - m² below -ε.
            scale = jax.lax.rsqrt(jnp.maximum(n - m * m, 0) + eps)
            return (momentum * delta - rate * g * scale).astype(n.dtype)

        wide = jax.tree.map(lambda g, m: jnp.asarray(g, m.dtype), gradients, state.mean)
        mean_square = jax.tree.map(lambda n, g: blend(n, g * g), state.mean_square, wide)
        mean = jax.tree.map(blend, state.mean, wide)
        updates = delta = jax.tree.map(move, state.delta, wide, mean_square, mean)
        if params is not None:
            updates = jax.tree.map(lambda d, w: (d - rate * weight_decay * w).astype(d.dtype), delta, params)
        elif isinstance(weight_decay, jax.core.Tracer):
            # Its value is not known here, so NaN is the only way left to refuse.
            updates = jax.tree.map(lambda d: jnp.where(weight_decay == 0, d, jnp.nan), delta)
        elif weight_decay != 0:
            raise ValueError("graves_rmsprop with weight_decay needs the weights: pass params to update.")
        return updates, GravesRMSPropState(optax.safe_increment(state.count), mean_square, mean, delta)

    return optax.GradientTransformation(init, update)
