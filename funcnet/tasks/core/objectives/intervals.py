"""Prediction intervals from held-out errors, by conformal prediction. They widen where errors are larger."""

import numpy as np

from funcnet.tasks.core.predictor import Calibration

_LEVELS = np.linspace(0, 1, 401)
_KNOTS, _ERRORS_FOR_A_KNOT = 8, 60


def fit_errors(answers: np.ndarray, y: np.ndarray) -> Calibration:
    """For each output: an error's usual size at some answers, and the quantiles of errors in that size."""
    found = []
    for given, true in zip(*(a.reshape(-1, a.shape[-1]).T for a in (answers, y)), strict=True):
        order = np.argsort(given[true == true])
        given, errors = given[true == true][order], (true - given)[true == true][order]
        if not len(errors):
            return {}
        parts = np.array_split(np.arange(len(errors)), np.clip(len(errors) // _ERRORS_FOR_A_KNOT, 1, _KNOTS))
        parts += parts[-1:] * (_KNOTS - len(parts))
        knots = [given[part].mean() for part in parts]
        sizes = [np.abs(errors[part]).mean() + 1e-9 for part in parts]
        # Weibull's ranks are those at which a further error falls below with that very probability.
        quantiles = np.quantile(errors / np.interp(given, knots, sizes), _LEVELS, method="weibull")
        found.append((knots, sizes, quantiles))
    return dict(zip(("knots", "sizes", "quantiles"), map(np.array, zip(*found, strict=True)), strict=True))


def interval(calibration: Calibration, answers: np.ndarray, coverage: float) -> np.ndarray:
    """The lower and the upper ends, `[2, *answers.shape]`. They hold the answer itself."""
    ends, levels = np.empty((2, *answers.shape)), [(1 - coverage) / 2, (1 + coverage) / 2]
    each = zip(*(np.asarray(calibration[name]) for name in ("knots", "sizes", "quantiles")), strict=True)
    for n, (knots, sizes, quantiles) in enumerate(each):
        (low, high), size = np.interp(levels, _LEVELS, quantiles), np.interp(answers[..., n], knots, sizes)
        ends[..., n] = answers[..., n] + min(low, 0) * size, answers[..., n] + max(high, 0) * size
    return ends
