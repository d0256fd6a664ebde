"""Windows of series as a model's input."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jax import Array

from funcnet.data.buckets import BatchIndex
from funcnet.data.labels import some_of
from funcnet.data.series.clock import calendar_features
from funcnet.data.sources import as_files
from funcnet.tasks.core.batch import TRAINING, VALIDATION, Batch, Encoded
from funcnet.tasks.core.interface import BATCH, Port, Ports
from funcnet.tasks.core.parts import Inputs
from funcnet.tasks.forecast.options import FittedForecast, ForecastData
from funcnet.tasks.forecast.rows import present_origins
from funcnet.tasks.forecast.series import read_series
from funcnet.tasks.forecast.smoothing import smooth
from funcnet.tasks.forecast.steps import Steps
from funcnet.tasks.forecast.windows import INPUTS, SMOOTHING_INPUTS, Windows
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError

MOST_VALIDATED = 4096, 5_000_000  # windows during training, and values that are smoothed for them
_MOST_SMOOTHED = 25_000_000  # values, to train on


class Origins(NamedTuple):
    windows: Windows
    origins: np.ndarray
    wanted: np.ndarray | None = None  # the steps whose values may be seen, if not all
    back: np.ndarray | None = None  # in a backtest, how many horizons each lies before its series' end


class WindowInputs(Inputs[Steps, Origins]):
    noun = "steps"

    def __init__(self, data: ForecastData, fitted: FittedForecast) -> None:
        self.data, self.fitted = data, fitted
        self._windows: Windows | None = None  # the splits of one series share them
        self.known = len(fitted.future_scale.mean) + calendar_features(np.zeros(1), fitted.cycles).shape[1]
        shapes = {
            "history": (data.context, len(fitted.layout.targets)),
            "past": (data.context, len(fitted.past_scale.mean)),
            "known": (data.context + data.horizon, self.known),
        }
        arrays = {name: Port((BATCH, *shape), "float32", INPUTS[name]) for name, shape in shapes.items()}
        if fitted.reach:
            targets = len(fitted.layout.targets)
            arrays["history"] = Port((BATCH, fitted.reach, targets), "float32", SMOOTHING_INPUTS["history"])
            arrays["zero"] = Port((BATCH, targets), "float32", SMOOTHING_INPUTS["zero"])
        self.ports = Ports(arrays, self._batch, {"max_length": data.context})

    def _batch(self, **x: Array) -> Batch:
        """What `Windows.inputs` gives, for an exported model, which does its own smoothing."""
        if self.fitted.reach:
            context, history = self.data.context, x["history"]
            x |= smooth(history, x["zero"], self.fitted.periods, context, self.data.horizon)._asdict()
            x["history"] = history[:, -context:]
        return Batch(x)

    def encode(self, examples: Steps, where: str) -> Encoded[Origins]:
        if (windows := self._windows) is None or windows.series is not examples.series:
            windows = self._windows = Windows(examples.series, self.fitted, self.data)
        if self.data.backtest and where not in (TRAINING, VALIDATION):
            return windows_at(_backtest(windows, examples.wanted, self.data.backtest, where))
        origins, note = examples.origins(windows, partial=self.data.smoothing and where == TRAINING), ""
        if where == TRAINING:
            origins = some_origins(windows, origins, len(origins), _MOST_SMOOTHED)
            note = f"{len(windows.timeline.names):,} series in steps of {self.fitted.layout.clock}"
            note += f"; {len(origins):,} windows to train on"
        worth = len(origins) + windows.horizon - 1
        if where == VALIDATION:
            origins = some_origins(windows, origins, *MOST_VALIDATED)
        return dataclasses.replace(
            windows_at(Origins(windows, origins, examples.wanted)), note=note, worth=worth
        )

    def stream(self, given: object, read: object) -> Iterator[Encoded[Origins]]:
        windows = Windows(
            read_series({"train": as_files(given)}, self.data, self.fitted.layout), self.fitted, self.data
        )
        yield windows_at(Origins(windows, present_origins(windows)))

    def describe(self) -> str:
        names = some_of([role.name for role in self.fitted.layout.targets], 20)
        return f"{self.data.horizon} steps from {self.data.context}, of {names}"


def windows_at(source: Origins) -> Encoded[Origins]:
    windows, origins = source.windows, source.origins

    @functools.cache
    def smooth_all() -> None:
        """Before the first batch, so that none waits for it."""
        if windows.fitted.reach:
            windows.smooth(origins)

    def take(index: BatchIndex) -> Batch:
        smooth_all()
        return Batch(windows.inputs(origins[index.rows]), windows.truth(origins[index.rows], source.wanted))

    return Encoded(len(origins), take, source)


def some_origins(windows: Windows, origins: np.ndarray, most: int, smoothed: int) -> np.ndarray:
    """At `most` that many, and few enough to smooth about `smoothed` values for them."""
    if reach := windows.fitted.reach:
        most = min(most, max(smoothed // (reach * windows.targets.shape[1]), 256))
    if len(origins) <= most:
        return origins
    return np.sort(np.random.default_rng(0).choice(origins, most, replace=False))


def _backtest(windows: Windows, wanted: np.ndarray, count: int, where: str) -> Origins:
    """Each series' last horizon of `wanted` steps, and those before it, in whatever split they lie."""
    timeline, steps = windows.timeline, np.arange(len(wanted))
    valued = wanted & ~np.isnan(windows.targets).all(1)
    last = np.maximum.reduceat(np.where(valued, steps, -1), timeline.starts[:-1])
    back, within = np.divmod(last[timeline.series] + 1 - steps, windows.horizon)
    origins = windows.origins(steps <= last[timeline.series])
    origins = origins[(within[origins] == 0) & (back[origins] <= count)]
    if not len(origins):
        raise FuncnetError(
            f"data.backtest: {where} has no {windows.horizon} steps after its first {windows.least}."
        )
    if (found := back[origins].max()) < count:
        log.warning("data.backtest: the series have room for only %d origin(s).", found)
    return Origins(windows, origins, back=back[origins])
