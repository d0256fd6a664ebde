"""From series to a forecasting model's windows: splitting by time, scaling and cutting."""

import dataclasses
from functools import cached_property

import numpy as np

from funcnet.data.labels import Categories, some_of
from funcnet.data.scaling import Scale
from funcnet.data.series.clock import calendar_features, days_of_month, naive_steps
from funcnet.runtime.devices import on_the_host
from funcnet.tasks.forecast.options import FittedForecast, ForecastData, Role
from funcnet.tasks.forecast.series import Series
from funcnet.tasks.forecast.smoothing import Smoothed, smooth
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError

TRAIN, VALID, TEST = range(3)  # places in SPLITS
_ENOUGH_VALUES = 12
_SMOOTHED_AT_ONCE = 32  # series

INPUTS = {
    "history": "The latest values of layout.targets, each (x - mean) / deviation by the series' entry in "
    "scales. A missing one is the one before it, or 0.",
    "past": "Likewise of layout.past, with categories one-hot, by past_scale.",
    "known": "For the same steps and those ahead. First each of cycles: week is the weekday one-hot from "
    "Monday, and day and year are sin(2πkt) for k = 1 to 4 and then the cosines, with t in days, "
    "or years of 365.2425 days, since 1970. Then layout.future, as for past, by future_scale.",
}
SMOOTHING_INPUTS = {
    "history": "The latest values of layout.targets, each (x - mean) / deviation by the series' entry in "
    "scales. NaN is a missing one, or a step before the series began.",
    "zero": "Likewise the value 0 of each target, or -inf if the series has been negative.",
}


