"""The steps of some series that make up a split: by time, or those of a later file."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from funcnet.data.sources import Files
from funcnet.data.splits import SPLITS
from funcnet.tasks.forecast.options import FittedForecast, ForecastData, ForecastSetup, Layout
from funcnet.tasks.forecast.series import Series, read_long, read_series
from funcnet.tasks.forecast.windows import TRAIN, Windows, parts_by_time
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError


@dataclasses.dataclass(frozen=True)
class Steps:
    """The `wanted` steps of `series`. The others serve as their history."""

    series: Series
    wanted: np.ndarray
    called: str  # in messages
    short: bool = False  # fewer than a horizon of them are scored too
    problem: str = ""  # why there is no more history

    @property
    def name(self) -> str:
        return self.series.name

    def __len__(self) -> int:
        return int(self.wanted.sum())

    def sha256(self) -> str:
        return self.series.digest(self.wanted)

    def origins(self, windows: Windows, partial: bool = False) -> np.ndarray:
        if not len(origins := windows.origins(self.wanted, self.short, partial)):
            raise FuncnetError(
                f"{self.called} has no window: a series needs {windows.horizon} steps there "
                f"(data.horizon), after {windows.least} steps of history (data.context).{self.problem}"
            )
        return origins


def with_horizon(series: Series, data: ForecastData) -> ForecastData:
    season = data.season or series.layout.clock.season
    horizon = data.horizon or int(np.clip(np.diff(series.timeline.starts).max() // 5, 1, season))
    time = data.time if isinstance(data.time, tuple) else series.layout.time.name
    return dataclasses.replace(data, season=season, horizon=horizon, time=time)


def splits_of(series: Series, data: ForecastData) -> dict[str, Steps]:
    parts = parts_by_time(series, with_horizon(series, data))
    return {
        name: Steps(series, parts == n, f"The {name} split", short=data.smoothing)
        for n, name in enumerate(SPLITS)
        if getattr(data, name)
    }


def _read_splits(data: ForecastData, layout: Layout | None) -> dict[str, Steps]:
    files = {name: data.files(name) for name in ("train", *data.separate)}
    return splits_of(read_series(files, data, layout, data.end), data)


def split_by_time(read: object, setup: ForecastSetup) -> dict[str, Steps]:
    """All the files are read together, as a later split needs the earlier ones as its history."""
    resumed = setup.start.fitted if setup.start and setup.start.resumed else None
    return _read_splits(setup.data, resumed.layout if isinstance(resumed, FittedForecast) else None)


def _latest(series: Series, wanted: np.ndarray | bool = True) -> dict[str, float]:
    """The time of each series' last value."""
    times = np.where(wanted & ~np.isnan(series.targets).all(1), series.timeline.times, -np.inf)
    return dict(
        zip(
            series.timeline.names,
            np.maximum.reduceat(times, series.timeline.starts[:-1]).tolist(),
            strict=True,
        )
    )


def ends_of(splits: Iterable[Steps]) -> dict[str, list[float]]:
    ends: dict[str, list[float]] = {}
    for steps in splits:
        for name, time in _latest(steps.series, steps.wanted).items():
            if time > -np.inf:
                ends.setdefault(name, []).append(time)
    return ends


def _own_ends(data: ForecastData, layout: Layout) -> dict[str, list[float]]:
    """For a run that did not save them."""
    try:
        return ends_of(_read_splits(data, layout).values())
    except FuncnetError as error:
        log.warning("Any rows that were trained on are scored too, as the run's data is not there: %s", error)
        return {}


def read_later(files: Files, setup: ForecastSetup, fitted: FittedForecast | None) -> Steps:
    """The rows that are later than the run's own, with the history that they need from those."""
    assert fitted is not None
    data, own, layout = setup.data, setup.own_data or setup.data, fitted.layout
    series = read_series({"train": files}, data, layout)
    timeline, ends, last = series.timeline, fitted.ends or _own_ends(own, layout), _latest(series)
    # A series is scored after the last of its splits that the file goes beyond, and a new one whole.
    passed = {name: [end for end in ends.get(name, [-np.inf]) if end < last[name]] for name in last}
    if not any(passed.values()):
        log.info("%s lies within the times that were trained on, and is scored whole.", files.name)
        return Steps(series, np.ones(len(timeline), bool), files.name)
    newer = any(ends[name][-1] < last[name] for name in last if name in ends)
    after = {
        name: max(ends.get(name, passed[name]) if newer else passed[name], default=np.inf) for name in last
    }

    def new_in(series: Series) -> np.ndarray:
        return (
            series.timeline.times
            > np.array([after[n] for n in series.timeline.names])[series.timeline.series]
        )

    wanted, problem = new_in(series), ""
    if not wanted.all():
        log.info(
            "%d step(s) of %s are the run's own, and serve only as history.", (~wanted).sum(), files.name
        )
    try:  # MASE reads all of the history
        history = [read_long(own.files(name), own, layout)[0] for name in ("train", *own.separate)]
        series = read_series({"test": files}, data, layout, history=history)
        wanted = new_in(series) & (series.parts > TRAIN)
    except FuncnetError as error:
        problem = f" The run's own data cannot serve as history: {error}"
        log.info("Only steps with enough history in %s itself are scored.%s", files.name, problem)
    return Steps(series, wanted, files.name, short=True, problem=problem)
