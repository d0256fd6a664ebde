"""The forecasting model around the user's body."""

import dataclasses
from functools import partial
from statistics import NormalDist

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet.layers import Context, Dense, Flatten, Layer, Params, Sequential, State
from funcnet.layers.container import Wiring
from funcnet.util.types import PyTree

_SMALLEST_VARIANCE = 1e-5  # of a window, against the series' 1
_LEAST_UNIT = 0.05  # of errors, against the series' deviation
_CONSTANT = 1e-4  # a window that varies less, against that deviation, gets no correction
_NAIVE_GAIN = 3.0  # so that a few weights move as far as an optimizer takes the many


@dataclasses.dataclass(frozen=True)
class Naive(Layer):
    """A learnt mix of a window's last value and its last season, `[rows, horizon]`."""

    horizon: int
    season: int
    start: tuple[float, float]

    def build(self, key: Array, x: PyTree, context: Context) -> tuple[Params, State]:
        return {"scale": jnp.array(self.start, jnp.float32) / _NAIVE_GAIN}, {}

    def forward(self, params: Params, state: State, x: PyTree, context: Context) -> tuple[PyTree, State]:
        last, seasonal = _NAIVE_GAIN * params["scale"]
        repeated = jnp.tile(x[:, -self.season :, 0], (1, -(-self.horizon // self.season)))
        return last * x[:, -1:, 0] + seasonal * repeated[:, : self.horizon], state


@dataclasses.dataclass(frozen=True, kw_only=True)
class Forecaster(Sequential):
    """Gives `[batch, horizon, targets, 1 + quantiles]`: a point forecast, and the quantiles.

    What is known in advance has an effect on each step, which is taken off the history and added to the
    forecast. Each target's remaining window is forecast by itself, with weights that all share: by a
    linear map, plus a head on what `layers` make of it, `[rows, context, 1 + past covariates]`.
    """

    horizon: int
    season: int
    naive: tuple[float, float]
    targets: int
    quantiles: tuple[float, ...]
    normalize: bool
    knows_future: bool

    def _own_parts(self, context: Context) -> dict[str, Layer]:
        def output(size: int) -> Layer:
            return Dense(size, weights_init="zeros")

        width = self.horizon * (1 + len(self.quantiles))
        parts = {
            "naive": Naive(self.horizon, self.season, self.naive),
            "linear": Sequential([Flatten(), output(width)]),
        }
        if self.layers:
            parts["head"] = Sequential([Flatten(), output(width)])
        if self.knows_future:
            parts["effects"] = Sequential([Dense(32, activation="relu"), output(self.targets)])
        return parts

    def forward(self, params: Params, state: State, x: PyTree, context: Context) -> tuple[PyTree, State]:
        context = context._with_rows_repeated(self.targets)
        return super().forward(params, state, x, context)

    def connect(self, wiring: Wiring, x: PyTree) -> PyTree:
        effects = wiring.run("effects", x["known"]) if self.knows_future else None
        windows, centre, spread = wiring.call(self._windows, x["history"], x["past"], effects)
        terms = [wiring.run("linear", windows)]
        if self.layers:
            terms.append(wiring.run("head", super().connect(wiring, windows)))
        return wiring.call(self._forecasts, terms, wiring.run("naive", windows), centre, spread, effects)

    def _windows(self, history: Array, past: Array, effects: Array | None) -> tuple[Array, Array, Array]:
        if effects is not None:
            history = history - effects[:, : -self.horizon]
        own = _by_row(history)
        centre, spread = jnp.zeros_like(own[:, :1]), jnp.ones_like(own[:, :1])
        if self.normalize:
            centre = own.mean(1, keepdims=True)
            spread = jnp.sqrt(jnp.square(own - centre).mean(1, keepdims=True) + _SMALLEST_VARIANCE)
        # Covariates share the window's scale, so that their effect comes out the same in every window.
        others = jnp.repeat(past - past.mean(1, keepdims=True) * self.normalize, self.targets, 0)
        return (
            jnp.concatenate([(own - centre) / spread, others / jnp.maximum(spread, 0.1)], 2),
            centre,
            spread,
        )

    def _forecasts(
        self, terms: list[Array], naive: Array, centre: Array, spread: Array, effects: Array | None
    ) -> Array:
        outputs = sum(terms[1:], terms[0]).reshape(naive.shape[0], self.horizon, -1)
        point = (outputs[..., :1] + naive[..., None]) * spread + centre
        # Each quantile starts where a normal error of half the window's spread would put it.
        start = normal_quantiles(self.quantiles)[None, None] / 2
        margins = in_order(outputs[..., 1:] + start) * jax.lax.stop_gradient(spread)
        both = jnp.concatenate([point, jax.lax.stop_gradient(point) + margins], 2)
        forecasts = both.reshape(-1, self.targets, *both.shape[1:]).swapaxes(1, 2)
        if effects is None:
            return forecasts
        ahead = effects[:, -self.horizon :, :, None]
        return forecasts + jnp.where(
            np.arange(both.shape[2])[None, None, None] == 0, ahead, jax.lax.stop_gradient(ahead)
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Corrector(Forecaster):
    """Adds a correction, which starts at zero, to the smoothing's forecast and to its normal quantiles.

    It reads how the window departs from the smoothing's level and seasons, and `layers` read the window
    itself too: `[rows, context, 2 + past covariates]`. Beside the `forecasts`, it gives the `zero` that they
    must not go below, and the `unit` of their errors.
    """

    trust: float  # the correction's weight, outside training

    def connect(self, wiring: Wiring, x: PyTree) -> PyTree:
        effects = wiring.run("effects", x["known"]) if self.knows_future else None
        windows, flat, size, ahead = wiring.call(self._departures, x, effects)
        terms = [wiring.run("linear", flat)]
        if self.layers:
            terms.append(wiring.run("head", Sequential.connect(self, wiring, windows)))
        correct = partial(self._corrected, 1 if wiring.context.train else self.trust)
        return wiring.call(correct, x, terms, wiring.run("naive", windows), size, ahead)

    def _departures(self, x: dict[str, Array], effects: Array | None) -> tuple[Array, Array, Array, Array]:
        history, usual, forecast, spread = (_by_row(x[n]) for n in ("history", "usual", "forecast", "spread"))
        real, steps = ~jnp.isnan(history), history.shape[1]
        history = jnp.where(real, history, usual[:, :steps])
        departures, trend = history - usual[:, :steps], forecast - usual[:, steps:]
        size = jnp.sqrt((departures**2).mean(1, keepdims=True) + (spread**2).mean(1, keepdims=True))
        ahead, varies = jnp.zeros_like(forecast), size > _CONSTANT
        if effects is not None:  # the level holds their mean, and a constant series has shown none
            effects = _by_row(effects - effects[:, :steps].mean(1, keepdims=True))
            effects *= jnp.where(varies, jnp.minimum(100 * size, 1), 0)
            departures, ahead = departures - jnp.where(real, effects[:, :steps], 0), effects[:, steps:]
        past = x["past"]
        if self.normalize:
            history, past = history - history.mean(1, keepdims=True), past - past.mean(1, keepdims=True)
            history /= jnp.sqrt((history**2).mean(1, keepdims=True) + size**2)
        others = jnp.repeat(past, self.targets, 0) / jnp.maximum(size, 0.1)
        windows = jnp.concatenate([departures / size, history, others], 2)
        flat = jnp.concatenate([windows.reshape(windows.shape[0], -1), (trend / size)[..., 0]], 1)
        return windows, flat, jnp.where(varies, size, 0), ahead

    def _corrected(
        self, weight: float, x: dict[str, Array], terms: list[Array], naive: Array, size: Array, ahead: Array
    ) -> dict[str, Array]:
        outputs = weight * sum(terms[1:], terms[0]).reshape(naive.shape[0], self.horizon, -1)
        point = _by_row(x["forecast"]) + outputs[..., :1] * size + weight * (naive[..., None] * size + ahead)
        margins = in_order(outputs[..., 1:] + normal_quantiles(self.quantiles)[None, None]) * _by_row(
            x["spread"]
        )
        both = jnp.concatenate([point, jax.lax.stop_gradient(point) + margins], 2)
        forecasts = both.reshape(-1, self.targets, *both.shape[1:]).swapaxes(1, 2)
        return {"forecasts": forecasts, "zero": x["zero"], "unit": error_unit(x["spread"])}


def normal_quantiles(quantiles: tuple[float, ...]) -> np.ndarray:
    return np.array(list(map(NormalDist().inv_cdf, quantiles)), np.float32)


def error_unit(spread: Array) -> Array:
    """The smoothing's usual error, `[batch, 1, targets]`, so that a calm series counts as a wild one does."""
    return ((spread**2).mean(1, keepdims=True) + _LEAST_UNIT**2) ** 0.5


def _by_row(x: Array) -> Array:
    """`[batch, steps, targets]` as `[rows, steps, 1]`."""
    return x.swapaxes(1, 2).reshape(-1, x.shape[1], 1)


def in_order(x: Array) -> Array:
    """Sorted along the last axis, by a sorting network. `jnp.sort`'s gradient would be a scatter-add.

    Ranks would not do: XLA may compute a value twice with different rounding, and two then tie.
    """
    items = [x[..., n : n + 1] for n in range(x.shape[-1])]
    for turn in range(len(items)):
        for n in range(turn % 2, len(items) - 1, 2):
            items[n : n + 2] = jnp.minimum(*items[n : n + 2]), jnp.maximum(*items[n : n + 2])
    return jnp.concatenate(items, -1) if items else x
