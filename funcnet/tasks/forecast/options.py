"""The `forecast` task's `data` section, and what it fits."""

import dataclasses
from typing import Annotated, Literal

from funcnet.data.scaling import Scale
from funcnet.data.series.clock import Clock, Cycle
from funcnet.data.series.timeline import Gaps, Repeats
from funcnet.data.sources import Given, Source
from funcnet.data.splits import Splits
from funcnet.data.tables.options import Habit, TableOptions
from funcnet.tasks.core.options import Inferred, RowTraining, inferred
from funcnet.tasks.core.setup import Layers, Setup
from funcnet.util.settings import PATHS, as_tuple, option, require, require_counts

Names = str | tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class _Roles(Splits):
    valid: Annotated[int | float | Source | Given | None, PATHS] = option(
        0.15, "later files; the latest fraction, or steps"
    )
    test: Annotated[int | float | Source | Given | None, PATHS] = option(None, "likewise, and later still")
    own_ends: bool = option(True, "hold out each series' own latest steps; false cuts all at the same times")
    time: Names | None = option(
        None, "the column of dates or steps, or [date, time]; null is the only one of dates"
    )
    wide: bool | None = option(
        None, "a row for each series and a column for each time; null goes by the header"
    )
    series: Names = option((), "the column or columns that tell several series apart")
    target: Names | None = option(None, "the columns to forecast; null is all other numeric ones")
    past: Names = option((), "columns that are read up to the present")
    future: Names = option((), "columns that are known in advance")
    calendar: bool = option(True, "use the time of day, the weekday and the time of year")
    horizon: Inferred[int] = inferred("steps to forecast; null is a season, if the data is long enough")
    context: Inferred[int] = inferred("steps of history that the model reads; null is chosen from the data")
    season: Inferred[int] = inferred("steps in the main cycle; null goes by the step, as 24 for hours")
    quantiles: tuple[float, ...] = option((0.1, 0.9), "to forecast too; [] gives no intervals")
    smoothing: bool = option(True, "the network corrects exponential smoothing; false leaves it alone")
    normalize: Literal["window", "none"] = option("window", "window scales each history by itself, or none")
    gaps: Gaps = option("error", "error, previous or zero, for steps without a row")
    repeats: Repeats = option("error", "error, mean or sum, for steps with several rows")
    end: str | int | float | None = option(None, "leave out the training file's rows after this time")
    backtest: int | None = option(None, "evaluate scores this many latest origins, a horizon apart")


@dataclasses.dataclass(frozen=True)
class ForecastData(TableOptions, _Roles):
    def __post_init__(self) -> None:
        Splits.__post_init__(self)
        TableOptions.__post_init__(self)
        require_counts(self, "horizon", "context", "season", "backtest")
        require(self.time != (), "time", "is an empty list.")
        require(self.target != (), "target", "is an empty list.")
        require(all(0 < q < 1 for q in self.quantiles), "quantiles", "must each be above 0 and below 1.")
        object.__setattr__(self, "quantiles", tuple(sorted(set(self.quantiles))))
        both = set(as_tuple(self.future)) & set(as_tuple(self.target))
        require(not both, "future", f"holds {sorted(both)}, which would give the answer away.")
        earlier = not (self.fractions.get("test") and "valid" in self.separate)
        require(
            earlier,
            "test",
            "must be later than valid, so it cannot be a fraction of train when valid is a file.",
        )

    def _is_fraction(self, fraction: float) -> bool:
        return not (isinstance(fraction, int) and fraction >= 1)


@dataclasses.dataclass(frozen=True)
class Role:
    """A column that is read."""

    name: str
    kind: Literal["number", "date", "category"]
    style: str | None = None
    categories: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Layout:
    """Which column is what, and the steps."""

    time: Role
    series: list[str]
    targets: list[Role]
    past: list[Role]
    future: list[Role]
    clock: Clock
    offset: float | None  # from UTC, of the clock that the calendar is read on
    habits: dict[str, Habit] = dataclasses.field(default_factory=dict)
    wide: bool = False  # the training file had a column for each time


@dataclasses.dataclass(frozen=True)
class FittedForecast:
    layout: Layout
    cycles: list[Cycle]
    scales: dict[str, Scale]  # of the targets, by series
    pooled: Scale  # of the targets of all series
    past_scale: Scale
    future_scale: Scale
    naive: tuple[float, float] = (0, 0)  # the best mix of the last value and the last season
    ends: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # by series, of each split
    periods: tuple[int, ...] = ()  # of the smoothing's seasons
    reach: int = 0  # steps of history that the smoothing reads, if there is one
    trust: float = 1  # the network's weight, where no calibration will find it


ForecastSetup = Setup[ForecastData, RowTraining, None, Layers]
