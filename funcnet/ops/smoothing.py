"""Exponential smoothing: Holt-Winters' method with a damped trend and any number of seasons."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from funcnet.ops.checks import check
from funcnet.ops.masks import choose

_PARAMS = {"alpha": "K", "beta": "K", "phi": "K", "gamma": "S K"}
Carry = tuple[Array, Array, list[Array], list[Array]]


@partial(jax.jit, static_argnames=("horizon", "multiplicative"))
@check(_PARAMS, "B T: float", "B K", "B K", mask="B T: bool")
def exponential_smoothing(
    params: Mapping[str, Array],
    x: Array,
    level: Array,
    trend: Array,
    seasons: Sequence[Array] = (),
    *,
    mask: Array | None = None,
    horizon: int = 0,
    multiplicative: bool = False,
) -> Array:
    """K models' predictions of each step of `x` `[B, T]` from those before it, `[B, T + horizon, K]`.

    With `p = level + phi·trend`, the prediction is `p + Σ seasons`, and its error e updates
    `level = p + alpha·e`, `trend = phi·trend + beta·e`, and each season's current entry by `gamma·e`.
    If `multiplicative`, it is `p · Π seasons`, and each update divides e by the other factors. `x` should
    then be positive, and so that the level stays so, the trend takes at most half of it in a step.

    `params` holds `alpha`, `beta` and `phi` `[K]`, and `gamma` `[S, K]`. `level` and `trend` `[B, K]` are
    those before a row's first real step, and each of the S `seasons` is `[B, period, K]`, from step 0.
    Where `mask` is False, and in the `horizon` steps after the end, time goes on with e = 0.
    """
    chex.assert_axis_dimension(params["gamma"], 0, len(seasons))
    chex.assert_shape(list(seasons), (level.shape[0], None, level.shape[1]))
    alpha, beta, phi, gamma = (params[name].astype(x.dtype)[..., None, :] for name in _PARAMS)

    def step(carry: Carry, now: tuple[Array, ...]) -> tuple[Carry, Array]:
        (level, trend, seasons, current), (time, value, real, begun) = carry, now
        trend = jnp.where(begun, phi * trend, trend)
        trend = jnp.maximum(trend, -level / 2) if multiplicative else trend
        level = jnp.where(begun, level + trend, level)
        prediction = reduce(jnp.multiply if multiplicative else jnp.add, current, level)
        error = jnp.where(real, value - prediction, 0)

        def error_of(own: int) -> Array:
            others = [part for n, part in enumerate([level, *current]) if n != own and multiplicative]
            return error / jnp.maximum(reduce(jnp.multiply, others), 1e-6) if others else error

        seasons = [
            lax.dynamic_update_index_in_dim(s, current[n] + gamma[n] * error_of(n + 1), time % s.shape[0], 0)
            for n, s in enumerate(seasons)
        ]
        # Read after the write and carried, or else XLA copies every season at every step.
        following = [lax.dynamic_index_in_dim(s, (time + 1) % s.shape[0], keepdims=False) for s in seasons]
        return (level + alpha * error_of(0), trend + beta * error_of(0), seasons, following), prediction

    real = jnp.pad(jnp.ones(x.shape, bool) if mask is None else mask, ((0, 0), (0, horizon)))
    rows = choose(real, jnp.pad(x, ((0, 0), (0, horizon)))), real, real.astype(jnp.int32).cumsum(1) > 0
    by_step = [season.astype(x.dtype).swapaxes(0, 1) for season in seasons]
    start = level.astype(x.dtype), trend.astype(x.dtype), by_step, [season[0] for season in by_step]
    steps = jnp.arange(real.shape[1]), *(row.T[..., None] for row in rows)
    return lax.scan(step, start, steps)[1].swapaxes(0, 1)
