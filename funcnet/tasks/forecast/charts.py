"""Forecasts drawn over the truth, for the report."""

from collections.abc import Sequence

import numpy as np

from funcnet.reports.figures import Chart, Figure, Line
from funcnet.tasks.forecast.windows import Windows


def forecast_charts(
    windows: Windows, origins: np.ndarray, standard: np.ndarray, quantiles: Sequence[float]
) -> list[Figure]:
    """A chart for each origin. The targets take turns."""
    targets, charts = windows.fitted.layout.targets, []
    offsets = np.arange(-min(windows.context, max(3 * windows.horizon, 24)), windows.horizon)
    steps: list[float] = (offsets + 1.0).tolist()
    for n, (origin, series) in enumerate(zip(origins, windows.series_of(origins), strict=True)):
        target = n % len(targets)
        truth = windows.series.targets[origin + offsets, target]
        forecasts = standard[n, :, target] * windows.deviation[series, target] + windows.mean[series, target]
        names = ["forecast", *(f"quantile {quantile:g}" for quantile in quantiles)]
        lines = [
            Line(name, steps[-windows.horizon :], own)
            for name, own in zip(names, forecasts.T.tolist(), strict=True)
        ]
        title = ", ".join(
            filter(None, [targets[target].name, windows.timeline.names[series], f"window {n + 1}"])
        )
        charts.append(Chart(title, "steps ahead", [Line("truth", steps, truth.tolist()), *lines]))
    return [*charts]
