"""What held-out origins say: how much of the network's correction to keep, and where the quantiles lie."""

from collections.abc import Callable, Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet.tasks.core.predictor import Calibration
from funcnet.tasks.forecast.model import error_unit, in_order, normal_quantiles
from funcnet.util.types import PyTree

_WEIGHTS = np.linspace(0, 1, 11)
_WEIGHT_VARIANCE = 0.1  # before any evidence
# By size, so that of equally good ones the least is found.
_SHIFTS = np.array(sorted(np.sinh(np.linspace(-4, 4, 81)) / 5, key=abs))
# Independent errors at which a shift counts half: against none, and a step's own against that of all steps.
_HALF_BELIEVED, _HALF_OWN = 20, 200

Inputs = Mapping[str, PyTree]


def apply_calibration(
    calibration: Calibration, forecasts: Array, x: Inputs, quantiles: tuple[float, ...]
) -> Array:
    if "weight" in calibration:
        smoothed = smoothed_quantiles(x, quantiles)
        forecasts = smoothed + calibration["weight"] * (forecasts - smoothed)
    if "shifts" not in calibration:
        return forecasts
    moved = in_order(forecasts[..., 1:] + calibration["shifts"][None, :, None] * _width(x)[..., None])
    return jnp.concatenate([forecasts[..., :1], moved], 3)


def smoothed_quantiles(x: Inputs, quantiles: tuple[float, ...]) -> Array:
    """What the model gives without its network."""
    places = normal_quantiles((0.5, *quantiles))[None, None, None]
    return x["forecast"][..., None] + x["spread"][..., None] * places


def _width(x: Inputs) -> Array:
    return x["spread"] if "spread" in x else x["history"].std(1, keepdims=True)


def fit_calibration(
    forecasts: np.ndarray,
    x: Inputs,
    truth: np.ndarray,
    independent: np.ndarray,
    quantiles: tuple[float, ...],
    loss: Callable[[np.ndarray, np.ndarray], np.ndarray],
    prior: float,
) -> Calibration:
    """`independent` is how many of the errors at each step ahead do not overlap, and `loss` a point's.

    `prior` is the correction's weight before any evidence.
    """
    found: Calibration = {}
    if "forecast" in x:
        unit = np.asarray(error_unit(x["spread"]))
        correction, error = ((a - x["forecast"]) / unit for a in (forecasts[..., 0], truth))
        best = _WEIGHTS[
            np.argmin([loss(w * correction + x["forecast"] / unit, truth / unit).sum() for w in _WEIGHTS])
        ]
        # As the slope of a regression is shrunk by its standard error.
        known = ~np.isnan(error)
        evidence = _WEIGHT_VARIANCE * independent[-1] * np.mean(correction[known] ** 2)
        noise = np.mean((error - best * correction)[known] ** 2)
        found["weight"] = np.float32(prior + (best - prior) * evidence / (evidence + noise + 1e-12))
        smoothed = np.asarray(smoothed_quantiles(x, quantiles))
        forecasts = smoothed + found["weight"] * (forecasts - smoothed)
    if quantiles:
        floor = np.asarray(x["zero"])[:, None] if "zero" in x else -np.inf
        width = np.asarray(_width(x))
        shifts = [
            _shifts(forecasts[..., 1 + n], width, floor, truth, quantile, independent)
            for n, quantile in enumerate(quantiles)
        ]
        found["shifts"] = np.stack(shifts, 1).astype(np.float32)
    return {name: np.asarray(array) for name, array in found.items()}


def _shifts(
    forecasts: np.ndarray,
    width: np.ndarray,
    floor: np.ndarray | float,
    truth: np.ndarray,
    quantile: float,
    independent: np.ndarray,
) -> np.ndarray:
    """For each step ahead, in widths. By the pinball loss, as counting would stumble over values of 0."""

    def losses(shift: float) -> np.ndarray:
        excess = (truth - np.maximum(forecasts + shift * width, floor)) / (width + 0.01)
        return np.nansum(excess * (quantile - (excess < 0)), (0, 2), float)

    table = np.array(list(map(losses, _SHIFTS.tolist())))
    own, count = _SHIFTS[table.argmin(0)], independent.mean()
    pooled = _SHIFTS[table.sum(1).argmin()] * count / (count + _HALF_BELIEVED)
    return pooled + (own - pooled) * independent / (independent + _HALF_OWN)
