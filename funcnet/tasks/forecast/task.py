"""The parts of the `forecast` task, put together."""

import dataclasses
from functools import partial

import numpy as np

from funcnet.data.tables.options import OF_ANY_FILE, OF_ONE_FILE
from funcnet.tasks.core import bodies
from funcnet.tasks.core.batch import Encoded
from funcnet.tasks.core.losses import LOSSES
from funcnet.tasks.core.options import RowTraining
from funcnet.tasks.core.pipeline import Pipeline
from funcnet.tasks.core.task import Task, adamw
from funcnet.tasks.forecast.inputs import Origins, WindowInputs
from funcnet.tasks.forecast.model import Corrector, Forecaster
from funcnet.tasks.forecast.objective import SCORES, Forecasts, ForecastWriter
from funcnet.tasks.forecast.options import FittedForecast, ForecastData, ForecastSetup
from funcnet.tasks.forecast.steps import Steps, ends_of, read_later, split_by_time, splits_of, with_horizon
from funcnet.tasks.forecast.windows import Windows, fit_scales
from funcnet.util.console import log

_LEAST_REACH = 144  # steps
_HALF_TRUSTED = 200  # horizons of training data


def fit(setup: ForecastSetup, train: Steps) -> tuple[ForecastSetup, FittedForecast]:
    series, data = train.series, with_horizon(train.series, setup.data)
    lengths = np.bincount(series.timeline.series[train.wanted])
    usual = int(np.median(lengths[lengths > 0]))
    # With a smoothing, windows need only half their context, and only a step of their horizon.
    room = 2 * usual if data.smoothing else usual - data.horizon
    data = dataclasses.replace(data, context=data.context or _usual_context(room, data.horizon, data.season))
    fitted, splits = fit_scales(series, train.wanted, data), splits_of(series, data)
    if data.smoothing:
        setup, fitted = _with_smoothing(setup, fitted, data, series.targets[train.wanted])
    windows = Windows(series, fitted, data, announce=False)
    origins = {
        name: steps.origins(windows, data.smoothing and name == "train") for name, steps in splits.items()
    }
    for name, found in origins.items():
        if short := len(series.timeline.names) - len(np.unique(windows.series_of(found))):
            log.warning(
                "%d series have no window in the %s split: too few of their steps are in it.", short, name
            )
    if not data.smoothing:
        mix = windows.best_naive_mix(origins["train"], _season_within(data), data.normalize == "window")
        fitted = dataclasses.replace(fitted, naive=mix)
    setup = dataclasses.replace(setup, data=data).with_body(
        lambda: bodies.for_windows(data.context, data.season)
    )
    return setup, dataclasses.replace(fitted, ends=ends_of(splits.values()))


def _with_smoothing(
    setup: ForecastSetup, fitted: FittedForecast, data: ForecastData, values: np.ndarray
) -> tuple[ForecastSetup, FittedForecast]:
    periods, known = fitted.layout.clock.periods(data.season), values[~np.isnan(values)]
    longest = max(periods, default=1)
    reach = -(-max(_LEAST_REACH, 4 * longest, 2 * data.horizon, data.context) // longest) * longest
    horizons = len(known) / data.horizon
    # Only the network reads covariates.
    in_full = (data.valid and setup.training.calibrate) or data.past or data.future
    trust = 1 if in_full else horizons**2 / (horizons**2 + _HALF_TRUSTED**2)
    # The absolute error is best met by the median, which is 0 for intermittent counts.
    loss = setup.training.loss or LOSSES["squared" if (known == 0).mean() > 0.1 else "absolute"]()
    setup = dataclasses.replace(setup, training=dataclasses.replace(setup.training, loss=loss))
    return setup, dataclasses.replace(fitted, periods=periods, reach=reach, trust=trust)


def _season_within(data: ForecastData) -> int:
    """The season, if a window shows a whole one."""
    return int(data.season if data.season <= data.context else 1)


def _usual_context(room: int, horizon: int, season: int) -> int:
    """Several horizons and seasons, in whole seasons, leaving most of the `room` for windows."""
    room = max(room, 2)
    context = max(
        min(max(4 * horizon, min(7 * season, 512), 2 * season, 24), room // 3), min(season, room // 2), 1
    )
    unit = season if 1 < season <= context else 8 if context > 32 else 1
    return context // unit * unit


def plan(setup: ForecastSetup, train: Encoded[Origins]) -> RowTraining:
    count, targets = train.count, train.source[0].targets.shape[1]
    batch_size = int(np.clip(256 // targets, 8, 32 if count < 20_000 else 128))
    seen = max(min(10 * count, 400_000), min(count, 2_000_000), 20_000)
    return setup.training.for_rows(count, batch_size=batch_size, seen=seen)


def build(setup: ForecastSetup, fitted: FittedForecast) -> Pipeline:
    data, inputs = setup.data, WindowInputs(setup.data, fitted)
    kind = partial(Corrector, trust=fitted.trust) if fitted.reach else Forecaster
    model = kind(
        setup.body,
        horizon=data.horizon,
        season=_season_within(data),
        naive=fitted.naive,
        targets=len(fitted.layout.targets),
        quantiles=data.quantiles,
        normalize=data.normalize == "window",
        knows_future=inputs.known > 0,
    )
    return Pipeline(setup, inputs, model, Forecasts(setup), writer=ForecastWriter())


TASK = Task(
    name="forecast",
    read=read_later,
    fit=fit,
    build=build,
    fitted=FittedForecast,
    split=split_by_time,
    drop_copies=lambda splits, setup, fitted: splits["train"],
    plan=plan,
    inherit=lambda fitted, earlier, start: fitted,  # a resumed run's test split may end later
    data=ForecastData,
    training=RowTraining,
    decoding=None,
    default_optimizer=adamw(1e-3, 5.0, clip_norm=1.0),
    scores=dict.fromkeys(SCORES, False),
    unit="values",
    of_one_file=(*OF_ONE_FILE, "wide"),
    overridable=(*OF_ANY_FILE, "gaps", "repeats", "backtest"),
    inherited=(
        "data.context",
        "data.horizon",
        "data.quantiles",
        "data.normalize",
        "data.smoothing",
        "training.members",
    ),
    exported=("quantiles",),
    reads_own_data=True,
)
