"""The forecast under the network: an average of exponential smoothing models, by how well each fits.

It is a function of the history alone, so it serves any origin of any series, and has nothing to train.
"""

import itertools
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet import ops
from funcnet.util.types import PyTree

_ALPHAS = (0.02, 0.1, 0.3, 0.6, 1.0)
# beta / alpha, phi, and the part of the history's slope to start with: none, Theta's, a drift, a damped one.
_TRENDS = ((0, 1, 0), (0, 1, 0.5), (0, 1, 1), (0.4, 0.95, 1))
_GAMMAS = (0, 0.35)
_SHARPNESS = 20  # a model with 5% more error gets 1/e of the weight
_MOST_HARMONICS = 360
_FARTHEST_ZERO = 200  # deviations; beyond, products are sums in all but their rounding
_TINY = 1e-12


class Smoothed(NamedTuple):
    """Each is `[batch, steps, targets]`."""

    forecast: PyTree
    spread: PyTree  # the deviation of its error
    usual: PyTree  # the present level with its seasons, over the context and the horizon


class _Bank(NamedTuple):
    """Models of one kind of season. The last axis is the model."""

    forecasts: Array
    variances: Array
    usual: Array
    misfit: Array  # the logarithm of the error one step ahead


@partial(jax.jit, static_argnames=("periods", "context", "horizon"))
def smooth(history: Array, zero: Array, periods: tuple[int, ...], context: int, horizon: int) -> Smoothed:
    """`history` is `[batch, steps, targets]` in whole periods, with NaN for no value.

    `zero` `[batch, targets]` is where 0 lies on its scale, or -inf if a series has been negative.
    """
    x, zero = history.swapaxes(1, 2).reshape(-1, history.shape[1]), zero.reshape(-1, 1)
    real = ~jnp.isnan(x)
    x, counted = jnp.where(real, x, 0), real.astype(x.dtype)
    centre = _mean(x, counted)
    positive = ((x > zero + 1e-4) | ~real).all(1, keepdims=True) & (centre - zero < _FARTHEST_ZERO)
    positive &= centre > zero
    zero = jnp.where(positive, zero, centre - 1)
    size = centre - zero

    sums = _bank(x - centre, counted, periods, context, horizon, multiplicative=False)
    ratios = jnp.where(positive & real, (x - zero) / size, 1)
    products = _bank(ratios, counted, periods, context, horizon, multiplicative=True)
    misfits = [sums.misfit, jnp.where(positive, products.misfit + jnp.log(size), 1e4)]
    weights = jax.nn.softmax(-_SHARPNESS * jnp.concatenate(misfits, 1))[:, None]

    def joined(of_sums: Array, of_products: Array) -> Array:
        return jnp.concatenate([of_sums, (of_products - 1) * size[..., None]], 2) + centre[..., None]

    forecasts = joined(sums.forecasts, products.forecasts)
    forecast = (weights * forecasts).sum(2)
    variances = jnp.concatenate([sums.variances, products.variances * size[..., None] ** 2], 2)
    variance = (weights * (variances + (forecasts - forecast[..., None]) ** 2)).sum(2)
    spread = jnp.where(counted.sum(1, keepdims=True) > 1, jnp.sqrt(variance), 1)
    usual = (weights * joined(sums.usual, products.usual)).sum(2)
    return Smoothed(
        *(a.reshape(-1, history.shape[2], a.shape[1]).swapaxes(1, 2) for a in (forecast, spread, usual))
    )


