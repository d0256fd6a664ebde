"""The `forecast` task: the next steps of one or many time series."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from funcnet import ops
from funcnet.data.labels import some_of
from funcnet.data.series.clock import calendar_features
from funcnet.data.sources import Files
from funcnet.data.splits import SPLITS, check_unchanged
from funcnet.data.tables.options import OF_ANY_FILE, OF_ONE_FILE
from funcnet.layers import Layer, Masked, Params, State
from funcnet.reports.figures import (
    Figure,
)
from funcnet.tasks.core import bodies
from funcnet.tasks.core.interface import BATCH, Interface, Port
from funcnet.tasks.core.objectives import regression_losses
from funcnet.tasks.core.supervised import Examples, Supervised, SupervisedTraining, shuffled_batches
from funcnet.tasks.core.task import Dataset, Setup, Weights
from funcnet.tasks.forecast.charts import forecast_charts
from funcnet.tasks.forecast.model import Forecaster
from funcnet.tasks.forecast.options import FittedForecast, ForecastData, Layout
from funcnet.tasks.forecast.rows import forecast_columns, present_origins, widened
from funcnet.tasks.forecast.scores import score_forecasts
from funcnet.tasks.forecast.windows import INPUTS, TRAIN, Windows, fit_scales, parts_by_time
from funcnet.training.sharding import read_shard
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError

if TYPE_CHECKING:
    from funcnet.data.tables.writing import Answers
    from funcnet.tasks.forecast.series import Series

_MOST_VALIDATED = 4096  # windows, during training
_SCORES = ["loss", "rmse", "mse", "mae", "standardized_mse", "standardized_mae"]

Split = tuple[Windows, np.ndarray]  # and the origins to score


class ForecastTask(Supervised):
    Data = ForecastData
    Training = SupervisedTraining
    Fitted = FittedForecast
    default_optimizer: ClassVar[dict[str, Any]] = {
        "name": "adamw",
        "learning_rate": 1e-3,
        "weight_decay": 5.0,
        "clip_norm": 1.0,
    }
    metrics: ClassVar[dict[str, bool]] = dict.fromkeys(_SCORES, False)
    of_one_file = (*OF_ONE_FILE, "wide")
    overridable = (*OF_ANY_FILE, "gaps", "repeats")
    inherited = ("data.context", "data.horizon", "data.quantiles", "data.normalize", "training.members")
    preprocessing_keys = ("quantiles",)
    unit = "values"
    reads_own_data = True

    def __init__(self, setup: Setup, fitted: FittedForecast) -> None:
        super().__init__(setup, fitted)
        self._own_data = setup.data  # which `for_other_files` leaves as it is

    @classmethod
    def prepare(cls, setup: Setup) -> tuple[Self, Dataset]:
        resumed = setup.start.fitted if setup.start and setup.start.resumed else None
        series = _read_splits(setup.data, resumed and resumed.layout)
        season = setup.data.season or series.layout.clock.season
        horizon = setup.data.horizon or int(np.clip(np.diff(series.timeline.starts).max() // 5, 1, season))
        time = setup.data.time if isinstance(setup.data.time, tuple) else series.layout.time.name
        data = dataclasses.replace(setup.data, season=season, horizon=horizon, time=time)
        parts = parts_by_time(series, data)
        lengths = np.bincount(series.timeline.series[parts == TRAIN])
        data = dataclasses.replace(
            data, context=data.context or _usual_context(lengths[lengths > 0], data.horizon, season)
        )
        fitted = fit_scales(series, parts == TRAIN, data)
        windows = Windows(series, fitted, data)
        origins = {
            name: _origins(windows, parts == part, f"The {name} split")
            for part, name in enumerate(SPLITS)
            if getattr(data, name)
        }
        train, count = origins["train"], len(origins["train"])
        for name, found in origins.items():
            if short := len(series.timeline.names) - len(np.unique(windows.series_of(found))):
                log.warning(
                    "%d series have no window in the %s split: too few of their steps are in it.", short, name
                )
        mix = windows.best_naive_mix(train, _season_within(data), data.normalize == "window")
        fitted = dataclasses.replace(fitted, naive=mix, ends=_ends(series, parts))
        training = setup.training.settled(
            count,
            _SCORES,
            batch_size=int(np.clip(256 // len(fitted.layout.targets), 8, 32 if count < 20_000 else 128)),
            seen=max(min(10 * count, 400_000), min(count, 2_000_000), 20_000),
        )
        body = bodies.for_windows(data.context, season) if setup.body is None else setup.body
        setup = dataclasses.replace(setup, body=body, data=data, training=training)

        def read(origins: np.ndarray) -> dict[str, Any]:
            return {"x": windows.inputs(origins), "y": windows.truth(origins)}

        def batches(start: int) -> Iterator[dict[str, Any]]:
            for rows, _ in shuffled_batches(count, training.batch_size, setup.seed, start):
                yield read_shard(read, train[rows], setup.device)

        valid = origins.get("valid")
        if valid is not None and len(valid) > _MOST_VALIDATED:
            valid = np.sort(np.random.default_rng(0).choice(valid, _MOST_VALIDATED, replace=False))
        hashes = {name: series.digest(parts == SPLITS.index(name)) for name in origins}
        summary = (
            f"{series.name}: {len(series.timeline.names):,} series in steps of {fitted.layout.clock}; "
            f"{', '.join(f'{len(found):,} {name}' for name, found in origins.items())} windows; "
            f"{data.horizon} steps from {data.context}, "
            f"of {some_of([role.name for role in fitted.layout.targets], 20)}"
        )
        scored = None if valid is None else (windows, valid)
        dataset = Dataset(
            batches,
            count // training.batch_size,
            scored,
            hashes,
            summary,
            setup,
            (),
            0 if valid is None else len(valid) + horizon - 1,
        )
        return cls(setup, fitted), dataset

    @property
    def _known_features(self) -> int:
        return (
            len(self.fitted.future_scale.mean) + calendar_features(np.zeros(1), self.fitted.cycles).shape[1]
        )

    def assemble(self, body: list[Layer]) -> Layer:
        data = self.data
        return Forecaster(
            body,
            horizon=data.horizon,
            season=_season_within(data),
            naive=self.fitted.naive,
            targets=len(self.fitted.layout.targets),
            quantiles=data.quantiles,
            normalize=data.normalize == "window",
            knows_future=self._known_features > 0,
        )

    def init(self, key: Array) -> tuple[Params, State]:
        x = {
            name: jax.ShapeDtypeStruct((2, *port.shape[1:]), np.float32)
            for name, port in self.interface().inputs.items()
        }
        return self.model.init(key, x, inputs={"max_length": self.data.context})

    def interface(self) -> Interface:
        context, fitted = self.data.context, self.fitted
        shapes = {
            "history": (context, len(fitted.layout.targets)),
            "past": (context, len(fitted.past_scale.mean)),
            "known": (context + self.data.horizon, self._known_features),
        }
        return Interface(
            lambda params, state, x: {"forecasts": self._answer(params, state, x, fast=False)},
            {name: Port((BATCH, *shape), "float32", INPUTS[name]) for name, shape in shapes.items()},
            {
                "forecasts": "For each step ahead and each target, the forecast and then the quantiles. "
                "Multiply by the series' deviation, and add its mean."
            },
        )

    def exhibits(self, weights: Weights, valid: Split | None) -> list[Figure]:
        if valid is None:
            return []
        windows, origins = valid[0], valid[1][:: -(-len(valid[1]) // 6)]
        return forecast_charts(
            windows,
            origins,
            np.concatenate(list(self._forecasts(weights, (windows, origins), None))),
            self.data.quantiles,
        )

    def member_losses(self, outputs: Array, targets: Array) -> Masked:
        losses = regression_losses(outputs[..., 0], targets, self.training.loss)
        if not self.data.quantiles:
            return losses
        pinball = ops.quantile_loss(
            outputs[..., 1:], targets, np.array(self.data.quantiles, np.float32), reduction="none"
        )
        return Masked(losses.values + pinball.values.mean(-1), losses.mask)

    def combine(self, members: Array) -> Array:
        return jnp.mean(members, 0)

    def _read(self, files: Files) -> Windows:
        from funcnet.tasks.forecast.series import read_series

        return Windows(read_series({"train": files}, self.data, self.fitted.layout), self.fitted, self.data)

    def read_split(self, files: Files) -> Split:
        """The rows that are later than the run's own, with the history that they need from those."""
        from funcnet.tasks.forecast.series import read_long, read_series

        data, own, layout, windows = self.data, self._own_data, self.fitted.layout, self._read(files)
        timeline, problem = windows.timeline, ""
        ends, valued = self.fitted.ends or self._own_ends(), ~np.isnan(windows.targets).all(1)
        latest = np.maximum.reduceat(np.where(valued, timeline.times, -np.inf), timeline.starts[:-1])
        # A series is scored after the last of its splits that the file goes beyond, and a new one whole.
        last = dict(zip(timeline.names, latest.tolist(), strict=True))
        passed = {name: [end for end in ends.get(name, [-np.inf]) if end < last[name]] for name in last}
        if not any(passed.values()):
            log.info("%s lies within the times that were trained on, and is scored whole.", files.name)
            return windows, _origins(windows, np.ones(len(timeline), bool), files.name)
        newer = any(ends[name][-1] < last[name] for name in last if name in ends)
        after = {
            name: max(ends.get(name, passed[name]) if newer else passed[name], default=np.inf)
            for name in last
        }

        def new_in(series: "Series") -> np.ndarray:
            return (
                series.timeline.times
                > np.array([after[n] for n in series.timeline.names])[series.timeline.series]
            )

        wanted = new_in(windows.series)
        if not wanted.all():
            log.info(
                "%d step(s) of %s are the run's own, and serve only as history.", (~wanted).sum(), files.name
            )
        if (wanted & (np.arange(len(timeline)) - timeline.starts[timeline.series] < data.context)).any():
            try:
                history = [read_long(own.files(name), own, layout)[0] for name in ("train", *own.separate)]
                series = read_series({"test": files}, data, layout, history=history)
                windows, wanted = Windows(series, self.fitted, data), new_in(series) & (series.parts > TRAIN)
            except FuncnetError as error:
                problem = f" The run's own data cannot serve as history: {error}"
                log.info(
                    "The first %d steps of %s are history, and are not scored.%s",
                    data.context,
                    files.name,
                    problem,
                )
        return windows, _origins(windows, wanted, files.name, short=True, more=problem)

    def _own_ends(self) -> dict[str, list[float]]:
        """For a run that did not save them."""
        try:
            series = _read_splits(self._own_data, self.fitted.layout)
        except FuncnetError as error:
            log.warning(
                "Any rows that were trained on are scored too, as the run's data is not there: %s", error
            )
            return {}
        return _ends(series, parts_by_time(series, self._own_data))

    def held_out(self, hashes: dict[str, str]) -> tuple[str, Split]:
        name, series = self.data.held_out_name(), _read_splits(self.data, self.fitted.layout)
        wanted = parts_by_time(series, self.data) == SPLITS.index(name)
        windows = Windows(series, self.fitted, self.data)
        check_unchanged(series.name, name, series.digest(wanted), hashes)
        return name, (windows, _origins(windows, wanted, f"The {name} split"))

    def _forecasts(self, weights: Weights, split: Split, batch_size: int | None) -> Iterator[np.ndarray]:
        windows, origins = split
        return self.answer(
            weights, Examples(len(origins), lambda rows: windows.inputs(origins[rows])), batch_size
        )

    def evaluate(self, weights: Weights, split: Split, batch_size: int | None = None) -> dict[str, Any]:
        return score_forecasts(
            *split, self._forecasts(weights, split, batch_size), self.data, self.training.loss
        )

    def tables(self, weights: Weights, files: Files, batch_size: int | None) -> Iterator["Answers"]:
        from funcnet.data.tables.writing import Answers

        windows = self._read(files)
        origins = present_origins(windows)
        standard = np.concatenate(list(self._forecasts(weights, (windows, origins), batch_size)))
        columns = forecast_columns(windows, origins, standard, self.data.quantiles)
        yield Answers.of(
            widened(columns, self.fitted.layout) if windows.series.wide else columns, windows.series.origin
        )


