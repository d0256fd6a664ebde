"""The next steps of each window: their loss, and their errors beside those of the naive forecasts."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from jax import Array

from funcnet import ops
from funcnet.data.series.clock import naive_steps
from funcnet.data.tables.writing import Answers
from funcnet.layers import Masked, Params
from funcnet.reports.figures import Chart, Figure, Line
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.losses import SQUARED
from funcnet.tasks.core.parts import Objective
from funcnet.tasks.core.predictor import Predictor
from funcnet.tasks.core.scores import Scores, by_name, errors, in_float64
from funcnet.tasks.core.writers import Predicted, TableWriter
from funcnet.tasks.forecast.inputs import Origins, windows_at
from funcnet.tasks.forecast.options import ForecastSetup
from funcnet.tasks.forecast.rows import forecast_columns, widened
from funcnet.util.settings import require

SCORES = ("loss", "rmse", "mse", "mae", "standardized_mse", "standardized_mae")


class Forecasts(Objective[Origins, Answers]):
    """The answers are standardised, `[windows, horizon, targets, 1 + quantiles]`."""

    monitors = SCORES
    exports = {  # noqa: RUF012
        "forecasts": "For each step ahead and each target, the forecast and then the quantiles. "
        "Multiply by the series' deviation, and add its mean."
    }

    def __init__(self, setup: ForecastSetup) -> None:
        self.quantiles, self.season = setup.data.quantiles, setup.data.season
        self.loss = setup.training.loss or SQUARED
        self.outputs, self._scored = setup.data.horizon, in_float64(partial(self.losses, {}))

    def losses(self, params: Params, outputs: Array, y: Array) -> Masked:
        losses = self.loss(outputs[..., 0], y)
        if not self.quantiles:
            return losses
        require(
            losses.shape == y.shape, "training.loss", "must give a loss for each value, to go with quantiles."
        )
        pinball = ops.quantile_loss(outputs[..., 1:], y, np.array(self.quantiles), reduction="none")
        return Masked(losses.values + pinball.values.mean(-1), losses.mask)

    def exported(self, params: Params, outputs: Array) -> dict[str, Array]:
        return {"forecasts": outputs}

    def compare(self, predictor: Predictor, split: Encoded[Origins]) -> tuple[np.ndarray, np.ndarray]:
        (windows, origins), standard = split.source, np.concatenate(list(predictor(split)))[..., 0]
        mean, deviation = (
            part[windows.series_of(origins), None] for part in (windows.mean, windows.deviation)
        )
        return standard * deviation + mean, windows.truth(origins) * deviation + mean

    def predict(self, predictor: Predictor, piece: Encoded[Origins]) -> Answers:
        windows, origins = piece.source
        columns = forecast_columns(windows, origins, np.concatenate(list(predictor(piece))), self.quantiles)
        return Answers.of(
            widened(columns, windows.fitted.layout) if windows.series.wide else columns, windows.series.origin
        )

    def score(self, predictor: Predictor, split: Encoded[Origins]) -> Scores:
        windows, origins = split.source
        quantiles, seasons = np.array(self.quantiles), {"repeat_last": 1, "seasonal_naive": self.season}
        naive = {name: naive_steps(windows.horizon, season) for name, season in seasons.items()}
        sums = {name: np.zeros((4, windows.targets.shape[1])) for name in ("model", *naive)}
        counts = np.zeros(windows.targets.shape[1])
        below, inside, start, loss, scored = np.zeros(len(quantiles)), 0, 0, 0.0, 0
        for answer in map(np.asarray, predictor(split)):
            at, start = origins[start : start + len(answer)], start + len(answer)
            truth, deviation = windows.truth(at).astype(float), windows.deviation[windows.series_of(at)]
            known = ~np.isnan(truth)
            counts += known.sum((0, 1))
            forecasts = {
                name: windows.history[windows.steps_around(at, back)] for name, back in naive.items()
            }
            for name, forecast in {"model": answer[..., 0], **forecasts}.items():
                missed = np.where(known, np.abs(forecast - truth), 0)
                squared, absolute = np.square(missed).sum(1), missed.sum(1)
                sums[name] += np.sum([squared * deviation**2, absolute * deviation, squared, absolute], 1)
            losses = self._scored(answer, truth)
            loss, scored = loss + losses.sum(), scored + len(losses)
            if len(quantiles):
                excess = (truth[..., None] - answer[..., 1:])[known]
                below += (excess <= 0).sum(0)
                inside += ((excess[:, 0] >= 0) & (excess[:, -1] <= 0)).sum()

        def errors_of(means: np.ndarray) -> dict[str, float]:
            standard = dict(zip(("standardized_mse", "standardized_mae"), means[2:].tolist(), strict=True))
            return errors(*means[:2]) | standard

        total, names = counts.sum(), [role.name for role in windows.fitted.layout.targets]
        overall = {name: errors_of(values.sum(1) / total) for name, values in sums.items()}
        scores = {"count": len(origins), "loss": float(loss / scored), **overall.pop("model")}
        if len(quantiles) > 1:
            scores |= {
                "coverage": float(inside / total),
                "nominal_coverage": round(float(np.ptp(quantiles)), 12),
            }
        tables: Scores = {"baselines": overall}
        if len(names) > 1:
            each = sums["model"] / np.where(counts > 0, counts, np.nan)
            tables["per_column"] = {name: errors_of(each[:, index]) for index, name in enumerate(names)}
        if len(quantiles):
            tables["per_quantile"] = by_name(self.quantiles, {"share_below": below / total})
        return scores | tables

    def figures(self, predictor: Predictor, valid: Encoded[Origins] | None) -> list[Figure]:
        """A chart for each of a few origins. The targets take turns."""
        if valid is None:
            return []
        windows, origins = valid.source[0], valid.source[1][:: -(-valid.count // 6)]
        standard = np.concatenate(list(predictor(windows_at(windows, origins))))
        targets, charts = windows.fitted.layout.targets, []
        offsets = np.arange(-min(windows.context, max(3 * windows.horizon, 24)), windows.horizon)
        steps: list[float] = (offsets + 1.0).tolist()
        for n, (origin, series) in enumerate(zip(origins, windows.series_of(origins), strict=True)):
            target = n % len(targets)
            truth = windows.series.targets[origin + offsets, target]
            forecasts = (
                standard[n, :, target] * windows.deviation[series, target] + windows.mean[series, target]
            )
            names = ["forecast", *(f"quantile {quantile:g}" for quantile in self.quantiles)]
            lines = [
                Line(name, steps[-windows.horizon :], own)
                for name, own in zip(names, forecasts.T.tolist(), strict=True)
            ]
            title = ", ".join(
                filter(None, [targets[target].name, windows.timeline.names[series], f"window {n + 1}"])
            )
            charts.append(Chart(title, "steps ahead", [Line("truth", steps, truth.tolist()), *lines]))
        return [*charts]


class ForecastWriter(TableWriter):
    def tables(self, predicted: Predicted) -> Iterator[Answers]:
        return (table for _, table in predicted)
