"""Windows of series as a model's input."""

import dataclasses
from collections.abc import Iterator

import numpy as np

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
from funcnet.tasks.forecast.steps import Steps
from funcnet.tasks.forecast.windows import INPUTS, Windows

_MOST_VALIDATED = 4096  # windows, during training
Origins = tuple[Windows, np.ndarray]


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
        self.ports = Ports(arrays, lambda **x: Batch(x), {"max_length": data.context})

    def encode(self, examples: Steps, where: str) -> Encoded[Origins]:
        if (windows := self._windows) is None or windows.series is not examples.series:
            windows = self._windows = Windows(examples.series, self.fitted, self.data)
        origins, note = examples.origins(windows), ""
        if where == TRAINING:
            note = f"{len(windows.timeline.names):,} series in steps of {self.fitted.layout.clock}"
            note += f"; {len(origins):,} windows to train on"
        if where == VALIDATION and len(origins) > _MOST_VALIDATED:
            origins = np.sort(np.random.default_rng(0).choice(origins, _MOST_VALIDATED, replace=False))
        return dataclasses.replace(
            windows_at(windows, origins), note=note, worth=len(origins) + windows.horizon - 1
        )

    def stream(self, given: object, read: object) -> Iterator[Encoded[Origins]]:
        windows = Windows(
            read_series({"train": as_files(given)}, self.data, self.fitted.layout), self.fitted, self.data
        )
        yield windows_at(windows, present_origins(windows))

    def describe(self) -> str:
        names = some_of([role.name for role in self.fitted.layout.targets], 20)
        return f"{self.data.horizon} steps from {self.data.context}, of {names}"


def windows_at(windows: Windows, origins: np.ndarray) -> Encoded[Origins]:
    def take(index: BatchIndex) -> Batch:
        return Batch(windows.inputs(origins[index.rows]), windows.truth(origins[index.rows]))

    return Encoded(len(origins), take, (windows, origins))