def _read_splits(data: ForecastData, layout: Layout | None) -> "Series":
    from funcnet.tasks.forecast.series import read_series  # Arrow is imported on use

    return read_series({name: data.files(name) for name in ("train", *data.separate)}, data, layout, data.end)


def _ends(series: "Series", parts: np.ndarray) -> dict[str, list[float]]:
    timeline, valued = series.timeline, ~np.isnan(series.targets).all(1)
    times = (np.where(valued & (parts == part), timeline.times, -np.inf) for part in np.unique(parts))
    lasts = np.stack([np.maximum.reduceat(own, timeline.starts[:-1]) for own in times], 1)
    return {
        name: own[own > -np.inf].tolist()
        for name, own in zip(timeline.names, lasts, strict=True)
        if own.max() > -np.inf
    }


def _season_within(data: Any) -> int:
    """The season, if a window shows a whole one."""
    return int(data.season if data.season <= data.context else 1)


def _usual_context(lengths: np.ndarray, horizon: int, season: int) -> int:
    """Several horizons and seasons, in whole seasons, leaving most of a usual series for windows."""
    room = max(int(np.median(lengths)) - horizon, 2)
    context = max(
        min(max(4 * horizon, min(7 * season, 512), 2 * season, 24), room // 3), min(season, room // 2), 1
    )
    unit = season if 1 < season <= context else 8 if context > 32 else 1
    return context // unit * unit


def _origins(
    windows: Windows, wanted: np.ndarray, where: str, short: bool = False, more: str = ""
) -> np.ndarray:
    if not len(origins := windows.origins(wanted, short)):
        raise FuncnetError(
            f"{where} has no window: a series needs {windows.horizon} steps there (data.horizon), after "
            f"{windows.context} steps of history (data.context).{more}"
        )
    return origins
