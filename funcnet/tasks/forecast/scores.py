"""The errors of forecasts, summed by step ahead and by target."""

import numpy as np

from funcnet.tasks.core.scores import errors
from funcnet.tasks.forecast.windows import Windows

_MEASURES = ("mse", "mae", "standardized_mse", "standardized_mae", "mase", "smape")


class Errors:
    """Of one kind of forecast. With quantiles, also how the values lie among them."""

    def __init__(self, windows: Windows, quantiles: int = 0) -> None:
        self.windows, shape = windows, (windows.horizon, windows.targets.shape[1])
        self.counts, self.scaled, self.inside = np.zeros((3, *shape))
        self.sums, self.below = np.zeros((len(_MEASURES), *shape)), np.zeros(quantiles)

    def add(self, origins: np.ndarray, forecasts: np.ndarray, truth: np.ndarray) -> None:
        """Standardised: `forecasts` is `[origins, horizon, targets, 1 + quantiles]`."""
        windows, known, point = self.windows, ~np.isnan(truth), forecasts[..., 0]
        deviation = windows.deviation[windows.series_of(origins), None]
        zero, naive = windows.zero(origins)[:, None].astype(float), windows.naive_error(origins)[:, None]
        missed, scaled = np.where(known, np.abs(point - truth), 0), known & (naive > 0)
        size = np.abs(point - zero) + np.abs(truth - zero)
        each = (
            (missed * deviation) ** 2,
            missed * deviation,
            missed**2,
            missed,
            np.where(scaled, missed / naive, 0),
            200 * missed / np.where(size > 0, size, 1),
        )
        self.sums += np.array([measure.sum(0) for measure in each])
        self.counts += known.sum(0)
        self.scaled += scaled.sum(0)
        if len(self.below):
            excess = truth[..., None] - forecasts[..., 1:]
            self.below += (excess <= 0).sum((0, 1, 2))
            self.inside += ((excess[..., 0] >= 0) & (excess[..., -1] <= 0)).sum(0)

    def means(self, step: int | slice = slice(None), target: int | slice = slice(None)) -> dict[str, float]:
        def mean(sums: np.ndarray, counts: np.ndarray) -> float:
            return float(sums[step, target].sum() / (counts[step, target].sum() or np.nan))

        found = {
            name: mean(sums, self.scaled if name == "mase" else self.counts)
            for name, sums in zip(_MEASURES, self.sums, strict=True)
        }
        coverage = {"coverage": mean(self.inside, self.counts)} if len(self.below) > 1 else {}
        return errors(found["mse"], found["mae"]) | found | coverage