def _models(periods: tuple[int, ...]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Their parameters, and the part of the slope that each starts with."""
    grid = itertools.product(_ALPHAS, _TRENDS, _GAMMAS if periods else (0,))
    alpha, beta, phi, drift, gamma = np.array([(a, *trend, g) for a, trend, g in grid], np.float32).T
    gammas = np.tile(gamma * (1 - 0.8 * alpha) / max(len(periods), 1), (len(periods), 1))
    return {"alpha": alpha, "beta": alpha * beta, "phi": phi, "gamma": gammas}, drift


def _bank(
    x: Array, counted: Array, periods: tuple[int, ...], context: int, horizon: int, multiplicative: bool
) -> _Bank:
    (params, drift), steps = _models(periods), x.shape[1]
    count, ranks = counted.sum(1, keepdims=True), counted.cumsum(1)
    scaled, unscaled = (jnp.log, jnp.exp) if multiplicative else (jnp.asarray, jnp.asarray)

    seasons, seasonal, fitted = [], jnp.zeros((x.shape[0], steps + horizon), x.dtype), 2 + 0 * count
    for period in periods:
        season, freedom = _season(scaled(x) - seasonal[:, :steps], counted, period)
        seasonal += jnp.tile(season, (1, -(-(steps + horizon) // period)))[:, : steps + horizon]
        seasons.append(jnp.repeat(unscaled(season)[..., None], len(drift), 2))
        fitted += freedom
    adjusted = unscaled(scaled(x) - seasonal[:, :steps])

    # Each model starts from a level that it could have smoothed backwards from the first values.
    trend = _line(adjusted, counted)[1] * (count > 3) * drift[None]
    alphas, which = np.unique(params["alpha"], return_inverse=True)
    decay = np.log(1 - np.minimum(alphas, 0.9))[None, None]
    early = counted[..., None] * jnp.exp(decay * jnp.maximum(ranks - 1, 0)[..., None])
    start, lag = (
        _mean(a[..., None], early)[:, 0, which] for a in (adjusted, (ranks > 0).astype(x.dtype).cumsum(1))
    )
    level = jnp.maximum(start - lag * trend, start / 10) if multiplicative else start - lag * trend

    predictions = ops.exponential_smoothing(
        params, x, level, trend, seasons, mask=counted > 0, horizon=horizon, multiplicative=multiplicative
    )
    before, forecasts = predictions[:, :steps], predictions[:, steps:]
    errors = x[..., None] - before
    if multiplicative:  # its errors grow with the level
        errors, forecasts = 2 * errors / (before + x[..., None]), jnp.minimum(forecasts, 1e6)
    variance = _mean(errors**2, (counted * (ranks > 1))[..., None]) + _TINY
    misfit = jnp.log(variance[:, 0]) / 2 + (_mean(jnp.log(x), counted) if multiplicative else 0)
    # What was fitted to the history flatters its errors, and is itself in error.
    variance *= ((count + fitted) / jnp.maximum(count - fitted, count / 3 + 1))[..., None]
    variances = variance * _growth(params, periods, horizon)[None] * (forecasts**2 if multiplicative else 1)
    pattern = unscaled(seasonal[:, steps - context :] - seasonal[:, steps : steps + 1])[..., None]
    usual = forecasts[:, :1] * pattern if multiplicative else forecasts[:, :1] + pattern
    return _Bank(forecasts, variances, usual, misfit)


def _growth(params: dict[str, np.ndarray], periods: tuple[int, ...], horizon: int) -> np.ndarray:
    """The variance of each step ahead over that of the first, `[horizon, models]`."""
    lags = np.arange(1, horizon)[:, None]
    effects = params["alpha"] + params["beta"] * np.cumsum(params["phi"] ** lags, 0)
    effects += sum(
        gamma * (lags % period == 0) for gamma, period in zip(params["gamma"], periods, strict=True)
    )
    return np.cumsum(np.pad(effects**2, ((1, 0), (0, 0)), constant_values=1), 0, dtype=np.float32)


def _season(x: Array, counted: Array, period: int) -> tuple[Array, Array]:
    """By classical decomposition, with each harmonic shrunk by its noise; and how many numbers that fits."""
    cycles, count = x.shape[1] // period, counted.sum(1, keepdims=True)
    by_cycle, season = counted.reshape(-1, cycles, period), jnp.zeros_like(x[:, :period])
    for _ in range(3):  # at the ends, a moving average is right only once the season is out
        adjusted = x - jnp.tile(season, (1, cycles))
        line = _line(adjusted, counted)[0]
        rest = (x - line - _moving_average(adjusted - line, counted, period)).reshape(-1, cycles, period)
        season = _mean(rest, by_cycle)[:, 0]
        season -= season.mean(1, keepdims=True)
    spare = count - period - count / period
    noise = ((rest - season[:, None]) ** 2 * by_cycle).sum(1).sum(1, keepdims=True) / jnp.maximum(spare, 1)
    noise *= period / jnp.maximum(count, 1)

    harmonics = np.arange(1, min(period // 2, _MOST_HARMONICS) + 1)
    sizes = np.where(2 * harmonics == period, 1, 2).astype(np.float32)[None]
    angles = 2 * np.pi * np.outer(np.arange(period), harmonics) / period
    basis = (np.stack([np.cos(angles), np.sin(angles)]) * np.sqrt(sizes / period)).astype(np.float32)
    parts = jnp.einsum("bp,cph->bch", season, basis, precision="highest")
    power = ((parts**2).sum(1) / sizes + (season**2).sum(1, keepdims=True) / (period - 1)) / 2
    kept = jnp.maximum(1 - noise / (power + _TINY), 0) * (spare >= max(period / 4, 2))
    season = jnp.einsum("bch,cph->bp", parts * kept[:, None], basis, precision="highest")
    return season, (kept * sizes).sum(1, keepdims=True)


def _mean(x: Array, weights: Array) -> Array:
    return (x * weights).sum(1, keepdims=True) / jnp.maximum(weights.sum(1, keepdims=True), _TINY)


def _line(x: Array, counted: Array) -> tuple[Array, Array]:
    """By least squares, and its slope."""
    time = jnp.arange(x.shape[1], dtype=x.dtype)[None]
    time -= _mean(time, counted)
    slope = _mean(time * x, counted) / jnp.maximum(_mean(time**2, counted), _TINY)
    return _mean(x, counted) + slope * time, slope


def _moving_average(x: Array, counted: Array, period: int) -> Array:
    """Centred, so with half of each end if the period is even."""

    def total(values: Array) -> Array:
        sums, steps = jnp.pad(values, ((0, 0), (period // 2 + 1, period // 2))).cumsum(1), x.shape[1]
        whole = sums[:, -steps:] - sums[:, :steps]
        return whole if period % 2 else (whole + sums[:, period:-1] - sums[:, 1 : steps + 1]) / 2

    return total(x * counted) / jnp.maximum(total(counted), 0.5)