def parts_by_time(series: Series, data: ForecastData) -> np.ndarray:
    """Each step's split. Fractions hold a horizon at least, unless a smoothing has too little history."""
    parts, timeline = series.parts.copy(), series.timeline
    times, valued = timeline.times, ~np.isnan(series.targets).all(1)
    # Rows to forecast may follow the last value.
    if data.own_ends:
        steps, firsts = np.arange(len(times)), timeline.starts[:-1]
        last = np.maximum.reduceat(np.where(valued, steps, -1), firsts)[timeline.series]
        lengths = np.add.reduceat(((parts == TRAIN) & (steps <= last)).astype(int), firsts)
        count = int(np.median(lengths[lengths > 0])) if lengths.any() else 0
        places = steps - (firsts + lengths)[timeline.series] + count
    else:
        moments = np.unique(times[(parts == TRAIN) & (times <= times[valued].max(initial=-np.inf))])
        count, places = len(moments), np.searchsorted(moments, times)
    stop = count
    for part, name in ((TEST, "test"), (VALID, "valid")):
        if fraction := data.fractions.get(name):
            least = max(min(data.horizon, stop // 2), 1) if data.smoothing else data.horizon
            stop -= int(fraction) if fraction >= 1 else max(round(fraction * count), least)
            if stop <= (1 if data.smoothing else data.horizon):
                raise FuncnetError(
                    f"{series.name} is too short: of its {count:,} steps, data.{name} leaves "
                    f"{max(stop, 0):,} to train on, and the horizon is {data.horizon}. "
                    f"Lower data.horizon or data.{name}."
                )
            parts[(parts == TRAIN) & (places >= stop)] = part
    return parts


def fit_scales(series: Series, training: np.ndarray, data: ForecastData) -> FittedForecast:
    """From the steps where `training` holds, and no others."""

    def with_categories(role: Role) -> Role:
        if not isinstance(column := series.columns[role.name][training], Categories):
            return role
        return dataclasses.replace(
            role, categories=sorted(np.array(column.names)[column.counts() > 0].tolist())
        )

    timeline, targets = series.timeline, np.where(training[:, None], series.targets, np.nan)
    if (empty := np.isnan(targets).all(0)).any():
        raise FuncnetError(
            f"{series.layout.targets[int(empty.argmax())].name} has no value in the training part."
        )
    past, future = (
        [with_categories(role) for role in roles] for roles in (series.layout.past, series.layout.future)
    )
    pooled = Scale.fit([targets])
    scales = {
        name: _own_scale(own, pooled, data)
        for name, own in zip(timeline.names, np.split(targets, timeline.starts[1:-1]), strict=True)
        if not np.isnan(own).all(0).any()
    }
    cycles = series.layout.clock.cycles(np.ptp(timeline.times[training])) if data.calendar else []
    past_scale, future_scale = (_covariate_scale(series, roles, training) for roles in (past, future))
    return FittedForecast(
        dataclasses.replace(series.layout, past=past, future=future),
        cycles,
        scales,
        pooled,
        past_scale,
        future_scale,
    )


def _own_scale(values: np.ndarray, pooled: Scale, data: ForecastData) -> Scale:
    """Where the values are too few to show a spread, their size stands in, or else all series' spread."""
    own, known = Scale.fit([values]), ~np.isnan(values)
    varies = np.where(known, values, np.inf).min(0) < np.where(known, values, -np.inf).max(0)
    varies &= known.sum(0) >= min(data.context, _ENOUGH_VALUES)
    size = np.where(known, np.abs(values), 0).max(0)
    guess = np.where(data.smoothing & (size > 0), size / 2, pooled.deviation)
    return Scale(
        np.where(known.any(0), own.mean, pooled.mean).tolist(),
        np.where(varies, own.deviation, guess).tolist(),
    )


def _covariate_scale(series: Series, roles: list[Role], training: np.ndarray) -> Scale:
    values = _covariates(series, roles, announce=False)[training]
    if not values.shape[1]:
        return Scale([], [])
    scale = Scale.fit([values])
    # A rare flag, divided by its deviation, would be huge.
    flags = (np.isin(values, (0, 1)) | np.isnan(values)).all(0)
    return Scale(scale.mean, np.where(flags, 1, scale.deviation).tolist())


def _covariates(series: Series, roles: list[Role], announce: bool) -> np.ndarray:
    """`[steps, features]`, with categories one-hot."""
    features = [np.zeros((len(series.timeline), 0))]
    for role in roles:
        values = series.columns[role.name]
        if isinstance(values, Categories):
            values = values.among(role.categories)
            if announce and (new := values.names[len(role.categories) :]):
                log.warning("%s has categories that were not trained on: %s.", role.name, some_of(new))
            features.append(values.codes[:, None] == np.arange(len(role.categories)))
        else:
            features.append(values[:, None])
    return np.concatenate(features, 1)


def _running(values: np.ndarray) -> np.ndarray:
    """The sums before each step, and of all."""
    return np.pad(values.cumsum(0), ((1, 0), (0, 0)))


class Windows:
    """A window is named by its origin: the first step to forecast, which may be just past its series' end."""

    def __init__(
        self, series: Series, fitted: FittedForecast, data: ForecastData, announce: bool = True
    ) -> None:
        self.series, self.timeline, self.fitted = series, series.timeline, fitted
        self.context, self.horizon, self.season = data.context, data.horizon, data.season
        self.least = -(-data.context // 2) if fitted.reach else data.context  # history, for a window
        self._smoothed: dict[int, np.ndarray] = {}
        timeline, layout, targets = series.timeline, fitted.layout, series.targets
        # A series that was not trained on is scaled by its first window, which no scored step is in.
        scales = [
            fitted.scales.get(name) or _own_scale(targets[start:stop][: self.context], fitted.pooled, data)
            for name, start, stop in zip(timeline.names, timeline.starts, timeline.starts[1:], strict=False)
        ]
        self.mean, self.deviation = (
            np.array([getattr(s, key) for s in scales]) for key in ("mean", "deviation")
        )
        self.targets = ((targets - self.mean[timeline.series]) / self.deviation[timeline.series]).astype(
            np.float32
        )
        self.history = timeline.carried_forward(self.targets, 0)
        self.past, self.future = (
            timeline.carried_forward(scale.apply(_covariates(series, roles, announce)), 0)
            for roles, scale in ((layout.past, fitted.past_scale), (layout.future, fitted.future_scale))
        )
        self._days = days_of_month(timeline.times, timeline.series)
        # The calendar goes on for a horizon past each series' end.
        ahead = np.repeat(np.arange(len(scales)), np.diff(timeline.starts) + self.horizon)
        steps = np.arange(len(ahead)) - self.horizon * ahead
        self.calendar = calendar_features(self.times(ahead, steps), fitted.cycles)

    def times(self, series: np.ndarray, steps: np.ndarray) -> np.ndarray:
        first = self.timeline.starts[series]
        return self.fitted.layout.clock.after(self.timeline.times[first], steps - first, self._days[series])

    def series_of(self, origins: np.ndarray) -> np.ndarray:
        return self.timeline.series[origins - 1]

    def origins(self, wanted: np.ndarray, short: bool = False, partial: bool = False) -> np.ndarray:
        """Those with enough history and a horizon of `wanted` steps, each of which has a value.

        With `short`, a series whose wanted steps are fewer than a horizon has one at the first of them.
        With `partial`, every wanted step is one.
        """
        timeline, steps = self.timeline, np.arange(len(self.timeline))
        known = ~np.isnan(self.targets).all(1)
        inside, valued, scored = (np.append(0, np.cumsum(flags)) for flags in (wanted, known, wanted & known))
        first, stop = timeline.starts[timeline.series], timeline.starts[timeline.series + 1]
        ends = np.minimum(steps + self.horizon, stop)
        begins = wanted & (partial | short & (inside[steps] == inside[first]))
        whole = (steps - first >= self.least) & (begins | (inside[ends] - inside[steps] == self.horizon))
        return steps[whole & (scored[ends] > scored[steps]) & (valued[steps] > valued[first])]

    def steps_around(self, origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """`[origins, offsets]`. Before a series' start, its first step stands in."""
        return np.maximum(origins[:, None] + offsets, self.timeline.starts[self.series_of(origins), None])

    def inputs(self, origins: np.ndarray) -> dict[str, np.ndarray]:
        steps = self.steps_around(origins, np.arange(-self.context, self.horizon))
        series = self.series_of(origins)
        known = self.calendar[steps + self.horizon * series[:, None]]
        if self.future.shape[1]:
            known = np.concatenate([known, self.future[np.minimum(steps, self._lasts(origins))]], 2)
        before = steps[:, : self.context]
        x = {"history": self.history[before], "past": self.past[before], "known": known}
        if self.fitted.reach:
            x |= {"history": self.latest(origins, self.context), "zero": self.floor(origins)}
            x |= self.smoothed(origins)._asdict()
        return x

    def latest(self, origins: np.ndarray, count: int) -> np.ndarray:
        """`[origins, count, targets]`, with NaN for no value."""
        steps = self.steps_around(origins, offsets := np.arange(-count, 0))
        return np.where((steps == origins[:, None] + offsets)[..., None], self.targets[steps], np.nan)

    def zero(self, origins: np.ndarray) -> np.ndarray:
        """0, standardised, `[origins, targets]`."""
        series = self.series_of(origins)
        return (-self.mean[series] / self.deviation[series]).astype(np.float32)

    def floor(self, origins: np.ndarray) -> np.ndarray:
        """That, or -inf if the series was negative before the origin."""
        return np.where(self._total_before(self._negatives, origins) > 0, -np.inf, self.zero(origins))

    @cached_property
    def _negatives(self) -> np.ndarray:
        return _running(self.series.targets < 0)

    def _total_before(self, running: np.ndarray, origins: np.ndarray) -> np.ndarray:
        return running[origins] - running[self.timeline.starts[self.series_of(origins)]]

    def naive_error(self, origins: np.ndarray) -> np.ndarray:
        """MASE's divisor, `[origins, targets]`: the mean change over a season, in all earlier steps.

        It is over one step where the history is within a season, and NaN where nothing changed.
        """
        (total, count), (by_step, steps) = (
            [self._total_before(running, origins) for running in pair] for pair in self._changes
        )
        error = np.where(count > 0, total / np.maximum(count, 1), by_step / np.maximum(steps, 1))
        return np.where(error > 0, error, np.nan)

    @cached_property
    def _changes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        steps, found = np.arange(len(self.timeline)), []
        for lag in (self.season, 1):
            inside = steps - lag >= self.timeline.starts[self.timeline.series]
            changes = np.abs(self.targets.astype(float) - self.targets[np.maximum(steps - lag, 0)])
            known = inside[:, None] & ~np.isnan(changes)
            found.append((_running(np.where(known, changes, 0)), _running(known)))
        return found

    def smooth(self, origins: np.ndarray) -> None:
        """Each origin is smoothed once, in batches of one size, and kept."""
        new = np.array([origin for origin in origins.tolist() if origin not in self._smoothed], int)
        size = -(-_SMOOTHED_AT_ONCE // self.targets.shape[1])
        with on_the_host():
            for start in range(0, len(new), size):
                some = np.resize(new[start : start + size], size)
                history, floor = self.latest(some, self.fitted.reach), self.floor(some)
                found = smooth(history, floor, self.fitted.periods, self.context, self.horizon)
                self._smoothed.update(zip(some.tolist(), np.concatenate(found, 1), strict=True))

    def smoothed(self, origins: np.ndarray) -> Smoothed:
        self.smooth(origins)
        found = np.stack([self._smoothed[origin] for origin in origins.tolist()])
        return Smoothed(*np.split(found, [self.horizon, 2 * self.horizon], 1))

    def best_naive_mix(self, origins: np.ndarray, season: int, normalize: bool) -> tuple[float, float]:
        """By least squares, the weights of the last value and the last season around a window's mean."""
        origins = origins[:: 1 + len(origins) * self.targets.shape[1] * self.context // 2_000_000]
        history, truth = self.inputs(origins)["history"], self.truth(origins)
        centre, known = history.mean(1, keepdims=True) * normalize, ~np.isnan(truth)
        backs = naive_steps(self.horizon, 1), naive_steps(self.horizon, season)
        naive = np.stack([(history[:, back] - centre)[known] for back in backs], 1).astype(float)
        last, seasonal = np.linalg.lstsq(naive, (truth - centre)[known], 1e-3)[0].tolist()
        return last, seasonal

    def truth(self, origins: np.ndarray, wanted: np.ndarray | None = None) -> np.ndarray:
        """Standardised, `[origins, horizon, targets]`, with NaN for steps that are not `wanted`."""
        steps, lasts = origins[:, None] + np.arange(self.horizon), self._lasts(origins)
        at = np.minimum(steps, lasts)
        shown = (steps <= lasts) & (True if wanted is None else wanted[at])
        return np.where(shown[..., None], self.targets[at], np.nan)

    def _lasts(self, origins: np.ndarray) -> np.ndarray:
        return self.timeline.starts[self.series_of(origins) + 1, None] - 1
