"""Where each series' forecast begins, and the rows that `predict` writes."""

from collections.abc import Sequence

import numpy as np

from funcnet.data.scaling import significant
from funcnet.tasks.forecast.options import Layout
from funcnet.tasks.forecast.windows import Windows
from funcnet.util.console import log
from funcnet.util.errors import FuncnetError
from funcnet.util.types import Plain


def present_origins(windows: Windows) -> np.ndarray:
    """Each series' origin, after its last row with a target. Later rows hold what is known in advance."""
    series, timeline, layout = windows.series, windows.timeline, windows.fitted.layout
    given = np.bincount(timeline.places, minlength=len(timeline)) > 0
    valued = np.where(~np.isnan(windows.targets).all(1) & given, np.arange(len(timeline)), -1)
    origins = np.maximum.reduceat(valued, timeline.starts[:-1]) + 1

    def of(index: int) -> str:
        return f" of the series {timeline.names[index]!r}" if layout.series else ""

    seen = np.logical_or.reduceat(~np.isnan(windows.targets) & given[:, None], timeline.starts[:-1])
    if not seen.all():
        which, column = np.argwhere(~seen)[0]
        raise FuncnetError(
            f"{series.name} has no value of {layout.targets[column].name}{of(which)} to forecast from."
        )
    if early := int(((ends := timeline.times[origins - 1]) < ends.max()).sum()):
        log.warning(
            "%d series in %s end before the others, and are forecast from their own ends.", early, series.name
        )
    ahead = origins[:, None] + np.arange(windows.horizon)
    for role in layout.future:
        at = np.minimum(ahead, len(timeline) - 1)
        absent = (ahead >= timeline.starts[1:, None]) | ~given[at]
        absent |= role.kind == "number" and np.isnan(np.asarray(series.columns[role.name])[at])
        if absent.any():
            index = np.argwhere(absent)[:1].T
            time = series.spell(windows.times(index[0], ahead[*index]))[0]
            raise FuncnetError(
                f"{series.name} has no {role.name} for {time}{of(index[0, 0])}. Add the {windows.horizon} "
                "rows to forecast, with the columns of data.future filled in and the targets empty."
            )
    short = int((origins - timeline.starts[:-1] < windows.context).sum())
    if short and not windows.fitted.reach:
        message = (
            "%d series in %s have fewer than %d steps of history. Their first value stands in for the rest."
        )
        log.warning(message, short, series.name, windows.context)
    return origins


def forecast_columns(
    windows: Windows, origins: np.ndarray, standard: np.ndarray, quantiles: Sequence[float]
) -> dict[str, Plain]:
    """The predictions table, from the model's standardised answers for each series."""
    if not np.isfinite(standard).all():
        raise FuncnetError(f"The forecast is not finite. Is there a huge value in {windows.series.name}?")
    layout, series = windows.fitted.layout, np.arange(len(origins))
    deviation = windows.deviation[:, None, :, None]
    values = significant(standard * deviation + windows.mean[:, None, :, None], deviation)
    if windows.fitted.reach:  # exactly, whatever the rounding
        values = np.where(standard <= windows.floor(origins)[:, None, :, None], 0, values)
        values = np.where(
            np.isfinite(windows.floor(origins))[:, None, :, None], np.maximum(values, 0), values
        )
    rows = np.repeat(series, windows.horizon)
    times = windows.times(rows, (origins[:, None] + np.arange(windows.horizon)).ravel())
    columns: dict[str, Plain] = windows.series.names_by_column(rows)
    whole = times if (times % 1).any() else times.astype(int)
    columns[layout.time.name] = whole if layout.clock.tick == "number" else windows.series.spell(times)
    for index, role in enumerate(layout.targets):
        names = [role.name, *(f"{role.name}_q{q:g}" for q in quantiles)]
        columns |= {name: values[:, :, index, n].ravel() for n, name in enumerate(names)}
    return columns


def widened(columns: dict[str, Plain], layout: Layout) -> dict[str, Plain]:
    """The same with a column for each time. Each series has a row, and one more for each quantile."""
    times = list(columns[layout.time.name])
    values = [name for name in columns if name not in (*layout.series, layout.time.name)]
    rows: dict[tuple[str, ...], dict[object, float]] = {}
    for index, time in enumerate(times):
        for name in values:
            series = tuple(columns[key][index] for key in layout.series)
            rows.setdefault((*series, name), {})[time] = columns[name][index]
    keys = [*layout.series, "forecast"] if len(values) > 1 else layout.series
    names = {key: [row[n] for row in rows] for n, key in enumerate(keys)}
    return names | {str(time): [row.get(time) for row in rows.values()] for time in sorted(set(times))}
