"""A forecast's errors, beside those of the naive forecasts."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from funcnet.data.series.clock import naive_steps
from funcnet.tasks.core import scores as metrics
from funcnet.tasks.forecast.windows import Windows


def score_forecasts(
    windows: Windows, origins: np.ndarray, answers: Iterable[np.ndarray], data: Any, loss: str
) -> dict[str, Any]:
    """`answers` are the model's for `origins`, in order and in batches."""
    quantiles, seasons = np.array(data.quantiles), {"repeat_last": 1, "seasonal_naive": data.season}
    naive = {name: naive_steps(data.horizon, season) for name, season in seasons.items()}
    sums = {name: np.zeros((4, windows.targets.shape[1])) for name in ("model", *naive)}
    counts = np.zeros(windows.targets.shape[1])
    losses = 0.0
    below = np.zeros(len(quantiles))
    inside = 0
    pinball = 0.0
    start = 0
    for answer in answers:
        at, start = origins[start : start + len(answer)], start + len(answer)
        truth, deviation = windows.truth(at).astype(float), windows.deviation[windows.series_of(at)]
        known = ~np.isnan(truth)
        counts += known.sum((0, 1))
        forecasts = {name: windows.history[windows.steps_around(at, back)] for name, back in naive.items()}
        for name, forecast in {"model": answer[..., 0], **forecasts}.items():
            errors = np.where(known, np.abs(forecast - truth), 0)
            squared, absolute = np.square(errors).sum(1), errors.sum(1)
            sums[name] += np.sum([squared * deviation**2, absolute * deviation, squared, absolute], 1)
        losses += metrics.mean_loss((answer[..., 0] - truth)[known], loss) * known.sum()
        if len(quantiles):
            excess = (truth[..., None] - answer[..., 1:])[known]
            below += (excess <= 0).sum(0)
            inside += ((excess[:, 0] >= 0) & (excess[:, -1] <= 0)).sum()
            pinball += (excess * (quantiles - (excess < 0))).mean(1).sum()

    def errors_of(means: np.ndarray) -> dict[str, float]:
        standard = dict(zip(("standardized_mse", "standardized_mae"), means[2:].tolist(), strict=True))
        return metrics.errors(*means[:2]) | standard

    total, names = counts.sum(), [role.name for role in windows.fitted.layout.targets]
    overall = {name: errors_of(values.sum(1) / total) for name, values in sums.items()}
    scores = {"count": len(origins), "loss": float((losses + pinball) / total), **overall.pop("model")}
    if len(quantiles) > 1:
        scores |= {"coverage": float(inside / total), "nominal_coverage": round(float(np.ptp(quantiles)), 12)}
    tables: dict[str, Any] = {"baselines": overall}
    if len(names) > 1:
        each = sums["model"] / np.where(counts > 0, counts, np.nan)
        tables["per_column"] = {name: errors_of(each[:, index]) for index, name in enumerate(names)}
    if len(quantiles):
        tables["per_quantile"] = metrics.by_name(data.quantiles, {"share_below": below / total})
    return scores | tables
