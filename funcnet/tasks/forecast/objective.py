"""The next steps of each window: their loss, and their errors beside those of the naive forecasts."""

from collections import defaultdict
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet import ops
from funcnet.data.series.clock import naive_steps
from funcnet.data.tables.writing import Answers
from funcnet.layers import Masked, Params
from funcnet.reports.figures import Chart, Figure, Line
from funcnet.tasks.core.batch import Batch, Encoded
from funcnet.tasks.core.batchers import in_pieces
from funcnet.tasks.core.layers import mean_of_members
from funcnet.tasks.core.losses import SQUARED
from funcnet.tasks.core.parts import Objective
from funcnet.tasks.core.predictor import Calibration, Predictor
from funcnet.tasks.core.scores import Scores, by_name, in_float64
from funcnet.tasks.core.writers import Predicted, TableWriter
from funcnet.tasks.forecast.calibration import apply_calibration, fit_calibration
from funcnet.tasks.forecast.inputs import MOST_VALIDATED, Origins, some_origins, windows_at
from funcnet.tasks.forecast.model import error_unit
from funcnet.tasks.forecast.options import ForecastSetup
from funcnet.tasks.forecast.rows import forecast_columns, widened
from funcnet.tasks.forecast.scores import Errors
from funcnet.util.console import log
from funcnet.util.types import PyTree

SCORES = ("loss", "rmse", "mse", "mae", "standardized_mse", "standardized_mae", "mase", "smape")
_MOST_CALIBRATED = 1_000_000  # values


