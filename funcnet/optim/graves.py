"""RMSProp as in Graves (2013), "Generating Sequences With Recurrent Neural Networks", equations 38 to 41."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from funcnet.ops.kernels.dispatch import dispatch
from funcnet.ops.kernels.graves import graves_kernels


class GravesRMSPropState(NamedTuple):
    count: Array  # type: ignore[assignment]  # optax's name for it, which hides tuple.count
    mean_square: optax.Updates
    mean: optax.Updates
    delta: optax.Updates


def _moved(settings: Array, n: Array, m: Array, delta: Array, g: Array) -> list[Array]:
    rate, decay, rest, momentum, eps = settings
    n, m = decay * n + rest * (g * g), decay * m + rest * g
    # Under a steady gradient, rounding takes n - m² below -ε.
    return [n, m, momentum * delta - rate * g * jax.lax.rsqrt(jnp.maximum(n - m * m, 0) + eps)]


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

        def move(n: Array, m: Array, delta: Array, gradient: Array) -> list[Array]:
            settings = jnp.array([rate, decay, 1 - decay, momentum, eps], n.dtype)
            arrays = (settings, n, m, delta, jnp.asarray(gradient, n.dtype))
            return dispatch(_moved, partial(graves_kernels, arrays[1:]), *arrays, reversible=False)

        moved = jax.tree.map(move, *state[1:], gradients)
        mean_square, mean, delta = (
            jax.tree.map(lambda _, found, place=place: found[place], state.mean, moved) for place in range(3)
        )
        updates = delta
        if params is not None:
            updates = jax.tree.map(lambda d, w: (d - rate * weight_decay * w).astype(d.dtype), delta, params)
        elif isinstance(weight_decay, jax.core.Tracer):
            # Its value is not known here, so NaN is the only way left to refuse.
            updates = jax.tree.map(lambda d: jnp.where(weight_decay == 0, d, jnp.nan), delta)
        elif weight_decay != 0:
            raise ValueError("graves_rmsprop with weight_decay needs the weights: pass params to update.")
        return updates, GravesRMSPropState(optax.safe_increment(state.count), mean_square, mean, delta)

    return optax.GradientTransformation(init, update)