class Forecasts(Objective[Origins, Answers]):
    """The answers are standardised, `[windows, horizon, targets, 1 + quantiles]`."""

    monitors = SCORES
    exports = {  # noqa: RUF012
        "forecasts": "For each step ahead and each target, the forecast and then the quantiles. "
        "Multiply by the series' deviation, and add its mean."
    }

    def __init__(self, setup: ForecastSetup) -> None:
        self.quantiles, self.smoothing = setup.data.quantiles, setup.data.smoothing
        self.prior = 1.0 if setup.data.future else 0.0  # only the network reads those columns
        self.loss = setup.training.loss or SQUARED
        self.outputs, self._scored = setup.data.horizon, in_float64(self._losses)

    def losses(self, params: Params, outputs: PyTree, y: Array) -> Masked:
        if not self.smoothing:
            return self._losses(outputs, y)
        # A point below zero still needs its gradient, where a quantile may rest there.
        forecasts = jnp.concatenate([outputs["forecasts"][..., :1], _floored(outputs)[..., 1:]], 3)
        return self._losses(forecasts / outputs["unit"][..., None], y / outputs["unit"])

    def _losses(self, forecasts: Array, y: Array) -> Masked:
        losses = self.loss(forecasts[..., 0], y)
        if not self.quantiles:
            return losses
        pinball = ops.quantile_loss(forecasts[..., 1:], y, np.array(self.quantiles), reduction="none")
        within = tuple(range(len(losses.shape), len(pinball.shape)))  # a user's loss may be by the window
        return Masked(losses.values + pinball.values.mean(within), losses.mask)

    def combine(self, members: PyTree) -> PyTree:
        return mean_of_members(members)

    def calibrated(self, calibration: Calibration, outputs: PyTree, batch: Batch) -> PyTree:
        forecasts = apply_calibration(calibration, self.answer({}, outputs, None), batch.x, self.quantiles)
        return outputs | {"forecasts": forecasts} if self.smoothing else forecasts

    def answer(self, params: Params, outputs: PyTree, y: PyTree) -> Array:
        """Not yet kept from going below zero, which would hide from the calibration how far it goes."""
        return outputs["forecasts"] if self.smoothing else outputs

    def exported(self, params: Params, outputs: PyTree) -> dict[str, Array]:
        return {"forecasts": _floored(outputs) if self.smoothing else outputs}

    def _forecasts(self, predictor: Predictor, split: Encoded[Origins]) -> Iterator[tuple[np.ndarray, ...]]:
        """Some origins at a time, with their forecasts."""
        windows, start = split.source.windows, 0
        for answer in map(np.asarray, predictor(split)):
            at, start = split.source.origins[start : start + len(answer)], start + len(answer)
            yield at, np.maximum(answer, windows.floor(at)[:, None, :, None]) if self.smoothing else answer

    def _all_forecasts(self, predictor: Predictor, split: Encoded[Origins]) -> np.ndarray:
        return np.concatenate([forecasts for _, forecasts in self._forecasts(predictor, split)])

    def calibrate(self, predictor: Predictor, valid: Encoded[Origins]) -> Calibration:
        windows, origins, wanted, _ = valid.source
        assert wanted is not None
        # Origins whose horizon runs out of the split still tell of the first steps.
        later = np.setdiff1d(windows.origins(wanted, partial=True), windows.origins(wanted, short=True))
        origins = np.union1d(origins, some_origins(windows, later, *MOST_VALIDATED))
        most = max(_MOST_CALIBRATED // (windows.horizon * windows.targets.shape[1]), 64)
        origins = origins[:: -(-len(origins) // most)]
        forecasts = np.concatenate(list(predictor(windows_at(Origins(windows, origins)))))
        truth, series = windows.truth(origins, wanted), windows.series_of(origins)
        places = origins - origins[np.searchsorted(series, series)]
        independent = [
            len(np.unique((series * len(wanted) + places // (step + 1))[known])) * truth.shape[2]
            for step, known in enumerate(~np.isnan(truth).all(2).T)
        ]
        x, loss = windows.inputs(origins), in_float64(self.loss)
        found = fit_calibration(forecasts, x, truth, np.array(independent), self.quantiles, loss, self.prior)
        if "weight" in found:
            log.info("The network's correction to the smoothing gets a weight of %.2f.", found["weight"])
        return found

    def compare(self, predictor: Predictor, split: Encoded[Origins]) -> tuple[np.ndarray, np.ndarray]:
        (windows, origins, wanted, _), standard = split.source, self._all_forecasts(predictor, split)[..., 0]
        mean, deviation = (
            part[windows.series_of(origins), None] for part in (windows.mean, windows.deviation)
        )
        return standard * deviation + mean, windows.truth(origins, wanted) * deviation + mean

    def predict(self, predictor: Predictor, piece: Encoded[Origins]) -> Answers:
        windows, origins, *_ = piece.source
        columns = forecast_columns(windows, origins, self._all_forecasts(predictor, piece), self.quantiles)
        return Answers.of(
            widened(columns, windows.fitted.layout) if windows.series.wide else columns, windows.series.origin
        )

    def _errors(self, predictor: Predictor, split: Encoded[Origins]) -> tuple[Scores, Errors]:
        windows, loss, scored = split.source.windows, 0.0, 0
        errors = Errors(windows, len(self.quantiles))
        for at, forecasts in self._forecasts(predictor, split):
            truth = windows.truth(at, split.source.wanted).astype(float)
            errors.add(at, forecasts, truth)
            unit = np.asarray(error_unit(windows.smoothed(at).spread)) if self.smoothing else np.ones(1)
            losses = self._scored(forecasts / unit[..., None], truth / unit)
            loss, scored = loss + losses.sum(), scored + len(losses)
        scores = {"count": split.count, "loss": float(loss / scored), **errors.means()}
        if len(self.quantiles) > 1:
            scores["nominal_coverage"] = round(float(np.ptp(self.quantiles)), 12)
        return scores, errors

    def validate(self, predictor: Predictor, split: Encoded[Origins]) -> Scores:
        return self._errors(predictor, split)[0]

    def score(self, predictor: Predictor, split: Encoded[Origins]) -> Scores:
        (scores, errors), windows = self._errors(predictor, split), split.source.windows
        scores["baselines"] = _baselines(split.source)
        if len(targets := windows.fitted.layout.targets) > 1:
            scores["per_column"] = {role.name: errors.means(target=n) for n, role in enumerate(targets)}
        if self.quantiles:
            shares = errors.below / errors.counts.sum()
            scores["per_quantile"] = by_name(self.quantiles, {"share_below": shares})
        if split.source.back is not None:
            scores["per_step"] = {str(n + 1): _briefly(errors.means(n)) for n in range(windows.horizon)}
            scores["per_origin"] = self._by_origin(predictor, split.source)
        return scores

    def _by_origin(self, predictor: Predictor, source: Origins) -> Scores:
        """Each under its first time or, if the series differ in that, its distance from their ends."""
        windows, origins, _, back = source
        assert back is not None
        timeline, table = windows.timeline, {}
        ends = np.array([windows.fitted.ends.get(name, [-np.inf])[0] for name in timeline.names])
        trained = timeline.times[origins] <= ends[windows.series_of(origins)]
        if trained.any():
            message = "%d of %d windows begin in steps that the network was trained on, which flatters it."
            log.warning(message, trained.sum(), len(origins))
        for count in np.unique(back)[::-1]:
            times = np.unique(timeline.times[at := origins[back == count]])
            name = windows.series.spell(times)[0] if len(times) == 1 else f"-{count * windows.horizon}"
            scores = self._errors(predictor, windows_at(Origins(windows, at)))[0]
            table[name] = {
                "count": len(at),
                "trained_on": int(trained[back == count].sum()),
                **_briefly(scores),
            }
        return table

    def figures(self, predictor: Predictor, valid: Encoded[Origins] | None) -> list[Figure]:
        """A chart for each of a few origins. The targets take turns."""
        if valid is None:
            return []
        windows, origins = valid.source[0], valid.source[1][:: -(-valid.count // 6)]
        standard = self._all_forecasts(predictor, windows_at(Origins(windows, origins)))
        targets, charts = windows.fitted.layout.targets, []
        offsets = np.arange(-min(windows.context, max(3 * windows.horizon, 24)), windows.horizon)
        steps: list[float] = (offsets + 1.0).tolist()
        for n, (origin, series) in enumerate(zip(origins, windows.series_of(origins), strict=True)):
            target = n % len(targets)
            first, stop = windows.timeline.starts[series : series + 2]
            at = np.clip(origin + offsets, first, stop - 1)
            truth = np.where(at == origin + offsets, windows.series.targets[at, target], np.nan)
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


def _floored(outputs: dict[str, Array]) -> Array:
    return jnp.maximum(outputs["forecasts"], outputs["zero"][:, None, :, None])


def _baselines(source: Origins) -> Scores:
    windows, found = source.windows, defaultdict[str, Errors](lambda: Errors(source.windows))
    for at in (source.origins[rows] for rows in in_pieces(len(source.origins), 256)):
        forecasts = {
            name: windows.history[windows.steps_around(at, naive_steps(windows.horizon, season))]
            for name, season in {"repeat_last": 1, "seasonal_naive": windows.season}.items()
        }
        if windows.fitted.reach:
            forecasts["smoothing"] = np.maximum(windows.smoothed(at).forecast, windows.floor(at)[:, None])
        for name, forecast in forecasts.items():
            found[name].add(at, forecast[..., None], windows.truth(at, source.wanted).astype(float))
    return {name: errors.means() for name, errors in found.items()}


def _briefly(scores: Scores) -> Scores:
    return {name: scores[name] for name in ("rmse", "mae", "mase", "smape", "coverage") if name in scores}


class ForecastWriter(TableWriter):
    def tables(self, predicted: Predicted) -> Iterator[Answers]:
        return (table for _, table in predicted)
